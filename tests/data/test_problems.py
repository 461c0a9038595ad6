"""Bad files: each is named, all in one pass, and none ends in a traceback."""

import json
import re
import struct
import zlib

import numpy as np
import pytest

from support.formats import TEXT, XML, YAML, coco, one_image, picture, problems_of, write
from support.shapes import voc_xml
from yolojax.data.limits import MOST_BOXES
from yolojax.data.sources import open_dataset
from yolojax.errors import InputError

LABELS = {"voc": "train/a.xml", "yolo": "train/labels/a.txt", "coco": "train/_annotations.coco.json"}


def test_all_problems_are_listed_by_file_and_line_and_their_images_left_out(tmp_path):
    files = {name: one for stem in "abcdef" for name, one in one_image("yolo", stem).items()}
    files |= {
        "train/labels/b.txt": "0 8 6 8 8\n\n" + TEXT + "2 0.5 0.5 0.1 0.1",
        "train/images/c.jpg": picture()[:-200],
        "train/images/d.jpg": "<html>",
        "train/images/e.png": None,
        "train/labels/g.txt": TEXT,
    }
    assert problems_of(write(tmp_path, files)) == [
        "train/images/c.jpg: cannot be read as an image: it is cut short or corrupt",
        "train/images/d.jpg: cannot be read as an image",
        "train/labels/b.txt:1: has 8: pixel values, where fractions of the image belong",
        "train/labels/b.txt:5: has the unknown class 2; the classes are 0 to 1",
        *["train/labels/e.txt: could label e.jpg or e.png. Keep one of them"] * 2,
        "train/labels/g.txt: its image is missing",
    ]
    assert [one.name[-5] for one in open_dataset(str(tmp_path)).readers["train"]().samples] == ["a", "f"]


@pytest.mark.parametrize(("kind", "content", "message"), [
    ("voc", "<annotation>\n<object>", "a.xml:2: is not readable XML"),
    ("voc", "<html/>", "starts with <html>"),
    ("voc", voc_xml([("cat", 1, 1, 2, 2), ("", 1, 1, 2, 2)]), "a.xml:3: object 2 has no <name>"),
    ("voc", voc_xml([("cat", "1,5", 1, 2, 2)]), "'1,5' in <xmin>"),
    ("voc", voc_xml([("cat", "nan", 1, 2, 2)]), "'nan' in <xmin>"),
    ("voc", voc_xml([("cat", 3, 1, 2, 2)]), "maximum below its minimum"),
    ("voc", voc_xml([("cat", 0.1, 0.1, 0.5, 0.5)]), "fractions where pixels belong"),
    ("voc", voc_xml([("cat", 50, 1, 60, 9)]), "a.xml:2: object 1 lies outside its 40×20 image"),
    ("voc", '<!DOCTYPE a [<!ENTITY x "y">]><annotation/>', "declares an XML entity"),
    ("voc", "<a>" * 100_000, "Excessive depth in document: 256"),
    ("yolo", "0 0,2 0,3 0,2 0,4", "a.txt:1: has '0,2', where a number belongs"),
    ("yolo", "0 0.2 0.3 0.2 0.4 0.9", "has 6 numbers"),
    ("yolo", "0.5 0.2 0.3 0.2 0.4", "unknown class 0.5"),
    ("yolo", "0 0.2 0.3 -0.2 0.4", "maximum below its minimum"),
    ("yolo", "0 1.3 0.3 0.1 0.1", "lies outside"),
    ("yolo", TEXT.encode("utf-16"), "is not UTF-8"),
    ("yolo", TEXT * MOST_BOXES, "more than 32,768 boxes"),
    ("yolo", " " * 2**26, "larger than the 32 MiB"),
    ("coco", coco(category_id=3), "annotations[0], of a.jpg, has the unknown category_id 3"),
    ("coco", coco(image_id=8), "annotations[0] is of image 8"),
    ("coco", coco(bbox=[0.1, 0.1, 0.5, 0.5]), "fractions where pixels belong"),
    ("coco", coco(bbox=[1, 2, 3]), "needs a bbox of four numbers"),
    ("coco", coco("b.jpg"), "b.jpg: the image is missing"),
    ("coco", coco(image={"width": 80, "height": 40}), "says that a.jpg is 80×40, but it is 40×20"),
    ("coco", coco() | {"images": [{"id": 7, "file_name": name} for name in ("a.jpg", "b.jpg")]}, "id 7 is both"),
], ids=lambda value: str(value)[:20])  # fmt: skip
def test_a_bad_label_is_named(tmp_path, kind, content, message):
    assert message in "\n".join(problems_of(write(tmp_path, one_image(kind) | {LABELS[kind]: content})))


@pytest.mark.parametrize(("kind", "content", "message"), [
    ("yolo", YAML + "nc: 3", "has nc: 3, but 2 names"),
    ("yolo", YAML + "\tval: x", "data.yaml:3: is not readable YAML"),
    ("yolo", "names: [a]\ntrain: nowhere", "`train` names 'nowhere', which is not there"),
    ("yolo", "nc: 99999999999\ntrain: train", "nc must be a whole number"),
    ("yolo", "[" * 100_000, "nested too deeply"),
    ("coco", '{"a":' + "[" * 3_000_000, "nested too deeply"),
    ("coco", json.dumps(coco())[:-9], "is not readable as COCO JSON"),
    ("coco", coco(ids=(1, 1)), "category id 1 is both 'cat' and 'dog'"),
], ids=lambda value: str(value)[:20])  # fmt: skip
def test_a_bad_index_is_refused(tmp_path, kind, content, message):
    with pytest.raises(InputError, match=re.escape(message)):
        open_dataset(str(write(tmp_path, one_image(kind) | {"data.yaml" if kind == "yolo" else LABELS[kind]: content})))


@pytest.mark.parametrize(("kind", "more", "message"), [
    ("voc", {"train/b.jpg": None, "train/b.txt": TEXT}, "train/b.jpg: has no label file, but train/b.txt"),
    ("voc", {"test/b.xml": XML}, "test/b.xml: its image is missing"),
    ("yolo", {"train/images/b.jpg": None, "other/b.txt": TEXT}, "b.jpg: has no label file, but other/b.txt"),
    ("yolo", {"train/labels/gone/b.txt": TEXT}, "gone/b.txt: its image is missing"),
])  # fmt: skip
def test_labels_that_no_image_takes_are_not_lost_in_silence(tmp_path, kind, more, message):
    assert message in "".join(problems_of(write(tmp_path, one_image(kind) | more)))


def test_a_broken_file_of_one_split_is_not_taken_for_no_split(tmp_path):
    (problem,) = problems_of(write(tmp_path, one_image("coco") | {"valid/_annotations.coco.json": '{"images": ['}))
    assert problem.startswith("valid/_annotations.coco.json: is not readable")


def test_an_image_of_too_many_pixels_is_refused_by_its_header(tmp_path):
    png = picture(kind="PNG")
    header = b"IHDR" + struct.pack(">II", 30_000, 30_000) + png[24:29]
    huge = png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]
    assert problems_of(write(tmp_path, one_image("voc", image=huge))) == [
        "train/a.jpg: has more than 500,000,000 pixels"
    ]


TOKENS = [
    *(b"", b"-1", b"1e999", b"nan", b"null", b"[]", b"{}", b'""', b"true", b"\0", b"\xff", b"\n", b"../", b"9" * 5000),
    *(bytes([one]) for one in b"<>&*:,\"'="),
]
DARKNET = {
    "a.jpg": None,
    "a.txt": TEXT,
    "o.data": "classes=2\ntrain=t.txt\nnames=o.names",
    "t.txt": "a.jpg",
    "o.names": "cat\ndog",
}
DEVKIT = {"JPEGImages/a.jpg": None, "Annotations/a.xml": XML, "ImageSets/Main/train.txt": "a"}


@pytest.mark.slow
@pytest.mark.parametrize("files", [*map(one_image, LABELS), DARKNET, DEVKIT], ids=[*LABELS, "darknet", "devkit"])
def test_fuzzed_files_give_sound_boxes_problems_or_one_refusal(tmp_path, files):
    rng, outcomes = np.random.default_rng(0), set()
    clean = {name: (write(tmp_path, files) / name).read_bytes() for name in files}
    for _ in range(400):
        name = rng.choice(list(clean))
        pieces = re.split(rb"([\w.]+)", clean[name])
        for _ in range(rng.integers(1, 4)):
            pieces[rng.integers(len(pieces))] = TOKENS[rng.integers(len(TOKENS))]
        write(tmp_path, clean | {name: b"".join(pieces)})
        try:
            dataset = open_dataset(str(tmp_path))
            splits = [read() for read in dataset.readers.values()]
        except InputError as error:
            assert str(tmp_path) in str(error)
            continue
        for split in splits:
            outcomes.add(bool(split.problems))
            for sample in split.samples:
                corners = sample.annotation.boxes.reshape(-1, 2, 2)
                assert (corners[:, 0] >= 0).all() and (corners[:, 0] <= corners[:, 1]).all()
                assert (corners <= sample.size).all() and (sample.annotation.labels < len(dataset.classes)).all()
    assert outcomes == {True, False}
