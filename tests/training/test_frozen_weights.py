"""Frozen weights are stored once for a run or a study, and are no part of a checkpoint."""

import json
import shutil

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest

import yolojax
from support.commands import CONFIG, call_json, refusal
from yolojax.store.run_directory import RunDirectory


@pytest.fixture(scope="module")
def swept(trained, shapes, tmp_path_factory):
    """Two seeds of two arms on the frozen backbone of a copy of `trained`."""
    directory = tmp_path_factory.mktemp("frozen")
    source = shutil.copytree(trained[0], directory / "source")
    overrides = {"backbone": f"run:{source}", "train.frozen": "backbone", "train.steps": 60, "data.source": shapes}
    yolojax.sweep(yolojax.Experiment({"eval.iou": (0.5, 0.6)}, CONFIG, overrides, seeds=2), directory / "study")
    return directory / "study"


@pytest.fixture
def copied_run(swept, tmp_path):
    return shutil.copytree(swept / "eval.iou=0.5/seed-0", tmp_path / "run")


def test_study_stores_frozen_weights_once_and_checkpoints_lack_them(swept, trained):
    assert [path.parent for path in swept.rglob("*.safetensors")] == [swept / "frozen-weights"]
    source = yolojax.load(trained[0]).weights.by_name
    for run in swept.glob("*/seed-*"):
        for item in ("average", "training"):
            names = ocp.StandardCheckpointer().restore(run / "checkpoints/60" / item).keys()
            assert any("heads." in name for name in names)
            assert not any("backbone." in name for name in names)
        for name, array in yolojax.load(run).weights.by_name.items():
            assert np.array_equal(array, source[name]) == name.startswith("backbone."), name


def test_run_copied_out_of_its_study_names_the_file_that_it_needs(swept, copied_run):
    (stored,) = swept.rglob("*.safetensors")
    assert f"Copy frozen-weights/{stored.name} from the study" in refusal("evaluate", copied_run)
    (copied_run / "frozen-weights").mkdir()
    shutil.copy(stored, copied_run / "frozen-weights")
    assert call_json("evaluate", copied_run)["AP"] == RunDirectory(copied_run).read_summary()["metrics"]["AP"]


def test_resume_restores_damaged_frozen_weights_from_their_source(swept, copied_run):
    expected = RunDirectory(copied_run).read_summary()["weights_sha256"]
    damaged = (
        shutil.copytree(swept / "frozen-weights", copied_run / "frozen-weights")
        / next(swept.rglob("*.safetensors")).name
    )
    damaged.write_bytes(damaged.read_bytes()[:-4] + b"1234")
    assert "frozen weights are damaged" in refusal("evaluate", copied_run)
    shutil.rmtree(copied_run / "checkpoints/60")
    assert call_json("train", f"--workdir={copied_run}")["weights_sha256"] == expected
    assert sorted(path.name for path in (copied_run / "checkpoints").iterdir()) == ["50", "60"]


def test_model_files_are_enough_to_load_the_detector(swept, tmp_path):
    run = RunDirectory(swept / "eval.iou=0.6/seed-1")
    for name, path in run.list_model_files(60).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, tmp_path / name)
    jax.tree.map(np.testing.assert_array_equal, yolojax.load(tmp_path).weights, yolojax.load(run.path).weights)


def test_digest_that_names_a_path_is_refused(copied_run):
    for path in copied_run.glob("checkpoints/*/sha256/metadata"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"frozen": "../../other"}))
    with pytest.raises(yolojax.InputError, match="is damaged"):
        RunDirectory(copied_run).list_model_files(60)
