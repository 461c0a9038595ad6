"""The methods before YOLO, made small, through the same commands as any other run."""

import json
import shutil
from functools import cache

import cv2
import jax
import numpy as np
import pytest

import yolojax
from support.commands import call_json, refusal, rows_without_timings, saved_steps
from yolojax.data.images import encode_jpeg
from yolojax.data.sources import open_dataset

STILL = dict.fromkeys(("augment.flip", "augment.scale", "augment.shift"), 0)
SMALL = {"backbone": "plain(widths=(8, 16))", "neck_width": 16, "image_size": 64, "prior_size": 16}
WINDOWS = {"windows.side": 16, "windows.widths": (8, 16), "windows.hidden": 16, "windows.drawn": 32, "anchors": 2}
ONE_OBJECT = {"image_size": 32, "backbone": "plain(widths=(16, 32))", "strides": 8, "prior_size": 16}
ON_STREETS = {"data.source": "streets", "data.train_split": "train[:300]", "data.eval_split": "val[:30]"}

# Each has its settings, and what it must reach on images that it has not seen.
METHODS = {
    "localization": (ONE_OBJECT | {"train.steps": 200}, {"accuracy": 0.9, "IoU": 0.7}),
    "sliding_window": (WINDOWS | {"image_size": 64, "train.steps": 200}, {"AP50": 0.8}),
    "course": (SMALL | {"grid": 5, "train.steps": 200}, {"AP50": 0.8}),
    "landmarks": (
        ON_STREETS
        | {"image_size": (128, 96), "prior_size": 16, "train.steps": 300, "backbone": "plain(widths=(16, 32, 48))"},
        {"OKS_AP50": 0.1},
    ),
}


@pytest.fixture(scope="module")
def run_of(shapes, tmp_path_factory):
    @cache
    def train(name):
        settings = {"data.source": shapes, "train.checkpoint_every": 95, "train.eval_every": 0} | METHODS[name][0]
        run, flags = tmp_path_factory.mktemp(name) / "run", [f"--config.{key}={one}" for key, one in settings.items()]
        return run, (f"--config={name}", *flags), call_json("train", f"--config={name}", *flags, f"--workdir={run}")

    return train


@pytest.mark.slow
@pytest.mark.parametrize("name", METHODS)
def test_it_learns_evaluates_and_resumes_exactly(run_of, name, tmp_path):
    run, flags, result = run_of(name)
    evaluated = call_json("evaluate", run)
    for metric, least in METHODS[name][1].items():
        assert evaluated[metric] == result[metric] > least

    stopped = shutil.copytree(run, tmp_path / "stopped")
    shutil.rmtree(stopped / f"checkpoints/{saved_steps(run)[-1]}")
    (stopped / "summary.json").unlink()
    assert call_json("train", *flags, f"--workdir={stopped}")["weights_sha256"] == result["weights_sha256"]
    assert rows_without_timings(stopped) == rows_without_timings(run)


@pytest.mark.slow
def test_localization_names_one_object_or_none(run_of, shapes):
    found = call_json("predict", run_of("localization")[0], shapes / "JPEGImages", "--score=0.001")
    assert max(map(len, found.values())) == 1


@pytest.mark.slow
def test_window_by_window_and_one_convolutional_pass_give_the_same_scores(run_of):
    run, _, result = run_of("sliding_window")
    images = np.random.default_rng(0).integers(0, 256, (2, 64, 64, 3), np.uint8)
    one_pass, one_by_one = (yolojax.load(run, overrides={"windows.convolutional": way}) for way in (True, False))
    first, second = (
        jax.jit(one.model.compute_outputs)(one.weights, one.slots, images) for one in (one_pass, one_by_one)
    )
    assert first.shape[1] > 200 and first.std() > 0.3
    np.testing.assert_allclose(first, second, atol=2e-3)
    assert one_by_one.model.flops > 3 * one_pass.model.flops
    assert call_json("evaluate", run, "--config.windows.convolutional=false")["AP"] == pytest.approx(
        result["AP"], abs=2e-3
    )


@pytest.mark.slow
def test_landmarks_are_predicted_drawn_saved_and_exported(run_of, tmp_path):
    run, samples = run_of("landmarks")[0], open_dataset("streets").with_landmarks().readers["val"]().samples[:20]
    images = [tmp_path / f"{index}.jpg" for index in range(len(samples))]
    for image, sample in zip(images, samples, strict=True):
        image.write_bytes(encode_jpeg(sample.read()))
    found = call_json("predict", run, *images, f"--out={tmp_path / 'drawn'}")

    distances = [
        np.linalg.norm(sample.annotation.landmarks[:, index, :2] - (x, y), axis=-1).min(initial=np.inf)
        for image, sample in zip(images, samples, strict=True)
        for detection in found[str(image)]
        for index, (x, y, visibility) in enumerate(detection["landmarks"].values())
        if visibility > 0.5
    ]
    assert np.median(distances) < 12  # In the image's own pixels, which are 2.5 times the network's.

    image = max(images, key=lambda one: len(found[str(one)]))
    assert list(found[str(image)][0]["landmarks"])[:2] == ["head", "left_hand"]
    points = np.array([list(one["landmarks"].values()) for one in found[str(image)]])
    visible = points[..., 2] > 0.5
    x, y = points[visible][0, :2].astype(int)
    assert np.ptp(cv2.imread(str(tmp_path / "drawn" / image.name))[y - 3 : y + 4, x - 3 : x + 4]) > 180

    call_json("evaluate", run, f"--save-detections={tmp_path / 'found.json'}")
    assert len(json.loads((tmp_path / "found.json").read_text())[0]["keypoints"]) == 3 * 7

    assert call_json("export", run, f"--out={tmp_path / 'model'}")["outputs"][-1] == "landmarks"
    exported = jax.export.deserialize(bytearray((tmp_path / "model").read_bytes()))
    placed = yolojax.load(run).canvas.place(cv2.imread(str(image))[..., ::-1])
    np.testing.assert_allclose(
        exported.call(placed[None])[-1][0, : len(points)] * np.array([2.5, 2.5, 1]), points, atol=0.05
    )


@pytest.mark.slow
@pytest.mark.parametrize(("name", "settings"), [
    ("landmarks", {"image_size": 96, "backbone": "plain(widths=(16, 32, 64))", "prior_size": 24}),
    ("localization", ONE_OBJECT | {"train.batch_size": 28}),
])  # fmt: skip
def test_it_overfits_the_landmarks_of_real_people(shared, tmp_path, name, settings):
    splits = dict.fromkeys(("data.train_split", "data.eval_split"), "val2017[:8]")
    common = STILL | splits | {"data.source": shared / "coco-tiny", "landmarks": True, "train.steps": 200}
    assert yolojax.train(name, tmp_path, overrides=common | settings)["OKS_AP"] > 0.8


@pytest.mark.slow
def test_landmarks_can_be_an_axis_and_boxes_are_scored_without_them(run_of, shared, tmp_path):
    for config in ("brief", "localization"):
        flags = f"--config={config}", "--config.data.train_split=val[:9]", "--config.data.eval_split=val[-9:]"
        assert (
            len(call_json("sweep", *flags, "--vary=landmarks=false,true", f"--workdir={tmp_path}", "--dry-run")["arms"])
            == 2
        )
    result = call_json("evaluate", run_of("landmarks")[0], f"--data={shared / 'coco-tiny'}", "--split=val2017[:8]")
    assert "AP" in result and "OKS_AP" not in result


@pytest.mark.slow
@pytest.mark.parametrize(("name", "nms"), [("sliding_window", "felzenszwalb"), ("landmarks", "soft")])
def test_onnx_gives_the_same_detections(run_of, tmp_path, name, nms):
    import onnxruntime

    run, detector = run_of(name)[0], yolojax.load(run_of(name)[0], overrides={"nms": nms})
    call_json("export", run, f"--out={tmp_path / 'm.onnx'}", f"--config.nms={nms}", "--score=0.1")
    images = detector.canvas.place(open_dataset(detector.config.data.source).readers["val"]().samples[0].read())[None]
    expected = jax.tree.leaves(detector.detect_batch(images, 0.1, 0.45, 300))
    assert expected[3].any()
    for result, field in zip(
        onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"images": images}), expected, strict=True
    ):
        np.testing.assert_allclose(result, field, atol=0.01)


def test_predict_takes_another_nms_but_no_training_key(trained, shapes):
    words = "predict", trained[0], shapes / "JPEGImages/01.png", "--score=0.05"
    counts = [len(*call_json(*words, f"--config.nms={way}").values()) for way in ("best", "greedy", "soft", "none")]
    assert counts == sorted(counts) and counts[0] == 1 < counts[1] < counts[-1]
    assert "grid was fixed by training" in refusal(*words, "--config.grid=3")
    assert "Use --iou" in refusal(*words, "--config.eval.iou=0.3")
