import json
import shutil

import cv2
import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from support.commands import CONFIG, call, call_json, refusal
from support.formats import OBJECTS, TEXT, one_image, picture, write
from yolojax.data.sources import open_dataset


def test_counts_boxes_problems_and_copies(tmp_path):
    files = one_image("voc", image=picture(9)) | {"train/b.jpg": None, "train/c.jpg": "", "test/z.jpg": picture(9)}
    result = call_json("inspect", f"--data={write(tmp_path, files)}", "--boxes")
    assert {name: (one["images"], one["boxes"]) for name, one in result["splits"].items()} == {
        "train": (2, 2),
        "test": (1, 0),
    }
    assert result["classes"] == ["cat", "dog"] and result["splits"]["train"]["per_class"] == {"cat": 1, "dog": 1}
    assert [(one["class_name"], one["box"]) for one in result["labels"][f"{tmp_path}/train/a.jpg"]] == OBJECTS
    assert result["labels"][f"{tmp_path}/train/b.jpg"] == []
    assert result["problems"] == [
        {"file": f"{tmp_path}/train/c.jpg", "line": None, "message": "cannot be read as an image"}
    ]
    assert [one["images"] for one in result["duplicates"]] == [[[f"{tmp_path}/test/z.jpg", f"{tmp_path}/train/a.jpg"]]]
    assert "train/c.jpg: cannot be read" in call("inspect", f"--data={tmp_path}")[1]


def test_a_set_with_nothing_to_train_on_is_still_listed(tmp_path):
    data = write(tmp_path / "data", one_image("yolo") | {"train/labels/a.txt": "0 8 6 8 8"})
    result = call_json("inspect", f"--data={data}", f"--out={tmp_path / 'out'}")
    assert (len(result["problems"]), result["anchors"], result["grids"]) == (1, [], [])


@pytest.mark.slow
def test_only_splits_that_should_be_apart_are_shown_to_share_photos(shared):
    shown = call("inspect", f"--data={shared / 'bccd'}")[1]
    assert "train and val" in shown and "and trainval" not in shown and "trainval and" not in shown


@pytest.mark.slow
def test_collisions_are_midpoints_that_share_a_cell_and_all_is_drawn(shared, tmp_path):
    flags = "--config.assigner=midpoint", "--config.image_size=320", "--config.resize=stretch", f"--out={tmp_path}"
    result = call_json("inspect", f"--data={shared / 'bccd'}", "--config=quick", "--config.strides=8", *flags)
    samples = open_dataset(str(shared / "bccd")).readers["train"]().samples
    for row in result["grids"]:
        cells = [(one.annotation.boxes.reshape(-1, 2, 2).mean(1) * row["grids"][0] // one.size) for one in samples]
        counts = np.concatenate([np.unique(one, axis=0, return_counts=True)[1] for one in cells])
        assert (row["colliding"], row["unassigned"]) == pytest.approx(
            (counts[counts > 1].sum(), (counts - 1).sum()), abs=2
        )
    fits = [one["mean_iou"] for one in result["anchors"]]
    assert fits == sorted(fits) and result["grids"][1]["unassigned"] > 1000
    assert len(result["pictures"]) == 5 and all(cv2.imread(path).std() > 10 for path in result["pictures"])


def test_training_refuses_bad_files_until_told_to_skip_them(shapes, tmp_path):
    data = write(shutil.copytree(shapes, tmp_path / "data"), {"JPEGImages/03.png": "", "Annotations/41.xml": "<"})
    words = "train", f"--config={CONFIG}", f"--data={data}", f"--workdir={tmp_path / 'run'}"
    said = refusal(*words)
    assert "03.png: cannot be read" in said and "41.xml:1: is not" in said and not (tmp_path / "run").exists()
    status, out, said = call(*words, "--config.data.skip_bad=true", "--json")
    assert (status, json.loads(out)["images"]) == (0, 12) and "are left out" in said


def test_saved_detections_carry_the_datas_own_ids_even_without_labels(trained, shapes, tmp_path):
    samples, ids = open_dataset(str(shapes)).readers["val"]().samples, [70, 3]
    unlabelled = {
        "images": [{"id": 1000 - index, "file_name": one.name} for index, one in enumerate(samples)],
        "categories": [{"id": 70, "name": "Blue"}, {"id": 3, "name": "red"}],
    }
    rows = [
        {
            "image_id": 1000 - index,
            "category_id": ids[label],
            "bbox": [x1, y1, x2 - x1, y2 - y1],
            "area": (x2 - x1) * (y2 - y1),
            "iscrowd": 0,
        }
        for index, one in enumerate(samples)
        for (x1, y1, x2, y2), label in zip(one.annotation.boxes.tolist(), one.annotation.labels, strict=True)
    ]
    labelled = unlabelled | {"annotations": [row | {"id": number} for number, row in enumerate(rows, start=1)]}
    data = write(tmp_path / "data", {"annotations/image_info_test-dev2017.json": unlabelled})
    shutil.copytree(shapes / "JPEGImages", data / "test2017")
    words, saved, truth = (
        ("evaluate", trained[0], f"--data={data}"),
        tmp_path / "found.json",
        write(tmp_path, {"t.json": labelled}) / "t.json",
    )

    assert "has no labels" in refusal(*words)
    assert "does not hold detections" in refusal(*words, f"--save-detections={truth}")
    assert call_json(*words, f"--save-detections={saved}")["AP"] is None
    scorer = COCOeval(COCO(truth), COCO(truth).loadRes(str(saved)), "bbox")
    scorer.evaluate(), scorer.accumulate(), scorer.summarize()
    assert scorer.stats[0] == pytest.approx(trained[1]["AP"], abs=1e-6)


def test_inspect_counts_repeated_rows(tmp_path):
    data = write(tmp_path, one_image("yolo") | {"train/labels/a.txt": TEXT * 2})
    result = call_json("inspect", f"--data={data}")
    assert (result["splits"]["train"]["boxes"], result["splits"]["train"]["repeated_boxes"]) == (2, 2)
    assert "2 repeated label row(s)" in " ".join(result["warnings"])
