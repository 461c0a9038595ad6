"""Folders as people have them, which must all read the same."""

import json
import unicodedata

import pytest

from support.formats import OBJECTS, TEXT, XML, YAML, coco, one_image, read, write
from support.shapes import voc_xml
from yolojax.data.sources import open_dataset
from yolojax.data.splits import choose_splits, named_split
from yolojax.errors import InputError

NAMES = "names: [cat, dog]\n"
SPLIT_FIRST = {
    f"{split}/{name}": content
    for split in ("train", "valid")
    for name, content in [("images/a.jpg", None), ("labels/a.txt", TEXT)]
}
KIND_FIRST = {
    name.format(split): content
    for split in ("train", "val")
    for name, content in [("images/{}/a.jpg", None), ("labels/{}/a.txt", TEXT)]
}

LAYOUTS = {
    "yolo, split first": SPLIT_FIRST | {"data.yaml": "train: train/images\nval: valid/images\nnc: 2\n" + NAMES},
    "yolo, kind first": KIND_FIRST
    | {"mine.YML": "path: .\ntrain: images/train\nval: images/val\nnames:\n  1: dog\n  0: cat"},
    "roboflow": SPLIT_FIRST
    | {"data.yaml": "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n" + NAMES},
    "the author's machine": KIND_FIRST
    | {
        "d.yaml": "path: /home/a/set\ntrain: C:\\a\\images\\train\nval: /content/images/val/\ntest: images/test\n"
        + NAMES
    },
    "a path below": {f"sets/mine/{name}": one for name, one in KIND_FIRST.items()}
    | {"d.yaml": "path: sets/mine\ntrain: [images/train]\nval: images/val\ntest:\n" + NAMES},
    "lists": KIND_FIRST
    | {
        "d.yaml": "train: t.txt\nval: v.txt\n" + NAMES,
        "t.txt": "./images/train/a.jpg\n",
        "v.txt": "\ufeffD:\\x\\images\\val\\a.jpg\r\n\r\n",
    },
    "darknet": {
        "obj/a.jpg": None,
        "obj/a.txt": TEXT,
        "more/a.jpg": None,
        "more/a.txt": TEXT,
        "obj.names": "cat\r\ndog\r\n\r\n",
        "train.txt": "data/obj/a.jpg",
        "test.txt": "data/more/a.jpg",
        "obj.data": "classes = 2\ntrain  = data/train.txt\nvalid = data/test.txt\nnames = data/obj.names\neval=coco",
    },
    "yolo with no index": KIND_FIRST | {"labels/train/classes.txt": "cat\ndog", "README.txt": "Hello"},
    "coco, official": {
        "train2017/a.jpg": None,
        "val2017/a.jpg": None,
        "annotations/instances_train2017.json": coco(),
        "annotations/instances_val2017.json": coco(),
        "annotations/captions_val2017.json": {"images": []},
    },
    "coco, in each folder": {
        "train/a.jpg": None,
        "valid/a.jpg": None,
        "train/_annotations.coco.json": coco(ids=(0, 5)),
        "valid/_annotations.coco.json": coco(ids=(9, 0)),
        "notes.json": "[1]",
    },
    "coco, with paths": {
        "images/train/a.jpg": None,
        "images/val/a.jpg": None,
        "train.json": coco("/home/a/images/train/a.jpg"),
        "val.json": coco("C:\\photos\\a.JPG"),
    },
    "coco, data folders": {
        "train/data/a.jpg": None,
        "validation/data/a.jpg": None,
        "train/labels.json": coco(),
        "validation/labels.json": coco(),
    },
    "a path beside other data": {f"B/{name}": one for name, one in SPLIT_FIRST.items()}
    | {"train/images/x.jpg": None, "d.yaml": "path: B\ntrain: train/images\nval: valid/images\n" + NAMES},
    "yolo, with coco's json for val alone": KIND_FIRST
    | {"classes.txt": "cat\ndog", "annotations/instances_val.json": coco()},
    "yolo, with lists and no index": {
        "images/x/a.jpg": None,
        "labels/x/a.txt": TEXT,
        "images/y/a.jpg": None,
        "labels/y/a.txt": TEXT,
        "obj.names": "cat\ndog",
        "train.txt": "./images/x/a.jpg",
        "val.txt": "y/a",
    },
    "coco, from cvat": {
        f"{split}/{name}": one
        for split in ("train", "val")
        for name, one in [("images/default/a.jpg", None), ("annotations/instances_default.json", coco())]
    }
    | {"stats.json": {"images": 2}},
    "xml among masks and another tool's runs": {
        "hat_train/a.jpg": None,
        "hat_train/xml/a.xml": XML,
        "hat_test/a.jpg": None,
        "hat_test/a.xml": XML,
        "hat_test/masks/a.png": None,
        "runs/args.yaml": "val: true\nclasses: null",
    },
    "xml beside images": {
        "x/y/Train/z/a.jpg": None,
        "x/y/Train/z/a.xml": XML,
        "x/y/test/a.jpg": None,
        "x/y/test/a.XML": XML,
        "__MACOSX/x/a.jpg": "",
    },
    "xml in annotations": {
        f"{split}/{name}": one
        for split in ("train", "val")
        for name, one in [("images/a.jpg", None), ("annotations/a.xml", XML)]
    },
    "a devkit for each split": {
        f"{split}/{name}": one
        for split in ("train", "val")
        for name, one in [("JPEGImages/a.jpg", None), ("Annotations/a.xml", XML)]
    },
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_layout_gives_the_same_two_splits_and_nothing_is_written(tmp_path, name):
    before = {path: path.stat().st_mtime_ns for path in write(tmp_path, LAYOUTS[name]).rglob("*")}
    assert list(read(tmp_path).values()) == [{"a.jpg": OBJECTS}] * 2
    train, scored = choose_splits(open_dataset(str(tmp_path)), None, None)
    assert train.samples[0].checksum != scored.samples[0].checksum
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


@pytest.mark.parametrize(
    ("name", "index"),
    [("lists", "d.yaml"), ("darknet", "obj.data"), ("coco, official", "annotations/instances_val2017.json")],
)
def test_an_index_file_can_be_named(tmp_path, name, index):
    assert {"a.jpg": OBJECTS} in read(write(tmp_path, LAYOUTS[name]) / index).values()


@pytest.mark.slow
@pytest.mark.parametrize(("folder", "expected"), [
    ("bccd", {"train": (205, 2805), "val": (87, 1138), "trainval": (292, 3943), "test": (72, 945)}),
    ("vehicles", {"train": (330, 636), "val": (125, 227)}),
    ("coco-tiny", {"val2017": (50, 382)}),
    ("voc2007", {"trainval": (10, 27), "test": (10, 27)}),  # Its 10 parts are not objects.
])  # fmt: skip
def test_real_sets_have_their_published_counts(shared, folder, expected):
    splits = read(shared / folder)
    assert {name: (len(images), sum(map(len, images.values()))) for name, images in splits.items()} == expected


def test_real_crowds_difficult_objects_and_default_splits(shared):
    bccd, tiny, voc = (open_dataset(str(shared / name)) for name in ("bccd", "coco-tiny", "voc2007"))
    assert bccd.classes == ("Platelets", "RBC", "WBC") and (len(tiny.classes), tiny.classes[0]) == (80, "person")
    assert sum(one.annotation.crowd.sum() for one in named_split(tiny, "val").samples) == 5
    assert sum(one.annotation.difficult.sum() for one in named_split(voc, "test").samples) == 3
    assert [split.name for split in choose_splits(bccd, None, None)] == ["train", "val"]
    assert [split.name for split in choose_splits(bccd, "trainval", None)] == ["trainval", "test"]
    # In voc2007, test lists the same images as trainval. coco-tiny has one split.
    assert [[len(split.samples) for split in choose_splits(one, None, None)] for one in (voc, tiny)] == [
        [8, 2],
        [40, 10],
    ]


@pytest.mark.parametrize("kind", ["voc", "yolo", "coco"])
@pytest.mark.parametrize(("stem", "suffix"), [("my photo.v2.final", ".JPG"), ("猫 é,#%", ".png")])
def test_names_and_extensions(tmp_path, kind, stem, suffix):
    files = one_image(kind, stem, suffix)
    image = next(iter(files))
    files[unicodedata.normalize("NFD", image)] = files.pop(image)  # As macOS stores it.
    assert list(read(write(tmp_path, files))["train"].values()) == [OBJECTS]


@pytest.mark.parametrize("kind", ["voc", "yolo", "coco"])
def test_text_from_windows(tmp_path, kind):
    files = {
        name: content
        and "\ufeff" + (json.dumps(content, indent=1) if kind == "coco" else content).replace("\n", "\r\n\r\n")
        for name, content in one_image(kind).items()
    }
    if kind == "yolo":
        files["train/labels/a.txt"] = files["train/labels/a.txt"].replace(" ", " \t")
    assert read(write(tmp_path, files)) == {"train": {"a.jpg": OBJECTS}}


@pytest.mark.parametrize(("kind", "label"), [("voc", "train/b.xml"), ("yolo", "train/labels/b.txt")])
def test_empty_and_missing_label_files_are_background(tmp_path, kind, label):
    folder = "train/images" if kind == "yolo" else "train"
    files = one_image(kind) | {f"{folder}/b.jpg": None, label: "\n", f"{folder}/c.jpg": None}
    assert read(write(tmp_path, files))["train"] == {"a.jpg": OBJECTS, "b.jpg": [], "c.jpg": []}


@pytest.mark.parametrize(("text", "description"), [
    ("0 0.1 0.1 0.3 0.2 0.2 0.5\n1 0.75 0.625 0.5 0.75", YAML),  # A polygon among boxes.
    ("0.0 2e-1 .3 .2 .4\n1 0.76 0.635 0.52 0.77", YAML),  # Slightly outside.
    (TEXT.replace("\n", " 0 0 0 0.5 0.5 2\n"), YAML + "kpt_shape: [2, 3]"),
    (TEXT, YAML + "download: !!python/object/apply:os.system ['exit 1']"),
])  # fmt: skip
def test_other_yolo_rows(tmp_path, text, description):
    files = one_image("yolo") | {"train/labels/a.txt": text, "data.yaml": description}
    assert read(write(tmp_path, files))["train"] == {"a.jpg": OBJECTS}


def test_yaml_names_stay_text(tmp_path):
    files = one_image("yolo") | {"data.yaml": "train: train/images\nnames: [no, 007]"}
    assert open_dataset(str(write(tmp_path, files))).classes == ("no", "007")


@pytest.mark.parametrize(
    "header",
    [
        "<filename>b.jpg</filename><size><width>0</width><height>0</height></size>",
        "<size><width>20</width><height>40</height></size>",
    ],
)
def test_a_wrong_size_or_name_in_the_xml_is_ignored(tmp_path, header):
    files = {"train/a.jpg": None, "train/b.jpg": None, "train/a.xml": XML.replace("\n", header, 1)}
    assert read(write(tmp_path, files))["train"] == {"a.jpg": OBJECTS, "b.jpg": []}


def test_an_xml_file_with_no_image_of_its_name_finds_the_one_it_names(tmp_path):
    files = {"a.jpg": None, "0001.xml": XML.replace("\n", "<filename>a.jpg</filename>", 1).encode("utf-16")}
    assert read(write(tmp_path, files)) == {"train": {"a.jpg": OBJECTS}}


def test_voc_corners_count_from_one_and_are_clipped(tmp_path):
    write(tmp_path, {"a.jpg": None, "a.xml": voc_xml([("cat", 0, -2, 42.5, 20), ("cat", 5, 5, 5, 5)])})
    assert read(tmp_path)["train"]["a.jpg"] == [("cat", [0, 0, 40, 20]), ("cat", [4, 4, 5, 5])]


def test_coco_ids_areas_and_unused_categories(tmp_path):
    content = coco(ids=(3, 90), image_id="7")
    content["images"] *= 2
    content["categories"] += [{"id": 0, "name": "cat"}, {"id": 3, "name": "cat"}, {"id": 50, "name": "unused"}]
    content["annotations"][0] |= {"area": 33.5, "iscrowd": 1, "bbox": ["4", 2, 8.0, 8], "segmentation": {"counts": [1]}}
    dataset = open_dataset(str(write(tmp_path, {"images/a.jpg": None, "result.json": content})))
    (sample,) = (split := named_split(dataset, "result")).samples
    assert read(tmp_path) == {"result": {"a.jpg": OBJECTS}} and dataset.classes == ("cat", "unused", "dog")
    assert (sample.annotation.areas.tolist(), sample.annotation.crowd.tolist()) == ([33.5, 300], [True, False])
    assert (sample.id, split.class_ids) == (7, {"cat": 3, "unused": 50, "dog": 90})


def test_voc_2007_and_2012_together(tmp_path):
    for year in ("VOC2007", "VOC2012"):
        lists = {"trainval": "a.jpg\r\n", "test": "b", "cat_test": "b  1"}
        files = {"JPEGImages/a.jpg": None, "JPEGImages/b.jpg": None, "Annotations/a.xml": XML}
        files |= {"Annotations/b.xml": XML} if year == "VOC2007" else {}
        write(tmp_path / "VOCdevkit" / year, files | {f"ImageSets/Main/{name}.txt": one for name, one in lists.items()})
    splits = choose_splits(open_dataset(str(tmp_path)), None, None)
    assert [[one.name for one in split.samples] for split in splits] == [
        ["VOC2007/a.jpg", "VOC2012/a.jpg"],
        ["VOC2007/b.jpg"],
    ]


@pytest.mark.parametrize("validation", ["train/images", "absent/images", "unlabelled"])
def test_evaluation_never_falls_back_to_the_training_images(tmp_path, validation):
    files = {name: one for stem in "abcde" for name, one in one_image("yolo", stem).items()}
    files |= {"data.yaml": f"{YAML}val: {validation}", "unlabelled/x.jpg": None}
    train, scored = choose_splits(open_dataset(str(write(tmp_path, files))), None, None)
    assert scored.name == "held_out" and sorted(one.name[-5] for one in [*train.samples, *scored.samples]) == list(
        "abcde"
    )


def test_two_descriptions_are_ambiguous_and_a_link_back_up_is_not_followed(tmp_path):
    (write(tmp_path, one_image("yolo")) / "train/images/again").symlink_to(tmp_path)
    assert read(tmp_path) == {"train": {"a.jpg": OBJECTS}}
    with pytest.raises(InputError, match=r"Name one of .*data\.yaml, .*other\.yaml"):
        read(write(tmp_path, {"other.yaml": YAML}))
