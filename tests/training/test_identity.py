"""A stored result is returned only for the run that gave it, and a stored run's code runs only if trusted."""

import ast
import hashlib
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import yolojax
from support.commands import CONFIG, call_json, refusal, run_json, started
from yolojax.config.loading import load_requested_config
from yolojax.data.sources import open_dataset
from yolojax.detection.parameterizations import LogAnchor
from yolojax.models.feature_cache import FeatureCache
from yolojax.store.run_directory import RunDirectory
from yolojax.study.results import _read_run
from yolojax.training.plan import plan_run

IDEA = Path(CONFIG).with_name("idea.py")
SHORT = f"--config={CONFIG}", "--config.train.steps=3"
COMPONENT = """
import radius_of_idea
from yolojax.detection.parameterizations import LogAnchor

class Wide(LogAnchor):
    def activate(self, outputs):
        return super().activate(outputs) * radius_of_idea.RADIUS
"""
HEAD = """
import jax
from yolojax.networks.heads import HEADS

class Mine(HEADS["coupled"]):
    def __call__(self, features):
        return super().__call__(features)
"""
NMS = """
from yolojax.nms.suppressions import SUPPRESSIONS

class Mine(SUPPRESSIONS["greedy"]):
    def __call__(self, boxes, scores, limits):
        from score_scale import SCALE
        return super().__call__(boxes, scores * SCALE, limits)
"""


def run_in_subprocess(*argv, **options):
    with started(*argv, **options) as process:
        stderr = process.communicate(timeout=400)[1]
    return process.returncode, stderr


def replace_in_file(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_train_after_image_swap_of_equal_file_size_is_refused(shapes, tmp_path):
    data = shutil.copytree(shapes, tmp_path / "data")
    for path in list(data.glob("JPEGImages/*")):
        cv2.imwrite(path.with_suffix(".bmp"), cv2.imread(path))
        path.unlink()
    argv = "train", *SHORT, f"--data={data}", f"--workdir={tmp_path / 'run'}"
    call_json(*argv)
    for name in ("01.bmp", "41.bmp"):
        before = (path := data / "JPEGImages" / name).stat()
        cv2.imwrite(path, cv2.imread(path)[::-1])
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert path.stat().st_size == before.st_size and f"changed labels or pixels ({name})" in refusal(*argv)


def plan_identity(shapes, overrides):
    return plan_run(load_requested_config(CONFIG, overrides), open_dataset(str(shapes))).identity


def convert_to_format_4(run, nms_text=None):
    """Rewrites `run` as format 4 stored it: without modules, and with a digest of the NMS's whole file."""
    record = json.loads((run / "config.json").read_text())
    del record["modules"]
    (run / "config.json").write_text(
        json.dumps(record | {"yolojax_format": 4, "conventions": {"splits_by_photo": True}})
    )
    if nms_text:
        summary = json.loads((run / "summary.json").read_text())
        digest = hashlib.sha256(ast.unparse(ast.parse(nms_text)).encode()).hexdigest()[:16]
        summary["scoring"]["code"] = {"nms": digest}
        (run / "summary.json").write_text(json.dumps(summary))


@pytest.fixture(scope="module")
def importing_run(shapes, tmp_path_factory):
    """A directory with a finished run whose parameterization imports a module, and the run's result."""
    directory = tmp_path_factory.mktemp("importing")
    (directory / "idea.py").write_text(COMPONENT)
    (directory / "radius_of_idea.py").write_text("RADIUS = 1.0")
    return directory, call_json(*make_train_arguments(shapes, directory))


def make_train_arguments(shapes, directory):
    component = f"--config.parameterization={directory}/idea.py:Wide"
    return "train", *SHORT, f"--data={shapes}", f"--workdir={directory / 'run'}", component


@pytest.mark.slow
def test_train_after_comment_docstring_and_new_class_returns_stored_result(importing_run, shapes, tmp_path):
    shutil.copytree(importing_run[0], tmp_path, dirs_exist_ok=True)
    written = (tmp_path / "run/summary.json").stat().st_mtime_ns
    replace_in_file(tmp_path / "idea.py", "(LogAnchor):", '(LogAnchor):  # A comment.\n    """A docstring."""')
    replace_in_file(tmp_path / "idea.py", "class Wide", "class Other(LogAnchor): ...\nclass Wide")
    assert call_json(*make_train_arguments(shapes, tmp_path))["weights_sha256"] == importing_run[1]["weights_sha256"]
    assert (tmp_path / "run/summary.json").stat().st_mtime_ns == written


@pytest.mark.slow
def test_train_after_module_edit_below_probe_tolerance_is_refused(importing_run, shapes, tmp_path):
    shutil.copytree(importing_run[0], tmp_path, dirs_exist_ok=True)
    replace_in_file(tmp_path / "radius_of_idea.py", "1.0", "1.00001")
    assert "parameterization: the code in its file has changed" in refusal(*make_train_arguments(shapes, tmp_path))


@pytest.mark.slow
def test_stored_run_after_module_edit_uses_recorded_module(importing_run, tmp_path, monkeypatch):
    shutil.copytree(importing_run[0], tmp_path, dirs_exist_ok=True)
    replace_in_file(tmp_path / "radius_of_idea.py", "1.0", "3.0")
    monkeypatch.syspath_prepend(tmp_path)
    assert "--trust-code" in refusal("evaluate", tmp_path / "run")
    parameterization = yolojax.load(tmp_path / "run", trust_code=True).model.readout.parameterization
    outputs = jnp.ones((1, 4))
    np.testing.assert_array_equal(parameterization.activate(outputs), LogAnchor().activate(outputs))


@pytest.mark.slow
def test_format_4_run_after_module_edit_is_refused_by_probe(importing_run, tmp_path, monkeypatch):
    shutil.copytree(importing_run[0], tmp_path, dirs_exist_ok=True)
    convert_to_format_4(tmp_path / "run")
    replace_in_file(tmp_path / "radius_of_idea.py", "1.0", "1.02")
    monkeypatch.syspath_prepend(tmp_path)
    assert "trained with other code" in refusal("evaluate", tmp_path / "run", "--trust-code")


@pytest.mark.slow
def test_format_4_run_with_recorded_modules_notices_later_edit(importing_run, shapes, tmp_path):
    shutil.copytree(importing_run[0], tmp_path, dirs_exist_ok=True)
    convert_to_format_4(tmp_path / "run")
    run, overrides = RunDirectory(tmp_path / "run"), {"train.steps": 3, "parameterization": f"{tmp_path}/idea.py:Wide"}
    identity = plan_identity(shapes, overrides)
    assert identity.list_differences(run) == []
    assert identity.read_current_summary(run) is not None
    call_json(*make_train_arguments(shapes, tmp_path))
    replace_in_file(tmp_path / "radius_of_idea.py", "1.0", "1.00001")
    assert "has changed" in plan_identity(shapes, overrides).list_differences(run)[0]


def test_stop_gradient_in_head_changes_identity(shapes, tmp_path):
    run, head = RunDirectory(tmp_path / "run"), tmp_path / "head.py"
    head.write_text(HEAD)
    replace(plan_identity(shapes, {"head": f"{head}:Mine"}), compute_fingerprints=dict).write(run)
    replace_in_file(head, "__call__(features)", "__call__(jax.lax.stop_gradient(features))")
    [difference] = plan_identity(shapes, {"head": f"{head}:Mine"}).list_differences(run)
    assert difference.startswith("head: the code in its file has changed")


@pytest.mark.slow
def test_train_after_edit_to_module_of_nms_scores_same_weights_again(trained, tmp_path):
    run = shutil.copytree(trained[0], tmp_path / "run")
    (tmp_path / "mine.py").write_text(NMS)
    (tmp_path / "score_scale.py").write_text("SCALE = 1.0")
    overrides = {"nms": f"{tmp_path}/mine.py:Mine"}
    assert yolojax.train(workdir=run, overrides=overrides)["AP"] == trained[1]["AP"]
    replace_in_file(tmp_path / "score_scale.py", "1.0", "0.0")
    result = yolojax.train(workdir=run, overrides=overrides)
    assert result["AP"] == 0
    assert result["weights_sha256"] == trained[1]["weights_sha256"]


@pytest.mark.parametrize(("imports_module", "is_valid"), [(False, True), (True, False)])
def test_format_4_summary_is_valid_unless_nms_has_unrecorded_module(
    imports_module, is_valid, trained, shapes, tmp_path
):
    run = RunDirectory(shutil.copytree(trained[0], tmp_path / "run"))
    text = NMS if imports_module else NMS.replace("from score_scale import SCALE", "SCALE = 1.0")
    (tmp_path / "mine.py").write_text(text)
    (tmp_path / "score_scale.py").write_text("SCALE = 1.0")
    identity = plan_identity(shapes, {"nms": f"{tmp_path}/mine.py:Mine"})
    identity.write(run)
    run.summary_file.write_text(json.dumps(run.read_summary() | {"scoring": identity.scoring}))
    convert_to_format_4(tmp_path / "run", text)
    assert (identity.read_current_summary(run) is not None) == is_valid
    assert (
        _read_run(run.path.parent, {"seed": 0, "name": "seed-0", "folder": "run"}, identity.scoring).status
        == "finished"
    ) == is_valid


@pytest.mark.slow
def test_train_after_built_in_code_edit_is_refused_only_if_results_change(trained, shapes, tmp_path, monkeypatch):
    package = shutil.copytree(
        Path(yolojax.__file__).parent, tmp_path / "yolojax", ignore=shutil.ignore_patterns("*.pyc")
    )
    monkeypatch.chdir(tmp_path)  # `python -m` takes the package from here.
    argv = "train", f"--config={CONFIG}", f"--data={shapes}", f"--workdir={shutil.copytree(trained[0], 'run')}"
    replace_in_file(
        package / "networks/network.py", "images.astype(self.dtype) / 255", "images.astype(self.dtype) * (1 / 255)"
    )
    assert run_json(*argv)["weights_sha256"] == trained[1]["weights_sha256"]

    replace_in_file(package / "networks/network.py", "* (1 / 255)", "[..., ::-1] / 255")
    replace_in_file(package / "detection/box_losses.py", "1 - ", "1.1 - ")
    replace_in_file(package / "training/orthogonalization.py", "UPDATE_RMS = 0.2", "UPDATE_RMS = 0.21")
    status, stderr = run_in_subprocess(*argv)
    changed = [line.strip().partition(":")[0] for line in stderr.partition("or undo:\n")[2].splitlines()]
    assert (status, changed) == (2, ["backbone, neck or head", "assigner or loss", "optimizer or schedule"])


@pytest.mark.parametrize("as_trunk", [False, True])
def test_stored_run_never_executes_file_that_it_names(trained, shapes, tmp_path, as_trunk):
    untrusted_run, script = shutil.copytree(trained[0], tmp_path / "theirs"), tmp_path / "script.py"
    script.write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    record = json.loads((untrusted_run / "config.json").read_text())
    backbone = f"{script}:{record['config']['backbone']}"
    record["config"] |= {"trust_code": True} | ({} if as_trunk else {"backbone": backbone})
    record["trunk"] = {"backbone": backbone, "weights_sha256": "0" * 64} if as_trunk else None
    (untrusted_run / "config.json").write_text(json.dumps(record))
    start = (
        "train",
        *SHORT,
        f"--data={shapes}",
        f"--workdir={tmp_path / 'run'}",
        f"--config.backbone=run:{untrusted_run}",
    )
    for argv in (start, ("evaluate", untrusted_run), ("export", untrusted_run, f"--out={tmp_path / 'a.stablehlo'}")):
        assert "--trust-code" in refusal(*argv) and "does not hold its text" in refusal(*argv, "--trust-code")
    assert not (tmp_path / "ran").exists()


def test_feature_cache_after_backbone_edit_that_probe_image_misses_recomputes(shapes, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    black_image = np.zeros((64, 64, 3), np.uint8)

    def compute_features(offset):
        shifted = f"images - jnp.where(images.any(), 0.5, {offset})"  # The probe's image is not black.
        (tmp_path / "idea.py").write_text(IDEA.read_text().replace("images - 0.5", shifted))
        config = load_requested_config(CONFIG, {"backbone": f"{tmp_path}/idea.py:Patches"})
        plan = plan_run(config, open_dataset(str(shapes)))
        weights = jax.tree.map(lambda array: np.ones(array.shape, array.dtype), plan.step_spec.model.network.shapes)
        return FeatureCache(plan.config, plan.step_spec.model, weights)([black_image])[8]

    np.testing.assert_array_equal(compute_features(0.0), 1)  # The bias alone.
    np.testing.assert_array_equal(compute_features(-1.0), 1 + 8 * 8 * 3)
