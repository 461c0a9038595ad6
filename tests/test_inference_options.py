"""`--image-size` and `--classes`."""

import cv2
import numpy as np
import pytest

import yolojax
from support.commands import CONFIG, call_json, refusal


def test_larger_input_gives_the_same_boxes_for_an_image_padded_to_it(trained, shapes):
    image = cv2.resize(cv2.imread(str(shapes / "JPEGImages/01.png"))[..., ::-1], (64, 64))
    padded = np.pad(image, [(0, 32), (0, 64), (0, 0)], "edge")
    expected, actual = (
        yolojax.predict(trained[0], pixels, image_size=size)["image-0"]
        for pixels, size in [(image, None), (padded, (128, 96))]
    )
    assert len(expected.boxes) > 0
    assert np.abs(actual.boxes[:, None] - expected.boxes).max(-1).min(0).max() < 4


def test_evaluate_scores_another_size_and_refuses_an_impossible_one(trained):
    assert 0.1 < call_json("evaluate", trained[0], "--image-size=96")["AP"] != trained[1]["AP"]
    assert "multiples of 8" in refusal("evaluate", trained[0], "--image-size=90,64")
    assert "must be a side" in refusal("evaluate", trained[0], "--image-size=auto")


@pytest.mark.slow
def test_fixed_grid_refuses_another_size(shapes, tmp_path):
    yolojax.train(CONFIG, tmp_path, data=shapes, overrides={"grid": 4, "train.steps": 1})
    assert "takes only 64,64" in refusal("evaluate", tmp_path, "--image-size=96")


def test_classes_are_selected_before_the_limit_on_detections(trained, shapes):
    command = "predict", trained[0], shapes / "JPEGImages/01.png", "--score=0.005"
    [everything] = call_json(*command).values()
    name = next(box["class_name"] for box in everything if box["class_name"] != everything[0]["class_name"])
    expected = [box for box in everything if box["class_name"] == name]
    assert list(call_json(*command, f"--classes={name}").values()) == [expected]
    assert list(call_json(*command, f"--classes={name}", "--max-detections=1").values()) == [expected[:1]]
    assert "Unknown class 'unicorn'" in refusal(*command, f"--classes={name}, unicorn")
