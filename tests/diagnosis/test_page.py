"""The page of one run."""

import base64
import csv
import io
import re
import shutil

import numpy as np
import PIL.Image
import pytest

import yolojax
from support.commands import CONFIG, call, call_json, refusal
from support.pages import Page
from support.shapes import voc_xml, write_shapes
from yolojax.diagnosis.crops import DETECTION

NAMES = "=1+1 <script>alert(1)</script>", "红色的方块"


def listed(path):
    with open(path, encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained[0], tmp_path / "run")


def relabelled(shapes, tmp_path, change):
    data = shutil.copytree(shapes, tmp_path / "data")
    for path in data.glob("Annotations/*.xml"):
        path.write_text(change(path.read_text()))
    return data


def test_objects_whose_labels_were_removed_are_the_cause_and_are_listed(run, shapes, tmp_path):
    data = relabelled(shapes, tmp_path, lambda text: re.sub("<object>.*?</object>", "", text, count=1))
    result = call_json("report", run, f"--data={data}")
    assert "detections where nothing is labelled" in result["cause"] and "mend the labels" in result["advice"][0]

    labels = yolojax.inspect(shapes, boxes=True)["labels"]
    removed = {path[-6:]: own[0]["box"] for path, own in labels.items() if own}

    def on_removed(path, box):
        return yolojax.boxes.iou(np.float64([box]), np.float64([removed[path[-6:]]])).item() > 0.5

    cutoff = np.clip(yolojax.evaluate(run, data)["threshold"], 0.25, 0.5)
    images = [path for path in labels if int(path[-6:-4]) >= 35]
    found = yolojax.predict(run, images, score=0.25, iou=yolojax.default_config().eval.iou)
    hits = [(path[-6:], one["score"]) for path, own in found.items() for one in own if on_removed(path, one["box"])]
    assert len(dict(hits)) >= 10  # Of 12.
    confident = {name for name, score in hits if score > cutoff}
    boxes = [(row["image"], [row[key] for key in ("x1", "y1", "x2", "y2")]) for row in listed(result["unlabelled"])]
    assert confident and {path[-6:] for path, box in boxes if on_removed(path, box)} == confident

    page = Page((run / "report.html").read_text())
    assert page.texts.index(result["cause"]) < page.texts.index("What to try") and all(
        source.startswith("data:image/") for source in page.sources
    )
    jpeg = next(source for source in page.sources if "jpeg" in source[:20])
    crop = np.asarray(PIL.Image.open(io.BytesIO(base64.b64decode(jpeg.partition(",")[2]))), int)
    assert (np.abs(crop - DETECTION).max(-1) < 70).sum() > 200


def test_swapped_labels_are_confusions(run, shapes, tmp_path):
    data = relabelled(
        shapes, tmp_path, lambda text: text.replace("red", "-").replace("blue", "red").replace("-", "blue")
    )
    result = call_json("report", run, f"--data={data}")
    assert "taken for another class" in result["cause"]
    pairs = {(row["label"], row["detected as"]): int(row["count"]) for row in listed(result["confusions"])}
    assert pairs["red", "blue"] + pairs["blue", "red"] == 24 and "the labels of" in result["advice"][0]


def test_a_class_that_is_never_found_is_named_though_no_one_fix_would_help(run, shapes, tmp_path):
    """The blue boxes lose their labels, and a speck in the corner is called blue instead."""
    speck = voc_xml([("blue", 1, 1, 2, 2)]).split("\n")[1]
    data = relabelled(shapes, tmp_path, lambda text: re.sub("<object><name>blue.*?</object>", speck, text))
    red = next(row["AP50"] for row in yolojax.evaluate(run, data)["rows"] if row["class"] == "red")
    cause = yolojax.report(run, data=data)["cause"]
    assert red > 0.98
    assert cause.endswith(f"found: blue. Without them, AP50 would be {red:.2f}, not {red / 2:.2f}.")


def test_the_threshold_gives_its_precision_and_recall_in_predict(run, shapes):
    result, labels = yolojax.evaluate(run), yolojax.inspect(shapes, boxes=True)["labels"]
    images = [path for path in labels if int(path[-6:-4]) >= 35]
    found = yolojax.predict(run, images, score=result["threshold"], iou=yolojax.default_config().eval.iou)
    for row in result["rows"]:
        kept = sum(one["class_name"] == row["class"] for one in found.rows)
        assert kept * row["precision"] == pytest.approx(row["objects"] * row["recall"]) and kept


@pytest.mark.slow
def test_a_grid_that_cannot_reach_the_objects_is_named_and_names_stay_text(tmp_path):
    """Its one cell has one slot, whose box must hold the image's centre and cannot be over a pixel from it."""
    data = write_shapes(tmp_path / "data", NAMES)
    settings = {"grid": 1, "assigner": "midpoint", "parameterization": "window", "prior_size": 2, "train.steps": 7}
    yolojax.train(CONFIG, tmp_path / "run", data=data, overrides=settings)
    result = yolojax.report(tmp_path / "run")
    rows = listed(result["missed"])
    assert len(rows) == 24 and {(row["reachable"], row["cause"]) for row in rows} == {("False", "no slot can reach it")}
    assert [row["assigned"] for row in rows].count("True") == 12  # Of each image's two, one gets the slot.
    assert any("finer grid" in sentence for sentence in result["advice"])

    page = Page((tmp_path / "run/report.html").read_text())
    assert set(NAMES) <= set(page.texts) and "script" not in page.tags
    assert {row["class"] for row in rows} == {f"'{NAMES[0]}", NAMES[1]}


def test_it_changes_nothing_of_the_run_and_names_what_it_cannot_do(run, trained, tmp_path):
    before = {path: path.read_bytes() for path in run.glob("*.json*")}
    assert "Page: " in call("report", run)[1]
    assert before == {path: path.read_bytes() for path in run.glob("*.json*")}
    assert "for a study" in refusal("report", run, "--metric=AP50")
    assert "nowhere" in refusal("report", run, f"--data={tmp_path / 'nowhere'}")
