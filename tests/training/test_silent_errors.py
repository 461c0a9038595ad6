"""Cases in which a run could give a wrong figure and exit with 0."""

import shutil

import av
import cv2
import jax
import numpy as np
import onnxruntime
import PIL.Image
import pytest

import yolojax
from support.commands import CONFIG, call, call_json, refusal
from support.formats import picture, write
from support.shapes import voc_xml, write_voc
from support.steps import make_step_inputs
from yolojax.config.loading import load_requested_config
from yolojax.data.sources import open_dataset
from yolojax.training import step
from yolojax.training.plan import plan_run


def plan(data, tuning=False, config=CONFIG, **overrides):
    return plan_run(load_requested_config(config, overrides), open_dataset(str(data)), tuning=tuning)


def exported(run, path, images):
    description = call_json("export", run, f"--out={path}")
    return description, jax.export.deserialize(bytearray(path.read_bytes())).call(images)


@pytest.mark.slow
def test_400_cells_in_an_image_are_all_scored_predicted_and_exported(tmp_path):
    rng, images = np.random.default_rng(0), {}
    for index in range(10):
        pixels, corners = np.zeros((160, 160, 3), np.uint8), 8 * np.indices((20, 20)).reshape(2, -1).T
        corners += rng.integers(0, 3, corners.shape)
        for x, y in corners:
            pixels[y : y + 6, x : x + 6] = rng.integers(100, 255)
        images[str(index)] = pixels, [("cell", x + 1, y + 1, x + 6, y + 6) for x, y in corners]
    data, run = write_voc(tmp_path / "cells", images), tmp_path / "run"
    settings = {"data.source": data, "image_size": 160, "prior_size": 6, "augment.scale": 0, "augment.shift": 0}
    result = yolojax.train(CONFIG, run, overrides=settings | {"train.batch_size": 2, "train.eval_every": 0})
    assert result["AP50"] > 0.95 and "up to 1200 detections" in result["warnings"][0]
    assert result["limits"] == {"per_image": 1200, "per_class": 1200, "with_landmarks": 20, "images_at_limit": 0}
    assert call_json("evaluate", run)["AP"] == result["AP"]
    assert "2 image(s) reached the limit of 300" in call("evaluate", run, "--config.eval.max_detections=300")[2]

    (found,) = call_json("predict", run, data / "JPEGImages/0.png").values()
    assert len(found) == pytest.approx(400, abs=10)
    assert exported(run, tmp_path / "cells.stablehlo", images["0"][0][None])[1][3].sum() == len(found)
    assert (
        "reached the limit of 300"
        in call("predict", run, data / "JPEGImages/0.png", "--max-detections=300", "--json")[2]
    )


@pytest.mark.slow
def test_prediction_makes_more_room_than_its_data_needed(trained):
    detector = yolojax.load(trained[0])
    image = np.zeros((64, 64, 3), np.uint8)
    cramped = type(detector)(**vars(detector) | {"room": 5})
    assert len(cramped(image, score=0, iou=1).boxes) == len(detector(image, score=0, iou=1).boxes) == 128


@pytest.mark.slow
def test_narrow_16_bit_images_train_predict_and_export_as_their_8_bit_twins(shapes, tmp_path):
    data, twins, run = (
        shutil.copytree(shapes, tmp_path / "data"),
        shutil.copytree(shapes, tmp_path / "8"),
        tmp_path / "run",
    )
    for path in data.glob("JPEGImages/*"):
        pixels = cv2.imread(path).astype(np.uint16)
        cv2.imwrite(path, 7000 + pixels)
        cv2.imwrite(twins / path.relative_to(data), ((pixels - 40) * 256 // 181).astype(np.uint8))
    result = call_json("train", f"--config={CONFIG}", f"--data={data}", f"--workdir={run}")
    expected = yolojax.train(CONFIG, tmp_path / "twin", data=twins)
    assert result["weights_sha256"] == expected["weights_sha256"]
    assert call_json("evaluate", run)["AP"] == result["AP"] == expected["AP"]
    detector = yolojax.load(run)
    assert list(detector.config.pixel_range) == yolojax.inspect(data)["pixel_range"] == [7040, 7220]

    # Stretched over its own range, this image would be black and white.
    image = np.full((64, 64, 3), 7115, np.uint16)
    image[20:40, 30:50] = (7220, 7040, 7040)
    twin = ((image - 7040) * 256.0 // 181).astype(np.uint8)
    cv2.imwrite(tmp_path / "a.tiff", image[..., ::-1])
    (found,) = call_json("predict", run, tmp_path / "a.tiff", f"--out={tmp_path / 'out'}").values()
    assert found[0]["box"] == detector(twin).boxes[0].tolist() == pytest.approx([30, 20, 50, 40], abs=4)
    description, (boxes, *_) = exported(run, tmp_path / "a.stablehlo", image[None])
    assert description["input"]["dtype"] == "uint16" and boxes[0, 0] == pytest.approx(found[0]["box"], abs=0.5)
    assert description["preprocessing"]["fill"] == [7120] * 3
    call_json("export", run, f"--out={tmp_path / 'a.onnx'}")
    boxes, *_ = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, {"images": image[None]})
    assert boxes[0, 0] == pytest.approx(found[0]["box"], abs=0.5)


def test_what_the_runs_before_it_trained_on_counts_too(trained, shapes, tmp_path):
    data = shutil.copytree(shapes, tmp_path / "data")
    for path in list(data.glob("JPEGImages/*")):
        cv2.imwrite(path.with_suffix(".jpg"), cv2.imread(path))
        path.unlink()
    swapped = {"data.source": data, "data.train_split": "val", "data.eval_split": "train[1:10]", "train.steps": 2}
    first = yolojax.train(CONFIG, tmp_path / "a", overrides=swapped | {"backbone": f"run:{trained[0]}"})
    assert first["trained_on"] == 9 and "9 of the 9 evaluation images were trained on" in first["warnings"][0]
    yolojax.train(CONFIG, tmp_path / "b", overrides=swapped | {"backbone": f"run:{tmp_path / 'a'}"})
    assert call_json("evaluate", tmp_path / "b")["trained_on"] == 9


def test_a_tuning_split_of_copies_is_refused(shapes, tmp_path):
    data = shutil.copytree(shapes, tmp_path / "data")
    for folder, suffix in (("JPEGImages", "png"), ("Annotations", "xml")):
        shutil.copy(data / folder / f"41.{suffix}", data / folder / f"copy.{suffix}")
    (data / "ImageSets/Main/tune.txt").write_text("copy")
    with pytest.raises(yolojax.InputError, match=r"copy\.png is of 41\.png"):
        plan(data, tuning=True, **{"data.tune_split": "tune"})


@pytest.mark.slow
def test_untrained_classes_and_specks_are_flagged(tmp_path):
    labels = {
        "train/a.xml": voc_xml([("cat", 1, 1, 3, 3), ("cat", 1, 1, 99, 99)]),
        "val/a.xml": voc_xml([("dog", 1, 1, 99, 99)]),
    }
    write(tmp_path, labels | {f"{name}/a.jpg": picture(len(name), size=(640, 640)) for name in ("train", "val")})
    flags = f"--config={CONFIG}", f"--data={tmp_path}", "--config.train.steps=2"
    for words in (("inspect", *flags), ("train", *flags, f"--workdir={tmp_path / 'run'}")):
        said = "".join(call(*words)[1:])
        assert "never trained on" in said and "'dog'" in said and "1 of the 2 objects of 'train' shrink" in said
        assert "One is in train/a.jpg" in said


def test_random_weights_are_never_frozen(trained, shapes):
    with pytest.raises(yolojax.InputError, match=r"keep backbone at random weights.*train\.frozen=none"):
        plan(shapes, config="finetune", backbone="csp")
    with pytest.raises(yolojax.InputError, match="keep neck at random weights"):
        plan(shapes, backbone=f"run:{trained[0]}", neck_width=8, **{"train.frozen": "backbone,neck"})


@pytest.mark.parametrize("method", ["muon", "adamw"])
def test_weight_decay_shrinks_every_kernel_and_nothing_else(shapes, method):
    optimizer = plan(shapes, **{"train.optimizer": method}).step_spec.optimizer
    ones = {"conv.kernel": np.ones((3, 3, 2, 2), "f4"), "dense.kernel": np.ones((2, 2), "f4"), "bias": np.ones(2, "f4")}
    zeros = jax.tree.map(np.zeros_like, ones)
    updates, _ = jax.jit(optimizer.compute_updates)(ones, zeros, optimizer.initialize_state(ones), 0)
    decay = float(optimizer.compute_rate(0)) * 0.05
    assert {name: -one.mean() for name, one in updates.items()} == pytest.approx(
        {"conv.kernel": decay, "dense.kernel": decay, "bias": 0}, rel=1e-4
    )


def test_sgd_gets_a_weight_decay_that_suits_it(shapes):
    decays = [
        plan(shapes, **{"train.optimizer": one}).identity.settings["train.weight_decay"] for one in ("muon", "sgd")
    ]
    assert decays == [0.05, 0.0005]


@pytest.mark.slow
def test_each_seed_draws_its_own_windows(shapes):
    settings = {"windows.widths": (4, 4, 4), "windows.hidden": 4, "windows.drawn": 16, "train.batch_size": 2}
    plans = [plan(shapes, config="sliding_window", seed=seed, **settings) for seed in (0, 1, 1)]
    inputs = make_step_inputs(plans[0], plans[0].initialize_weights())
    totals = [float(jax.jit(step.compute_loss)(seeded.step_spec, *inputs)[0].total) for seeded in plans]
    assert totals[0] != totals[1] == totals[2]


def test_layers_that_feed_no_head_cost_nothing(shapes):
    def model(strides):
        return plan(
            shapes, backbone="plain(widths=(8, 8, 16))", neck="pan", head_depth=0, strides=strides
        ).step_spec.model

    fine, both = model(8), model((8, 16))
    unread = [one for name, one in fine.network.shapes.params.items() if ".halve." in name or ".up." in name]
    assert both.parameters == sum(one.size for one in both.network.shapes.params.values())
    assert both.parameters - fine.parameters == sum(one.size for one in unread) + 17 * 6 and unread
    assert both.flops - fine.flops == 2 * 16 * (sum(one.size for one in unread if one.ndim == 4) + 16 * 6)


def test_predict_passes_over_no_image_without_a_word(trained, tmp_path):
    names = {"a.avif": picture(kind="AVIF"), "b.gif": picture(kind="GIF"), "é" * 125 + ".png": picture(kind="PNG")}
    folder = write(tmp_path / "in", names | {"c.HEIC": b"\0\0\0\x18ftypheic"})
    frames = [PIL.Image.new("RGB", (41, 21), (shade, 0, 0)) for shade in (0, 200)]
    frames[0].save(folder / "moving.gif", save_all=True, append_images=frames[1:], duration=100)
    status, printed, said = call("predict", trained[0], folder, f"--out={tmp_path / 'out'}")
    assert status == 0 and all(name in printed for name in [*names, "moving.gif#1"]) and "c.HEIC: is left out" in said
    assert len(list((tmp_path / "out").glob("*.jpg"))) == 3
    assert "HEIC photo. Convert it" in refusal("predict", trained[0], folder / "c.HEIC")
    with av.open(tmp_path / "out/moving.gif.mp4") as video:  # What every browser plays.
        assert (video.streams.video[0].cctx.name, video.streams.video[0].cctx.pix_fmt) == ("h264", "yuv420p")


def test_a_second_data_set_and_an_unknown_export_format_are_refused(trained, tmp_path):
    for second in ("--data=b", "--config.data.source=b"):
        assert "given twice, as a and as b" in refusal("train", "--data=a", second)
    assert ".onnx or .stablehlo" in refusal("export", trained[0], f"--out={tmp_path / 'model.tflite'}")
    assert not list(tmp_path.iterdir())


def test_an_export_with_no_room_is_refused_before_the_run_is_opened(tmp_path):
    with pytest.raises(yolojax.InputError, match=r"eval\.max_detections is 0"):
        yolojax.export(tmp_path / "absent", tmp_path / "model.stablehlo", max_detections=0)
