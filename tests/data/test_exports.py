"""What labelling tools export: read right, or refused with its cause."""

import json
import re

import numpy as np
import pytest

import yolojax
from support.formats import OBJECTS, TEXT, XML, YAML, coco, one_image, picture, problems_of, read, write
from yolojax.data.sources import open_dataset
from yolojax.data.splits import role
from yolojax.errors import InputError

CAT = '<box label="cat" xtl="4" ytl="2" xbr="12" ybr="10"/>'
DOG = '<polygon label="dog" points="20,5;40,9;25,20"/>'


def cvat(shapes=CAT + DOG, name="a.jpg", more=""):
    return f'<annotations><image name="{name}" width="40" height="20" {more}>{shapes}</image></annotations>'


def labelme(*more, image="a.jpg"):
    shapes = [
        {"label": "cat", "points": [[12, 10], [4, 2]], "shape_type": "rectangle"},
        {"label": "dog", "points": [[20, 5], [22, 9], [25, 7]], "shape_type": "polygon", "group_id": 1},
        {"label": "dog", "points": [[30, 9], [40, 20], [35, 20]], "shape_type": "polygon", "group_id": 1},
    ]
    return {"shapes": [*shapes, *more], "imagePath": image, "imageWidth": 40, "imageHeight": 20}


NOTES = {"categories": [{"id": "1", "name": "dog"}, {"id": 0, "name": "cat"}]}
EXPORTS = {
    "labelme": {"a.jpg": None, "a.json": labelme({"label": "eye", "points": [[5, 5]], "shape_type": "point"})},
    "labelme, apart": {"photos/a.jpg": None, "jsons/a.json": labelme()},
    "labelme, renamed": {"a.jpg": None, "first.json": labelme(image="..\\x\\a.jpg")},
    "cvat": {"images/a.jpg": None, "annotations.xml": cvat(CAT + DOG + '<tag label="night"/>')},
    "cvat, a subset": {"images/train/x/a.jpg": None, "annotations.xml": cvat(name="x/a.jpg", more='subset="train"')},
    "label studio's ids": {"images/a.jpg": None, "labels/a.txt": TEXT, "classes.txt": "dog\ncat", "notes.json": NOTES},
    "xml beside data": {"data/a.jpg": None, "labels/a.xml": XML},
    "xml beside named folders": {"train_images/a.jpg": None, "train_annotations/a.xml": XML},
    "text beside data": {"x/train/a.jpg": None, "txt/train/a.txt": TEXT, "d.yaml": "train: x\nnames: [cat, dog]"},
    "devkit, nested": {"JPEGImages/x/a.jpg": None, "Annotations/x/a.xml": XML, "ImageSets/Main/train.txt": "x\\a"},
    "devkit, nested, no lists": {"JPEGImages/x/a.jpg": None, "Annotations/x/a.xml": XML},
    "devkit, labels nested": {"JPEGImages/a.jpg": None, "Annotations/x/a.xml": XML, "ImageSets/Main/train.txt": "a"},
    "encoded labels": {"é b.jpg": None, "%C3%A9%20b.xml": XML},
    "encoded images": {"a%20b.jpg": None, "a b.xml": XML},
    "encoded paths": {"my set/é.jpg": None, "train.json": coco("my%20set/%C3%A9.jpg")},
    "heic, converted": {"a.jpg": None, "a.HEIC": "x", "a.xml": XML, "demo.gif": "x"},
    "labelme, with captions": {"a.jpg": None, "a.txt": "A cat and a dog", "a.json": labelme()},
    "avif": one_image("yolo", suffix=".avif", image=picture(kind="AVIF")),
}  # fmt: skip


@pytest.mark.parametrize("name", EXPORTS)
def test_every_export_gives_the_same_objects(tmp_path, name):
    ((split, images),) = read(write(tmp_path, EXPORTS[name])).items()
    assert (role(split), list(images.values())) == ("train", [OBJECTS])


def voc_object(content):
    return f"<annotation><object><name>cat</name>{content}</object></annotation>"


CORNERS = "<bndbox><xmin>15</xmin><ymin>9</ymin><xmax>26</xmax><ymax>12</ymax></bndbox>"
ROTATION = "<attributes><attribute><name>rotation</name><value>30</value></attribute></attributes>"


@pytest.mark.parametrize("labels", [
    {"a.json": coco(bbox=[14, 8, 12, 4], attributes={"rotation": 30})},
    {"all.xml": cvat('<box label="cat" xtl="14" ytl="8" xbr="26" ybr="12" rotation="330"/>')},
    {"a.xml": voc_object(CORNERS + ROTATION)},
    {"a.xml": voc_object("<robndbox><cx>20</cx><cy>10</cy><w>12</w><h>4</h><angle>0.5235988</angle></robndbox>")},
], ids=range(4))  # fmt: skip
def test_a_turned_box_becomes_the_box_around_its_corners(tmp_path, labels):
    corners = np.array([6 + 2j, 6 - 2j, -6 + 2j, -6 - 2j]) * np.exp(1j * np.pi / 6) + 20 + 10j
    (images,) = read(write(tmp_path, {"a.jpg": None} | labels)).values()
    expected = [corners.real.min(), corners.imag.min(), corners.real.max(), corners.imag.max()]
    assert images["a.jpg"][0][1] == pytest.approx(expected, abs=0.01)


def yolo(text):
    return one_image("yolo") | {"train/labels/a.txt": text}


TWO_XML = {"train/b.jpg": None} | one_image("voc")
TWO_TEXT = {"train/images/b.jpg": None} | one_image("yolo")
KITTI = "Car 0.00 0 -1.5 4 2 12 10 1.6 1.7 3.9 1 1.5 20 -1.5"


@pytest.mark.parametrize(("files", "message"), [
    (yolo("0 0.2 0.3 0.2 0.4 0.15 0.2 0.25 0.4\n1 0.75 0.6 0.5 0.7 0.6 0.3 0 0"), "kpt_shape"),
    (yolo("0 0.2 0.3 0.2 0.4 0.15 0.2 1 0.25 0.4 1"), "kpt_shape"),
    (yolo("0 0.2 0.3 0.2 0.4 0.15 0.2 2"), "kpt_shape"),
    (yolo("0 0.2 0.3 0.2 0.4 0.1 0.1") | {"data.yaml": YAML + "kpt_shape: [2, 3]"}, "where kpt_shape makes 11"),
    (yolo("0 0.2 0.3 0.2 0.4 0.93 1"), "tracker"),
    (yolo("0 0.2 0.3 0.2 0.4 0.93 17"), "tracker"),
    (yolo("0 0.2 0.3 0.2 0.4 1"), "track id"),
    (yolo("0 .5 .5 .4 .4 .45 .4 .98 .55 .6 .91"), "kpt_shape"),
    (yolo("0 .8 .2 .2 .2 .85 .25 -1 -1\n1 .5 .5 .4 .4 .45 .4 .55 .6 .5 .5"), "kpt_shape"),
    (yolo("0 .2 .2 .4 .2 .4 .4 .2 .4 .91 1"), "tracker"),
    (one_image("voc") | {"train/more/b.jpg": None, "train/more/b.txt": TEXT}, "b.txt seems meant for it"),
    (yolo("0 .2 .2 .4 .2 .4 .4 .2 .4 .91 7"), "tracker"),
    (TWO_TEXT | {"train/labels/b.xml": ""}, "b.xml seems meant for it"),
    (one_image("yolo") | {"v/a.jpg": None, "v/_annotations.json": coco(), "data.yaml": YAML + "val: v"}, "`val` has"),
    ({"rgb/a.jpg": None, "masks/a.png": None, "labels/a.xml": XML}, "could label masks/a.png or rgb/a.jpg"),
    ({"pics/x/a.jpg": None, "labels/x/a.xml": XML, "pics/x/b.jpg": None, "labels/y/b.xml": XML}, "b.xml seems meant"),
    (yolo(KITTI), "KITTI"),
    ({"training/image_2/a.png": None, "training/label_2/a.txt": KITTI}, "KITTI"),
    (TWO_XML | {"train/b.xml": ""}, "b.xml: has zero bytes"),
    (TWO_XML | {"train/b.xml": "<annotation>数据</annotation>".encode("gbk")}, "save it as UTF-8"),
    (TWO_XML | {"train/b.json": labelme()}, "b.json seems meant for it"),
    (TWO_TEXT | {"train/labels/b.xml": XML}, "b.xml seems meant for it"),
    ({"a.jpg": None, "a.json": labelme(), "b.jpg": None, "b.json": "{"}, "b.json: is not readable as LabelMe"),
    ({"JPEGImages/a.jpg": None, "JPEGImages/b.jpg": None, "Annotations/a.xml": XML, "labels/b.txt": TEXT}, "b.txt"),
    ({"train/images/a.jpg": None, "data.yaml": YAML, "boxes.csv": "x"}, "boxes.csv is a table"),
    (one_image("yolo", suffix=".HEIC", image=b"\0\0\0\x18ftypheic"), "a.HEIC: is a HEIC photo"),
    ({"a.jpg": None, "all.xml": cvat('<cuboid label="cat"/>')}, "<cuboid> is not a box"),
], ids=lambda value: value if isinstance(value, str) else "")  # fmt: skip
def test_what_would_be_misread_is_a_problem(tmp_path, files, message):
    assert message in "\n".join(problems_of(write(tmp_path, files)))


@pytest.mark.slow
@pytest.mark.parametrize(("files", "message"), [
    ({"a.jpg": None, "_annotations.csv": "x"}, "_annotations.csv is a table, such as CSV"),
    ({"a.jpg": None, "metadata.jsonl": "{}"}, "metadata.jsonl is part of a Hugging Face"),
    ({"data/train-00000-of-00001.parquet": "x"}, "Hugging Face"),
    ({"set.tar.gz": "x"}, "set.tar.gz is an archive. Unpack it"),
    ({"a.jpg": None, "all.xml": "<annotations><track/></annotations>"}, "CVAT for images"),
    ({"a.jpg": None, "a.txt": TEXT, "classes.txt": "dog\ncat", "notes.json": ""}, "notes.json: is not readable"),
    pytest.param(
        one_image("yolo") | {"data.yaml": f"train: train\nnames: {list(range(100_001))}"}, "the limit is 100,000",
        marks=pytest.mark.slow,
    ),
], ids=lambda value: value if isinstance(value, str) else "")  # fmt: skip
def test_what_is_not_read_is_refused_by_name(tmp_path, files, message):
    with pytest.raises(InputError, match=re.escape(message)):
        open_dataset(str(write(tmp_path, files)))


def test_predictions_are_not_taken_for_labels(tmp_path):
    files = one_image("yolo") | {"test/x.jpg": None, "predicted_labels/x.txt": TEXT, "data.yaml": YAML + "test: test"}
    assert "x.txt seems meant for it" in problems_of(write(tmp_path / "predictions", files))[0]


@pytest.mark.parametrize("vertices", [3, 4, 8, 16])
def test_polygons_of_one_length_are_still_polygons(tmp_path, vertices):
    rng = np.random.default_rng(vertices)
    for _ in range(30):
        turns = np.exp(2j * np.pi * (np.arange(vertices) / vertices + rng.random((4, 1))))
        points = rng.uniform(0.3, 0.7, (4, 2)) @ np.array([[1], [1j]]) + rng.uniform(0.02, 0.25, (4, 1)) * turns
        text = "\n".join("0 " + " ".join(map(str, row.view(float))) for row in points)
        assert problems_of(write(tmp_path, yolo(text))) == []


def test_the_shared_cases(shared):
    for name, case in json.loads((shared.parent / "cases/expected.json").read_text()).items():
        try:
            result = yolojax.inspect(shared.parent / "cases" / case["data"], boxes=True)
        except InputError as error:
            result = {"problems": [str(error)]}
        if "labels" in case:
            found = {path.rpartition("/")[2]: rows for path, rows in result["labels"].items()}
            assert not result["problems"] and found.keys() == case["labels"].keys(), name
            for image, rows in case["labels"].items():
                expected = [(row["class_name"], pytest.approx(row["box"], abs=0.6)) for row in rows]
                assert [(row["class_name"], row["box"]) for row in found[image]] == expected, name
        elif name != "rolabelimg":  # It is read, which is right too, and is tested above.
            assert case["refuse"].lower() in str(result["problems"]).lower(), name
