"""Starting from a run's weights or its config."""

import json
import shutil

import numpy as np
import pytest

import yolojax
from support.commands import CONFIG, call_json, refusal
from support.shapes import write_shapes
from yolojax.config.loading import load_requested_config
from yolojax.data.sources import open_dataset
from yolojax.training.plan import plan_run


def load_initial_params(source, data, **settings):
    config = load_requested_config(source, {"init": source, **settings})
    return plan_run(config, open_dataset(str(data))).initialize_weights().params


def test_init_reproduces_source_score_and_records_its_weights(trained, tmp_path):
    source = shutil.copytree(trained[0], tmp_path / "source")
    flags = (
        f"--config={source}",
        "--config.train.steps=1",
        "--config.train.learning_rate=1e-6",
        f"--workdir={tmp_path / 'run'}",
    )
    result = call_json("train", *flags, f"--config.init={source}")
    assert result["AP"] == pytest.approx(trained[1]["AP"], abs=0.03)
    assert "init: was" in refusal("train", *flags)
    moved = source.rename(tmp_path / "moved")
    assert call_json("train", flags[-1])["weights_sha256"] == result["weights_sha256"]  # It needs its source no more.
    assert call_json("train", flags[-1], f"--config.init={moved}")["weights_sha256"] == result["weights_sha256"]


def test_init_matches_class_outputs_by_name_and_resets_new_class(trained, tmp_path):
    """The source has (blue, red), after four box outputs. The data has (Red, zebra)."""
    source = yolojax.load(trained[0]).weights.params
    target = load_initial_params(trained[0], write_shapes(tmp_path / "data", names=("Red", "zebra")))
    for name in ("heads.0.output.kernel", "heads.0.output.bias"):
        assert np.array_equal(target[name][..., :5], np.asarray(source[name])[..., [0, 1, 2, 3, 5]])
    assert not np.any(target["heads.0.output.kernel"][:, 5]) and target["heads.0.output.bias"][5] == pytest.approx(
        -np.log(99)
    )
    assert all(np.array_equal(target[name], source[name]) for name in target if ".output." not in name)


def test_init_skips_outputs_with_same_shape_and_other_meaning(trained, shapes):
    source = yolojax.load(trained[0]).weights.params["heads.0.output.kernel"]
    target = load_initial_params(trained[0], shapes, parameterization="cell", strides=(4, 8))
    assert not np.any(target["heads.0.output.kernel"]) and not np.any(target["heads.1.output.kernel"][:, :4])
    assert np.array_equal(target["heads.1.output.kernel"][:, 4:], source[:, 4:])
    with pytest.raises(yolojax.InputError, match="would keep heads at random weights"):
        load_initial_params(trained[0], shapes, parameterization="cell", **{"train.frozen": "heads"})
    with pytest.raises(yolojax.InputError, match=r"no weights of .* fit"):
        load_initial_params(trained[0], shapes, backbone="plain(widths=(4, 12))", neck_width=12)


def test_config_from_run_leaves_automatic_keys_unspecified(trained):
    stored = json.loads((trained[0] / "config.json").read_text())["config"]
    assert (stored["data"]["eval_split"], stored["train"]["weight_decay"]) == ("val", 0.05)
    config = yolojax.load_config(trained[0])
    assert (config.data.eval_split, config.train.weight_decay, config.train.precision) == (None, None, "auto")
    assert config.train.steps == yolojax.load_config(CONFIG).train.steps


def test_damaged_record_error_names_the_field(trained, tmp_path):
    record = json.loads((trained[0] / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(record | {"classes": "red"}))
    stderr = refusal("train", f"--workdir={tmp_path}")
    assert "config.json: is damaged" in stderr and "classes" in stderr


def test_train_with_run_as_config_leaves_that_run_unchanged(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = (shutil.copytree(trained[0], tmp_path / "runs/first") / "config.json").read_text()
    assert call_json("train", "--config=runs/first", "--config.eval.iou=0.5")["workdir"] != "runs/first"
    assert (tmp_path / "runs/first/config.json").read_text() == before


def test_resumed_study_keeps_named_groups_and_accepts_moved_data(shapes, tmp_path):
    data, study = shutil.copytree(shapes, tmp_path / "data"), tmp_path / "study"
    groups = {"strict": {"eval.iou": 0.3}, "loose": {"eval.iou": 0.9, "eval.score": 0.01}}
    first = yolojax.sweep(yolojax.Experiment({"post": groups}, CONFIG, {"data.source": data}, seeds=1), study)
    assert "eval.iou is varied" in refusal("sweep", f"--workdir={study}", "--config.eval.iou=0.5")
    again = call_json("sweep", f"--workdir={study}", f"--data={data.rename(tmp_path / 'moved')}")
    assert [arm["values"] for arm in again["arms"]] == [arm["values"] for arm in first["arms"]]
    assert [call_json("evaluate", study / "post=loose/seed-0")["AP"]] == first["arms"][1]["values"]


def test_record_cannot_set_trust_code_or_change_argument_type(trained, shapes, tmp_path):
    record = json.loads((trained[0] / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(record | {"left_open": {"trust_code": True}}))
    assert "is damaged" in refusal("train", f"--config={tmp_path}", f"--workdir={tmp_path / 'new'}")
    plan = plan_run(load_requested_config(CONFIG, {"class_loss": "focal(5)"}), open_dataset(str(shapes)))
    assert "gamma=5.0" in plan.identity.settings["class_loss"] and repr(plan.step_spec.loss.class_loss.gamma) == "5.0"
