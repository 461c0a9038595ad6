import json
import re
from functools import reduce
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest

import yolojax
from support.commands import CONFIG, call, call_json, refusal
from yolojax.cli.main import main
from yolojax.config import python_files
from yolojax.config.keys import COMPONENT_KEYS, KEYS, RequestedConfig, validate_setting
from yolojax.config.loading import load_requested_config
from yolojax.config.schema import flatten_config
from yolojax.data.sources import open_dataset
from yolojax.errors import InputError
from yolojax.store.run_directory import RunDirectory
from yolojax.training.plan import plan_run


def make_plan(shapes, **overrides):
    return plan_run(load_requested_config(CONFIG, overrides), open_dataset(str(shapes)))


@pytest.mark.parametrize(("key", "text", "expected"), [
    ("strides", "8,16", (8, 16)), ("strides", "[8, 16]", (8, 16)), ("strides", "8", (8,)),
    ("image_size", "320,256", (320, 256)), ("grid", "7", (7, 7)), ("grid", "None", None),
    ("anchors", "none", None), ("anchors", "5", 5), ("anchors", "((10,20),(30,40))", ((10, 20), (30, 40))),
    ("objectness", "true", True), ("train.steps", "1e3", 1000), ("data.eval_split", "2007", "2007"),
])  # fmt: skip
def test_setting_from_text_equals_setting_from_json(key, text, expected):
    config = load_requested_config("quick", {key: text})
    assert config[key] == expected
    assert RequestedConfig.from_settings(json.loads(json.dumps(config.to_settings()))) == config


@pytest.mark.parametrize(("key", "value", "expected"), [
    ("seed", np.int64(3), 3), ("image_size", np.array([64, 32]), (64, 32)), ("image_size", [96], (96, 96)),
    ("data.source", Path("a/b"), "a/b"), ("nms", "none", "none"), ("loss.extra", "none", None),
    ("tile", "auto", "auto"),
    ("train.frozen", "backbone, neck", ("backbone", "neck")), ("train.frozen", ["neck"], ("neck",)),
    ("loss.box_gain", 2, 2.0), ("data.group", "(a),(b)", "(a),(b)"), ("pixel_range", "7000,9000", (7000, 9000)),
    ("anchors", [[[1, 2]], [[3, 4]]], (((1.0, 2.0),), ((3.0, 4.0),))),
])  # fmt: skip
def test_validate_setting_returns_the_canonical_value(key, value, expected):
    assert repr(validate_setting(key, value)) == repr(expected)


@pytest.mark.parametrize(("key", "value"), [
    ("seed", True), ("seed", 1.5), ("seed", "1,2"), ("loss.box_gain", "inf"), ("objectness", 2),
    ("image_size", "1,2,3"),
    ("image_size", None), ("pixel_range", 7000), ("pixel_range", (9, 7)), ("strides", (16, 8)), ("strides", ()),
    ("strides", "(16,8"),
    ("data.group", "("), ("data.source", ""), ("resize", "fit"), ("train.frozen", "a,"), ("anchors", 300),
])  # fmt: skip
def test_validate_setting_rejects_an_invalid_value(key, value):
    with pytest.raises(InputError, match=f"^{key} is .*, but must be "):
        validate_setting(key, value)


def test_resolved_config_is_immutable_and_has_no_auto(shapes):
    config = make_plan(shapes, image_size="auto").config
    assert [key for key, value in config.to_settings().items() if value == "auto"] == ["data.group"]
    with pytest.raises(InputError, match="image_size is 'auto'"):
        config.override({"image_size": "auto"})
    with pytest.raises(AttributeError):
        config.train.steps = 1


def test_epochs_override_replaces_steps(shapes):
    assert make_plan(shapes, **{"train.epochs": 2}).steps == 18  # 70 images, 4 at a time.


@pytest.mark.parametrize(("flags", "message"), [
    (["--config.train.stpes=5"], "Did you mean 'train.steps'?"),
    (["--config.learning_rate=0.1"], "train.learning_rate"),
    (["--config.train.steps=0"], "train.steps is '0', but must be a whole number"),
    (["--config.train.steps=5", "--config.train.epochs=5"], "one of train.steps and train.epochs"),
    (["--config.train.learning_rate=nan"], "must be a number above 0"),
    (["--config.train.accumulate=3"], "does not divide the batch of 4"),
    (["--config=quik"], "Did you mean 'quick'?"),
    (["--config=absent.py"], "absent.py: cannot be read"),
    (["--data=absent"], "absent: no such folder"),
    (["--config.data.eval_split=test"], "Unknown split 'test'. Choose from: train, val."),
    (["--config.parameterization=ltbr"], "Did you mean 'ltrb'?"),
    (["--config.parameterization=dfl(bin=4)"], "It takes bins"),
    (["--config.parameterization=dfl(bins=1)"], "bins must be at least 2"),
    (["--config.parameterization=dfl(__import__('os'))"], "with numbers, strings, booleans and tuples"),
    (["--config.assigner=task_aligned(beta='x')"], "task_aligned(beta='x')"),
    (["--config.strides=8,24"], "strides asks for 24"),
    (["--config.image_size=60"], "multiples of 8"),
    (["--config.grid=65"], "more cells than"),
    (["--config.anchors=1", "--config.strides=4,8"], "1 cannot be dealt to 2 strides"),
    (["--config.anchors=200"], "200 cannot be fitted"),
    (["--config.anchors=((1,2,3),)"], "widths and heights"),
    (["--config.anchors=picked:10"], "picked:1 to picked:9"),
    (["--config.windows.side=24", "--config.strides=3"], "powers of 2"),
    (["--config.windows.side=8"], "the window is too small"),
    (["--config.windows.side=24", "--config.strides=4", "--config.assigner=midpoint"], "goes by cells"),
    (["--wandb=project"], "ENTITY/PROJECT"),
    (["--steps=5"], "--steps=5"),
])  # fmt: skip
def test_train_with_invalid_input_prints_one_line_and_writes_nothing(shapes, tmp_path, flags, message):
    data = [] if flags[0].startswith("--data") else [f"--data={shapes}"]
    stderr = refusal("train", f"--config={CONFIG}", *data, f"--workdir={tmp_path / 'run'}", *flags)
    assert message in stderr and stderr.count("\n") == 1
    assert not (tmp_path / "run").exists()


def test_error_in_user_file_is_reported_with_its_line(tmp_path):
    (tmp_path / "mine.py").write_text("import yolojax\ndef get_config():\n    yolojax.default_config().gird = 7\n")
    assert "mine.py, line 3" in refusal("train", f"--config={tmp_path / 'mine.py'}")


def test_train_rejects_workdir_with_unrelated_files(shapes, tmp_path):
    (tmp_path / "checkpoints" / "100").mkdir(parents=True)
    assert "holds checkpoints" in refusal("train", f"--config={CONFIG}", f"--data={shapes}", f"--workdir={tmp_path}")


def test_levels_follow_grid_strides_and_anchors(shapes):
    assert make_plan(shapes, grid=7, strides=(4, 8)).levels == [((7, 7), ((16, 16),))]
    assert make_plan(shapes, strides=(4, 8)).levels == [((16, 16), ((16, 16),)), ((8, 8), ((32, 32),))]
    fine, coarse = make_plan(shapes, strides=(4, 8), anchors=3).levels
    assert (len(fine.anchors), len(coarse.anchors)) == (2, 1)
    assert all(12 <= side <= 25 for anchor in fine.anchors for side in anchor)  # 24 to 45 px, at half size.


def test_config_list_and_version_commands_print_available_names(trained, capsys):
    shown = call_json("config", "yolov8", "--config.train.batch_size=3")
    assert (shown["parameterization"], shown["train"]["batch_size"]) == ("dfl", 3) and flatten_config(
        shown
    ).keys() == KEYS.keys()
    assert call_json("config", trained[0])["data"]["eval_split"] == "val"
    assert re.search(r"augment.flip +none +The chance of a left-right flip", call("config")[1])
    named = call_json("list")
    assert "YOLOv8n" in named["configs"]["yolov8"] and "grid" in named["experiments"]
    assert named["components"].keys() == set(COMPONENT_KEYS) and "dfl(bins=16)" in call("list")[1]
    for component in named["components"].values():
        assert isinstance(reduce(getattr, component["base"].split(".")[1:], yolojax), type)
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out == f"yolojax {metadata.version('yolojax')}\n"


def test_resolve_path_keeps_bucket_url():
    assert str(RunDirectory("gs://bucket/run").checkpoints) == "gs://bucket/run/checkpoints"
    assert "must be a gs:// bucket" in refusal("compare", "ftp://host/study")


@pytest.mark.parametrize(("body", "message"), [
    ("return {8: images[:, ::4, ::4]}", "its map of stride 8 has 16×16 cells"),
    ("return {8: self.drop(images[:, ::8, ::8])}", "whole numbers as state"),
])  # fmt: skip
def test_plan_rejects_invalid_user_backbone(shapes, tmp_path, body, message):
    (tmp_path / "net.py").write_text(f"""
import jax.numpy as jnp
from flax import nnx
from yolojax.networks.backbones import Backbone
class Net(Backbone):
    def __init__(self, *, dtype, rngs):
        self.drop = nnx.Dropout(0.1, rngs=rngs)
        self.calls = nnx.BatchStat(jnp.zeros((), int))
    def __call__(self, images):
        {body}
""")
    with pytest.raises(yolojax.InputError, match=message):
        make_plan(shapes, backbone=f"{tmp_path}/net.py:Net")


@pytest.mark.parametrize(("schedule", "expected"), [
    ("linear", [0.1, 1, 0.7, 0.5, 0.2]), ("cosine", [0.1, 1, 0.753, 0.447, 0.2]), ("steps", [0.1, 1, 1, 0.1, 0.01]),
])  # fmt: skip
def test_schedule_gives_expected_learning_rates(shapes, schedule, expected):
    settings = {"steps": 809, "warmup": 10 / 809, "learning_rate": 1, "final_rate": 0.2, "milestones": (0.5, 0.9)}
    rate = make_plan(
        shapes, **{f"train.{key}": value for key, value in (settings | {"schedule": schedule}).items()}
    ).step_spec.optimizer.compute_rate
    assert [rate(step) for step in (0, 9, 309, 509, 808)] == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize(("requested", "expected"), [(None, 0), (0.3, 0.3)])
def test_plan_flips_only_when_requested(shapes, requested, expected):
    planned = make_plan(shapes, **{"augment.flip": requested})
    assert planned.augmentation.flip == expected
    assert planned.identity.settings["augment.flip"] == expected


@pytest.mark.parametrize("name", python_files.list_shipped_files(python_files.CONFIGS))
def test_shipped_config_flips_only_if_it_is_a_published_recipe(name):
    is_published = name.startswith("yolo") or name == "nms_free"
    assert yolojax.load_config(name).augment.flip == (0.5 if is_published else None)


def test_flip_auto_is_rejected():
    with pytest.raises(InputError, match=r"augment\.flip is 'auto', but must be a number from 0 to 1"):
        yolojax.load_config("quick", {"augment.flip": "auto"})
