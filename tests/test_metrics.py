import json
from dataclasses import replace

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from support.geometry import random_boxes
from yolojax.data.dataset import annotate
from yolojax.data.sources import open_dataset
from yolojax.metrics.coco import CocoScores
from yolojax.metrics.scores import Scores, resample_counts
from yolojax.metrics.voc import VocScores
from yolojax.records import Annotation, Detections


def detections(boxes, scores, labels):
    order = np.argsort(-np.array(scores, float), kind="stable")
    return Detections(
        np.array(boxes, float).reshape(-1, 4)[order], np.array(scores, float)[order], np.array(labels, int)[order]
    )


def xyxy(rows):
    boxes = np.array([row["bbox"] for row in rows], float).reshape(-1, 4)
    return np.column_stack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])


def test_the_published_coco_case(shared):
    labelled = json.loads((shared / "metrics/coco/instances_val2014_100.json").read_text())
    results = json.loads((shared / "metrics/coco/instances_val2014_fakebbox100_results.json").read_text())
    label = {category["id"]: index for index, category in enumerate(labelled["categories"])}
    truths, found = [], []
    for image in sorted(image["id"] for image in labelled["images"]):
        rows = [row for row in labelled["annotations"] if row["image_id"] == image]
        labels = np.array([label[row["category_id"]] for row in rows], int)
        crowd, areas = np.array([row["iscrowd"] for row in rows], bool), np.array([row["area"] for row in rows], float)
        truths.append(Annotation(xyxy(rows), labels, crowd, np.zeros_like(crowd), areas))
        rows = [row for row in results if row["image_id"] == image]
        found.append(
            detections(xyxy(rows), [row["score"] for row in rows], [label[row["category_id"]] for row in rows])
        )
    expected = [0.504581, 0.696973, 0.572982, 0.585626, 0.519400, 0.501398]
    expected += [0.386813, 0.593680, 0.595353, 0.639811, 0.566421, 0.564291]
    assert list(CocoScores(truths, found, len(label)).twelve().values()) == pytest.approx(expected, abs=1e-6)


def read_voc_case(truth_folder, found_folder, corners):
    label, truths, found = {}, [], []
    for path in sorted(truth_folder.iterdir()):
        tables = [
            [line.split() for line in file.read_text().splitlines() if line]
            for file in (path, found_folder / path.name)
        ]
        labels = [[label.setdefault(row[0], len(label)) for row in table] for table in tables]
        boxes = [[corners(*map(float, row[-4:])) for row in table] for table in tables]
        truths.append(annotate(boxes[0], labels[0]))
        found.append(detections(boxes[1], [float(row[1]) for row in tables[1]], labels[1]))
    return truths, found, np.ones((1, len(truths)))


def test_cartuchos_voc_case(shared):
    folder = shared / "metrics/voc-cartucho"
    case = read_voc_case(folder / "ground-truth", folder / "detection-results", lambda a, b, c, d: (a - 1, b - 1, c, d))
    assert VocScores(*case[:2]).resampled(case[2])["VOC12"] == pytest.approx([0.310477], abs=1e-6)


def test_padillas_voc_case(shared):
    folder = shared / "metrics/voc-padilla"
    case = read_voc_case(
        folder / "groundtruths", folder / "detections", lambda x, y, w, h: (x - 1, y - 1, x + w, y + h)
    )
    scores = VocScores(*case[:2], threshold=0.3).resampled(case[2])
    assert [scores["VOC12"][0], scores["VOC07"][0]] == pytest.approx([0.245687, 0.268398], abs=1e-6)


@pytest.mark.parametrize(("kind", "stray", "expected"), [
    ("difficult", (50, 50, 90, 90), 1.0),  # Finding it costs nothing.
    ("difficult", (50, 50, 60, 60), 0.5),  # A small box inside it has not found it.
    ("crowd", (50, 50, 60, 60), 1.0),
    ("crowd", (200, 200, 210, 210), 0.5),
])  # fmt: skip
def test_ignored_objects_are_neither_owed_nor_blamed(kind, stray, expected):
    truth = annotate([(0, 0, 20, 20), (50, 50, 90, 90)], [0, 0])
    getattr(truth, kind)[1] = True
    metrics = Scores([truth], [detections([stray, (0, 0, 20, 20)], [0.9, 0.8], [0, 0])], ["thing"]).metrics
    assert [metrics[name] for name in ("AP", "VOC07", "VOC12")] == pytest.approx([expected] * 3)


@pytest.mark.parametrize(("exhaustive_labels", "expected"), [(None, 0.5), ([0], 0.5), ([1], 1.0), ([], 1.0)])
def test_unmatched_detection_is_false_positive_only_in_exhaustively_annotated_class(exhaustive_labels, expected):
    annotation = replace(annotate([(0, 0, 20, 20)], [0]), exhaustive_labels=exhaustive_labels).only([0])
    predicted = detections([(50, 50, 90, 90), (0, 0, 20, 20)], [0.9, 0.8], [0, 0])
    metrics = Scores([annotation], [predicted], ["thing", "other"]).metrics
    assert [metrics[name] for name in ("AP", "VOC07", "VOC12")] == pytest.approx([expected] * 3)
    assert metrics["errors"]["background"] == pytest.approx(1 - expected)


def test_no_detections_score_zero_and_a_class_without_objects_has_no_score():
    scores = Scores([annotate([(0, 0, 9, 9)], [0])], [detections([], [], [])], ["there", "absent"])
    metrics = scores.metrics
    assert (metrics["AP"], metrics["VOC07"], metrics["APl"]) == (0, 0, None)
    assert metrics["per_class"] == {"there": 0, "absent": None}
    assert set(scores.resampled()["AP"]) == {0} and set(scores.resampled()["APl"]) == {None}


def pycocotools_figures(truths, found, limit=100):
    def row(image, box, label, **more):
        bbox = [float(value) for value in (*box[:2], *(box[2:] - box[:2]))]
        return {"image_id": image, "category_id": int(label), "bbox": bbox, **more}

    rows = [
        row(image, box, label, area=area, iscrowd=crowd)
        for image, one in enumerate(truths)
        for box, label, area, crowd in zip(one.boxes, one.labels, one.areas, one.crowd, strict=True)
    ]
    labelled = COCO()
    labelled.dataset = {
        "images": [{"id": image} for image in range(len(truths))],
        "categories": [{"id": label} for label in range(3)],
        "annotations": [one | {"id": number} for number, one in enumerate(rows, start=1)],
    }
    labelled.createIndex()
    results = [
        row(image, box, label, score=score)
        for image, one in enumerate(found)
        for box, label, score in zip(one.boxes, one.labels, one.scores, strict=True)
    ]
    scorer = COCOeval(labelled, labelled.loadRes(results), "bbox")
    scorer.params.maxDets = [1, 10, limit]
    scorer.evaluate(), scorer.accumulate(), scorer.summarize()
    return scorer.stats


def test_a_resample_scores_as_the_set_with_its_images_really_repeated():
    rng, truths, found = np.random.default_rng(0), [], []
    for _ in range(25):
        count = rng.integers(0, 7)
        truth = annotate(random_boxes(rng, count, 300, (10, 170)), rng.integers(0, 3, count))
        truth.crowd[:] = rng.random(count) < 0.15
        guesses = np.tile(truth.boxes, (3, 1)) + rng.uniform(-4.9, 4.9, (3 * count, 4))
        truths.append(truth)
        found.append(
            detections(guesses, rng.random(3 * count), np.tile(truth.labels, 3) * (rng.random(3 * count) < 0.8))
        )

    resampled = Scores(truths, found, "abc").resampled()
    for index, counts in enumerate(resample_counts(25)[:4]):
        chosen = np.repeat(range(25), counts.astype(int))
        case = [truths[image] for image in chosen], [found[image] for image in chosen]
        ours = [resampled[name][index] for name in ("AP", "AP50", "AP75", "APs", "APm", "APl")]
        assert [-1 if one is None else one for one in ours] == pytest.approx(pycocotools_figures(*case)[:6], abs=1e-6)
        for name, value in VocScores(*case).resampled(np.ones((1, 25))).items():
            assert resampled[name][index] == pytest.approx(value[0], abs=1e-6)


def test_the_resamples_never_change():
    assert resample_counts(5)[:2].tolist() == [[1, 0, 0, 3, 1], [1, 1, 1, 1, 1]]


def test_oks_ap_is_pycocotools_on_cocos_people(shared):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    path, rng = shared / "coco-tiny/annotations/person_keypoints_val2017.json", np.random.default_rng(0)
    dataset = open_dataset(str(path)).with_landmarks()
    samples, found, rows = dataset.readers["val2017"]().samples, [], []
    for sample in samples:
        boxes, points = (
            np.tile(one, (3, 1, 1)[: one.ndim]) for one in (sample.annotation.boxes, sample.annotation.landmarks)
        )
        points = points + rng.normal(size=points.shape) * rng.uniform(0, 12, (len(points), 1, 1))
        scores, order = np.sort(rng.random(len(boxes)))[::-1], rng.permutation(len(boxes))
        found.append(Detections(boxes[order], scores, np.zeros(len(boxes), int), points[order]))
        rows += [
            {"image_id": sample.id, "category_id": 1, "score": score, "keypoints": own.ravel().tolist()}
            for score, own in zip(scores, points[order], strict=True)
        ]
    reference = COCO(path)
    scorer = COCOeval(reference, reference.loadRes(rows), "keypoints")
    scorer.evaluate(), scorer.accumulate(), scorer.summarize()

    truths = [sample.annotation for sample in samples]
    metrics = Scores(truths, found, dataset.classes, dataset.landmarks).metrics
    assert [metrics[name] for name in ("OKS_AP", "OKS_AP50", "OKS_AP75")] == pytest.approx(scorer.stats[:3], abs=1e-6)
    assert 0.05 < metrics["OKS_AP"] < 0.9
    nothing = [one.only(one.scores > 1) for one in found]
    assert Scores(truths, nothing, dataset.classes, dataset.landmarks).metrics["OKS_AP"] == 0


def test_accuracy_and_iou_on_paper():
    def saying(score, label):
        return Detections(np.array([[0.0, 0, 10, 5]]), np.array([score]), np.array([label]))

    car, none = annotate([(0, 0, 10, 10)], [1]), annotate([], [])
    silent = saying(0, 0).only(np.array([False]))
    right = [(car, saying(0.9, 1)), (none, saying(0.4, 1)), (none, silent)]
    wrong = [(car, saying(0.9, 0)), (car, saying(0.4, 1)), (car, silent), (none, saying(0.6, 0))]
    metrics = Scores(*zip(*right, *wrong, strict=True), ["bus", "car"], one_object=True).metrics
    assert (metrics["accuracy"], metrics["IoU"]) == pytest.approx((3 / 7, 1.5 / 4))


@pytest.mark.slow
@pytest.mark.parametrize(("count", "limit"), [(100, 100), (400, 1200)])
def test_crowded_images_lose_no_object_to_a_limit(count, limit):
    corners = 20.0 * np.indices((20, 20)).reshape(2, -1).T[:count]
    truth = annotate(np.hstack([corners, corners + 16]), [0] * count)
    truth = replace(truth, landmarks=np.dstack([corners[:, None], np.ones((count, 1))]))
    perfect = Detections(truth.boxes, np.linspace(0.9, 0.5, count), truth.labels, truth.landmarks)
    metrics = Scores([truth], [perfect], "a", ["nucleus"]).metrics
    assert [metrics[name] for name in ("AP", "AR100", "VOC12", "OKS_AP")] == pytest.approx([1] * 4)

    rng = np.random.default_rng(0)
    guesses = np.tile(truth.boxes, (4, 1)) + rng.uniform(-3, 3, (4 * count, 4))
    found = [detections(guesses, rng.random(4 * count), [0] * 4 * count)]
    ours = list(CocoScores([truth], found, 3).twelve().values())
    assert ours[1:4] + ours[6:10] == pytest.approx(pycocotools_figures([truth], found, limit)[[1, 2, 3, 6, 7, 8, 9]])


@pytest.mark.parametrize("seed", range(5))
def test_ties_crowds_and_sizes_on_the_edge_score_as_in_pycocotools(seed):
    rng, truths, found = np.random.default_rng(seed), [], []

    def on_a_grid(count):
        corners = 16.0 * rng.integers(0, 4, (count, 2))
        return np.hstack([corners, corners + 16 * rng.integers(1, 8, (count, 2))])

    for count in rng.integers(0, 12, 8):
        truths.append(annotate(on_a_grid(count), rng.integers(0, 3, count), crowd=rng.random(count) < 0.15))
        found.append(detections(on_a_grid(330), rng.random(330).round(1), rng.integers(0, 3, 330)))
    ours = [-1 if one is None else one for one in CocoScores(truths, found, 3).twelve().values()]
    assert ours == pytest.approx(pycocotools_figures(truths, found), abs=1e-9)


def test_three_copies_of_each_photo_are_no_more_evidence_than_one():
    rng = np.random.default_rng(0)
    truths = [annotate(random_boxes(rng, 3, 300, (30, 90)), [0] * 3) for _ in range(10)]
    found = [detections(one.boxes + rng.uniform(-9, 9, (3, 4)), rng.random(3), one.labels) for one in truths]
    copies = Scores(truths * 3, found * 3, "a").resampled([[place, place + 10, place + 20] for place in range(10)])
    assert copies["AP"] == pytest.approx(Scores(truths, found, "a").resampled()["AP"], abs=1e-6)
