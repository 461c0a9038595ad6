"""Repeated rows, boxes in another layout than their format's, and images in unsupported formats."""

import numpy as np
import pytest

from support.formats import OBJECTS, TEXT, YAML, coco, one_image, picture, problems_of, read, write
from support.shapes import voc_xml
from yolojax.data.sources import open_dataset
from yolojax.errors import InputError

COCO_FILE, SIZE = "train/_annotations.coco.json", (400, 200)
LAYOUTS = {
    "xywh": lambda x1, y1, x2, y2: [x1, y1, x2 - x1, y2 - y1],
    "corners": lambda x1, y1, x2, y2: [x1, y1, x2, y2],
    "centre": lambda x1, y1, x2, y2: [(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1],
}
BOXES = [[x, y, x + 90, y + 50] for x in (1, 100, 200, 309) for y in (1, 80, 149)]
CVAT_BOXES = "".join(
    f'<box label="{name}" xtl="{x1}" ytl="{y1}" xbr="{x2}" ybr="{y2}"/>' for name, (x1, y1, x2, y2) in OBJECTS
)
LABELME_SHAPES = [{"label": name, "shape_type": "rectangle", "points": [box[:2], box[2:]]} for name, box in OBJECTS]


@pytest.mark.parametrize("labels", [
    {"train/a.txt": TEXT + TEXT.replace(" 0.2 ", " 0.200 "), "classes.txt": "cat\ndog"},
    {"train/a.xml": voc_xml([("cat", 5, 3, 12, 10), ("dog", 21, 6, 40, 20)] * 2)},
    {COCO_FILE: coco() | {"annotations": coco()["annotations"] * 2}},
    {"train/annotations.xml": f'<annotations><image name="a.jpg">{CVAT_BOXES * 2}</image></annotations>'},
    {"train/a.json": {"shapes": LABELME_SHAPES * 2}},
], ids=["yolo", "voc", "coco", "cvat", "labelme"])  # fmt: skip
def test_reader_drops_and_counts_repeated_rows(tmp_path, labels):
    assert read(write(tmp_path, {"train/a.jpg": None} | labels)) == {"train": {"a.jpg": OBJECTS}}
    (warning,) = open_dataset(tmp_path).readers["train"]().label_warnings
    assert warning.startswith("2 repeated label row(s) in 1 image(s)")


def test_reader_keeps_equal_boxes_of_different_class_or_mask_area(tmp_path):
    content = coco(bbox=[4, 2, 8, 8], area=30)
    content["annotations"].append(content["annotations"][0] | {"area": 20})
    assert len(read(write(tmp_path, one_image("coco") | {COCO_FILE: content}))["train"]["a.jpg"]) == 3


def test_split_digest_changes_with_federated_class_lists(tmp_path):
    digests = set()
    for image in ({}, {"not_exhaustive_category_ids": [1]}, {"not_exhaustive_category_ids": [1, 2]}):
        write(tmp_path, one_image("coco") | {COCO_FILE: coco(image=image)})
        digests.add(open_dataset(tmp_path).readers["train"]().fingerprint)
    assert len(digests) == 3


def write_coco_boxes(root, layout, make_fields=lambda *_: {}, boxes=BOXES):
    annotations = [
        {"image_id": 7, "category_id": 1, "bbox": LAYOUTS[layout](*box)} | make_fields(*box) for box in boxes
    ]
    content = coco(image={"width": SIZE[0], "height": SIZE[1]}) | {"annotations": annotations}
    return write(root, {"train/a.jpg": picture(size=SIZE), COCO_FILE: content})


@pytest.mark.parametrize(("layout", "make_fields"), [
    ("corners", lambda x1, y1, x2, y2: {"area": (x2 - x1) * (y2 - y1)}),
    *((layout, lambda x1, y1, x2, y2: {"segmentation": [[x1, y1, x2, y1, x2, y2]]}) for layout in LAYOUTS),
])  # fmt: skip
def test_coco_reader_uses_layout_that_area_or_segmentation_proves(tmp_path, layout, make_fields):
    assert read(write_coco_boxes(tmp_path, layout, make_fields))["train"]["a.jpg"] == [("cat", box) for box in BOXES]


@pytest.mark.parametrize("layout", ["corners", "centre"])
def test_coco_reader_reports_unproven_layout_and_excludes_its_images(tmp_path, layout):
    (problem,) = problems_of(write_coco_boxes(tmp_path, layout))
    assert f"but they fit as {layout}" in problem
    assert open_dataset(tmp_path).readers["train"]().samples == []


def test_coco_reader_reports_every_normalised_box(tmp_path):
    boxes = np.divide(BOXES, SIZE * 2).tolist()
    problems = problems_of(write_coco_boxes(tmp_path, "centre", boxes=boxes))
    assert ["fractions where pixels belong" in problem for problem in problems] == [True] * len(BOXES)


@pytest.mark.parametrize(("layout", "message"), [("corners", "fit as corners"), ("xywh", "fit as left, top")])
def test_yolo_reader_reports_other_layout(tmp_path, layout, message):
    rows = ["0 {} {} {} {}".format(*LAYOUTS[layout](*box)) for box in np.divide(BOXES, SIZE * 2)]
    files = {"train/images/a.jpg": picture(size=SIZE), "train/labels/a.txt": "\n".join(rows), "data.yaml": YAML}
    (problem,) = problems_of(write(tmp_path, files))
    assert message in problem


def test_coco_reader_clips_boxes_that_overflow_on_all_sides(tmp_path):
    boxes = np.add(BOXES, [-30, -20, 30, 20])
    objects = read(write_coco_boxes(tmp_path, "xywh", boxes=boxes.tolist()))["train"]["a.jpg"]
    assert [box for _, box in objects] == boxes.clip(0, SIZE * 2).tolist()


@pytest.mark.parametrize("kind", ["yolo", "voc", "coco"])
@pytest.mark.parametrize(("suffix", "content", "name"), [
    (".jp2", picture(kind="JPEG2000"), "JPEG 2000"),
    (".png", picture(kind="JPEG2000"), "JPEG 2000"),
    (".ppm", picture(kind="PPM"), "Netpbm"),
    (".TGA", picture(kind="TGA"), "TGA"),
    (".exr", b"v/1\x01", "OpenEXR"),
    (".sgi", picture(kind="SGI"), ".sgi"),
], ids=lambda value: value if isinstance(value, str) else "")  # fmt: skip
def test_reader_names_unsupported_format_of_labelled_image(tmp_path, kind, suffix, content, name):
    (problem,) = problems_of(write(tmp_path, one_image(kind, "b") | one_image(kind, "a", suffix, content)))
    assert f"a{suffix}: is in the {name} format" in problem


def test_reader_prefers_converted_image_and_skips_unlabelled_depth_map(tmp_path):
    files = one_image("yolo") | {"train/images/a.jp2": "x", "train/images/a_depth.pgm": "x"}
    assert read(write(tmp_path, files)) == {"train": {"a.jpg": OBJECTS}}


def test_open_dataset_with_only_unsupported_images_names_their_format(tmp_path):
    with pytest.raises(InputError, match="OpenEXR"):
        open_dataset(write(tmp_path, one_image("voc", suffix=".exr")))
