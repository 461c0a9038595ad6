"""Results files whose ids or boxes follow another convention than the data's, and weak detectors' valid files."""

import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import yolojax
from support.formats import picture, write
from yolojax.data.sources import open_dataset
from yolojax.errors import InputError
from yolojax.inference.results_file import ResultsFile

CLASSES, WIDTH, HEIGHT = ("bolt", "nut", "washer"), 160, 120
STEMS = sorted(map(str, range(1, 13)))  # COCO id 2 is 10.png.


def make_annotations():
    """Three objects in each image, in separate columns. `category_id` counts from 1."""
    rng = np.random.default_rng(0)
    return [
        {"image_id": image_id, "category_id": 1 + (image_id + column) % 3, "bbox": [50 * column + x, y, width, height]}
        for image_id in range(1, len(STEMS) + 1)
        for column in range(3)
        for x, y, width, height in [rng.integers([0, 0, 16, 16], [24, 80, 26, 40]).tolist()]
    ]


ANNOTATIONS = make_annotations()
DETECTIONS = [
    row | {"bbox": [row["bbox"][0] + index % 3, *row["bbox"][1:]], "score": 0.9 - index / 100}
    for index, row in enumerate(ANNOTATIONS)
]


def make_coco(annotations=ANNOTATIONS, categories=None):
    return {
        "images": [{"id": index, "file_name": f"{stem}.png"} for index, stem in enumerate(STEMS, 1)],
        "categories": [{"id": key, "name": name} for key, name in (categories or dict(enumerate(CLASSES, 1))).items()],
        "annotations": [
            {"id": index, "iscrowd": 0, "area": row["bbox"][2] * row["bbox"][3]} | row
            for index, row in enumerate(annotations, 1)
        ],
    }


def make_images(directory):
    return {f"{directory}/{stem}.png": picture(int(stem), "PNG", (WIDTH, HEIGHT)) for stem in STEMS}


def write_coco(root, content=None, other_files=None):
    return write(root, make_images("valid") | {"valid/labels.json": content or make_coco()} | (other_files or {}))


def write_yolo(root, names=CLASSES):
    files = {"data.yaml": f"val: images\nnames: {list(names)}"} | {f"labels/{stem}.txt": "" for stem in STEMS}
    for row in ANNOTATIONS:
        x, y, width, height = np.divide(row["bbox"], [WIDTH, HEIGHT] * 2)
        line = f"{row['category_id'] - 1} {x + width / 2} {y + height / 2} {width} {height}\n"
        files[f"labels/{get_stem(row)}.txt"] += line
    return write(root, make_images("images") | files)


def get_stem(row):
    return STEMS[row["image_id"] - 1]


def compute_reference_ap(detections=DETECTIONS, annotations=ANNOTATIONS):
    ground_truth = COCO()
    ground_truth.dataset = make_coco(annotations) | {"info": {}}
    ground_truth.createIndex()
    evaluation = COCOeval(ground_truth, ground_truth.loadRes([dict(row) for row in detections]), "bbox")
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    return pytest.approx(evaluation.stats[0], abs=1e-6)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_coco(tmp_path_factory.mktemp("coco"))


@pytest.fixture
def evaluate(tmp_path_factory):
    def evaluate_content(content, data, **options):
        path = tmp_path_factory.mktemp("results") / "results.json"
        path.write_text(json.dumps(content))
        return yolojax.evaluate(path, data, **options)

    return evaluate_content


@pytest.mark.parametrize("change", [
    lambda row: {},
    lambda row: {"image_id": int(get_stem(row))},
    lambda row: {"image_id": f"C:\\runs\\{get_stem(row)}.jpg"},
    lambda row: {"image_id": 100 + row["image_id"], "file_name": f"{get_stem(row)}.png"},
    lambda row: {"category_id": row["category_id"] - 1},
    lambda row: {"category_id": CLASSES[row["category_id"] - 1].upper()},
    lambda row: {"category_id": 4 - row["category_id"], "category_name": CLASSES[row["category_id"] - 1]},
    lambda row: {"image_id": int(get_stem(row)), "category_id": row["category_id"] - 1},
], ids=["own", "stem", "path", "file_name", "from_0", "name", "category_name", "stem_and_from_0"])  # fmt: skip
def test_evaluate_with_other_id_convention_equals_pycocotools_on_data_ids(evaluate, data, change):
    assert evaluate([row | change(row) for row in DETECTIONS], data)["AP"] == compute_reference_ap()


def test_evaluate_whole_coco_file_uses_its_own_images_and_categories(evaluate, data):
    content = {
        "images": [{"id": -index, "file_name": f"{stem}.png"} for index, stem in enumerate(STEMS, 1)],
        "categories": [{"id": 4 - index, "name": name} for index, name in enumerate(CLASSES, 1)],
        "annotations": [
            row | {"image_id": -row["image_id"], "category_id": 4 - row["category_id"]} for row in DETECTIONS
        ],
    }
    assert evaluate(content, data)["AP"] == compute_reference_ap()


@pytest.mark.parametrize("parent", ["hardware", "bolt"])
@pytest.mark.parametrize("offset", [0, -1])
def test_evaluate_with_unannotated_parent_category_reads_both_numberings(evaluate, tmp_path, parent, offset):
    data = write_coco(tmp_path, make_coco(categories=dict(enumerate([parent, *CLASSES]))))
    rows = [row | {"category_id": row["category_id"] + offset} for row in DETECTIONS]
    assert evaluate(rows, data)["AP"] == compute_reference_ap()


@pytest.mark.parametrize("offset", [0, -1])
def test_evaluate_with_duplicate_class_name_merges_its_ids(evaluate, tmp_path, offset):
    data = write_yolo(tmp_path, ["fastener", "washer", "fastener"])
    rows = [row | {"image_id": get_stem(row), "category_id": row["category_id"] + offset} for row in DETECTIONS]
    merged = ([row | {"category_id": 2 - row["category_id"] % 2} for row in one] for one in (DETECTIONS, ANNOTATIONS))
    assert evaluate(rows, data)["AP"] == compute_reference_ap(*merged)


@pytest.mark.parametrize(("change", "message"), [
    (lambda x, y, w, h: [x + w / 2, y + h / 2, w, h], "`bbox` is centre x"),
    (lambda x, y, w, h: [x, y, x + w, y + h], r"`bbox` is corners \(x1"),
    (lambda x, y, w, h: [y, x, y + h, x + w], "corners with y first"),
    (lambda x, y, w, h: [x - w / 2, y - h / 2, w, h], "labels are centre x"),
    (lambda x, y, w, h: [x / WIDTH, y / HEIGHT, w / WIDTH, h / HEIGHT], "fractions of the image"),
    (lambda x, y, w, h: [x / 1.6, y / 1.2, w / 1.6, h / 1.2], "1/100 of the image"),
    (lambda x, y, w, h: [4 * x, 4 * y + 80, 4 * w, 4 * h], "letterboxed 640×640"),
    (lambda x, y, w, h: [30 * x, 30 * y, 30 * w, 30 * h], "entirely outside"),
    (lambda x, y, w, h: [x, y, x + 5, y + 5], "fit as corners"),
])  # fmt: skip
def test_evaluate_with_other_box_convention_raises_with_its_name(evaluate, data, change, message):
    with pytest.raises(InputError, match=message):
        evaluate([row | {"bbox": change(*row["bbox"])} for row in DETECTIONS], data)


@pytest.mark.parametrize(("rows", "message"), [
    ([row | {"category_id": 1 + row["category_id"] % 3} for row in DETECTIONS], "another order than the data"),
    ([row | {"image_id": row["image_id"] - 1} for row in DETECTIONS[3:]], "position from 0"),
    ([row | {"image_id": int(get_stem(row))} for row in DETECTIONS[3:6]], "image_id is ambiguous"),
    ([row | {"file_name": "other.png"} for row in DETECTIONS], r"\(other.png\)"),
])  # fmt: skip
def test_evaluate_with_unresolvable_ids_raises_with_cause(evaluate, data, rows, message):
    with pytest.raises(InputError, match=message):
        evaluate(rows, data, split="valid")


def make_weak_detections(weakness, rng):
    def change(row):
        x, y, width, height = row["bbox"]
        return {
            "random_boxes": {"bbox": rng.uniform([-10, -10, 5, 5], [150, 110, 80, 80]).tolist()},
            "loose_boxes": {"bbox": [*rng.normal([x, y], 9).tolist(), *(rng.uniform(0.6, 1.6, 2) * [width, height])]},
            "random_classes": {"category_id": int(rng.integers(1, 4))},
            "one_class": {"category_id": 2},
        }[weakness]

    return [row | change(row) | {"score": rng.random()} for row in DETECTIONS * int(rng.integers(1, 4))]


@pytest.mark.parametrize("weakness", ["random_boxes", "loose_boxes", "random_classes", "one_class"])
def test_results_file_of_weak_detector_is_read_as_written(data, tmp_path, weakness):
    split, path = open_dataset(data).readers["valid"](), tmp_path / "results.json"
    for seed in range(20):
        rows = make_weak_detections(weakness, np.random.default_rng(seed))
        path.write_text(json.dumps(rows))
        detections, _ = ResultsFile(path).detections(split, CLASSES)
        actual = [
            (sample.id, label + 1, score)
            for sample, found in zip(split.samples, detections, strict=True)
            for label, score in zip(found.labels, found.scores, strict=True)
        ]
        assert sorted(actual) == sorted((row["image_id"], row["category_id"], row["score"]) for row in rows)


@pytest.mark.parametrize("damage", ["coco_truncated", "yolo_truncated", "yolo_missing"])
def test_evaluate_with_bad_image_raises_with_its_name_or_skips_it(evaluate, tmp_path, damage):
    is_coco = damage.startswith("coco")
    data = write_coco(tmp_path) if is_coco else write_yolo(tmp_path)
    image = next(data.rglob("10.png"))
    image.unlink() if damage.endswith("missing") else image.write_bytes(image.read_bytes()[:200])
    rows = DETECTIONS if is_coco else [row | {"image_id": f"{get_stem(row)}.png"} for row in DETECTIONS]
    with pytest.raises(InputError, match=r"10\.(png|txt)"):
        evaluate(rows, data)
    others = ([row for row in one if get_stem(row) != "10"] for one in (DETECTIONS, ANNOTATIONS))
    assert evaluate(rows, data, overrides={"data.skip_bad": True})["AP"] == compute_reference_ap(*others)


def test_evaluate_on_federated_labels_follows_lvis_rule(evaluate, tmp_path):
    """Image 1 lacks the objects of two classes, of which one is negative. Image 2 has a non-exhaustive class."""
    negative, non_exhaustive = ANNOTATIONS[1], ANNOTATIONS[3]
    content = make_coco(ANNOTATIONS[2:])
    for image in content["images"]:
        image["neg_category_ids"] = [negative["category_id"], 999] if image["id"] == 1 else []
        image["not_exhaustive_category_ids"] = [non_exhaustive["category_id"]] if image["id"] == 2 else []
    unmatched = non_exhaustive | {"bbox": [0, 110, 5, 5], "score": 0.99}
    result = evaluate([*DETECTIONS, unmatched], write_coco(tmp_path, content))
    assert result["AP"] == compute_reference_ap(DETECTIONS[1:], ANNOTATIONS[2:])
    assert "LVIS" in result["warnings"][0]


def test_evaluate_with_ignore_flag_neither_requires_nor_penalises_object(evaluate, tmp_path):
    annotations = [row | {"ignore": int(index < 6)} for index, row in enumerate(ANNOTATIONS)]
    result = evaluate(DETECTIONS[:1] + DETECTIONS[6:], write_coco(tmp_path, make_coco(annotations)))
    assert result["AP"] == compute_reference_ap(DETECTIONS[6:], ANNOTATIONS[6:])
    assert "6 object(s) of 'valid' have the `ignore`" in result["warnings"][-1]
