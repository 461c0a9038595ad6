"""Studies as each release stored them (example pictures shrunk), and what it printed. These never change."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import yolojax
from support.commands import call, call_json, refusal
from yolojax.config.keys import KEYS
from yolojax.config.schema import flatten_config
from yolojax.store.run_directory import RunDirectory

STORED = Path(__file__).with_name("stored")


@pytest.mark.slow
@pytest.mark.parametrize(
    "archive", [STORED / f"format-{number}.tar.xz" for number in (1, 2, 3)], ids=lambda path: path.name
)
def test_study_of_formats_1_to_3_opens_and_continues_through_init(archive, tmp_path, monkeypatch):
    shutil.unpack_archive(archive, tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    expected = json.loads(Path("comparison.json").read_text())["arms"]
    values, run = [arm["values"] for arm in expected], Path("study/box_loss=giou/seed-0")
    assert [arm["values"] for arm in call_json("compare", "study")["arms"]] == values
    assert Path(call_json("report", "study")["page"]).exists()
    assert call_json("evaluate", run)["AP"] == pytest.approx(values[0][0], rel=0.02)

    assert call_json("predict", run, run / "examples/0.jpg", "--score=0.01")[str(run / "examples/0.jpg")]
    assert Path(call_json("export", run, "--out=model.stablehlo")["file"]).stat().st_size > 0
    assert set(flatten_config(RunDirectory(run).read_record()["config"])) == set(KEYS)  # None takes today's default.

    command = shlex.split(json.loads(Path("study/study.json").read_text())["command"])[1:]
    assert "sweep in a new workdir" in refusal(*command)
    shutil.rmtree(run / "checkpoints/120")
    (run / "summary.json").unlink()
    flags = re.findall(r"--config\S*=\S*seed-0", refusal("train", f"--workdir={run}"))
    call_json("train", *flags, "--workdir=continued", "--config.train.steps=1", "--config.train.learning_rate=1e-9")
    continued = yolojax.load("continued").weights.params
    for name, array in yolojax.load(run).weights.params.items():
        np.testing.assert_allclose(continued[name], array, atol=1e-6)


@pytest.mark.slow
def test_killed_format_4_study_opens_and_its_command_finishes_it(tmp_path, monkeypatch):
    """comparison.json is what the release printed for the same study without the kill."""
    shutil.unpack_archive(STORED / "format-4.tar.xz", tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    first, second = (arm["values"] for arm in json.loads(Path("comparison.json").read_text())["arms"])
    assert [arm["values"] for arm in call_json("compare", "study")["arms"]] == [first, [second[0], None]]
    assert Path(call_json("report", "study")["page"]).exists()
    assert call_json("evaluate", "study/box_loss=giou/seed-0")["AP"] == pytest.approx(first[0], rel=0.02)
    assert set(flatten_config(RunDirectory("study/box_loss=iou/seed-1").read_record()["config"])) == set(KEYS)

    command = shlex.split(json.loads(Path("study/study.json").read_text())["command"])[1:]
    assert "parameterization: was 'ltrb'" in refusal(*command)  # It names `tiny`, which now has `dfl`.
    command.append("--config.parameterization=ltrb")
    assert [arm["to_run"] for arm in call_json(*command, "--dry-run")["arms"]] == [0, 1]
    status, output, log = call(*command)
    assert status == 0, log
    assert "At step 100" in log
    arms = json.loads(output)["arms"]
    assert [arm["values"] for arm in arms] == [first, [second[0], pytest.approx(second[1], rel=0.05)]]
    assert arms[1]["difference"]["low"] is not None
    assert [arm["to_run"] for arm in call_json("sweep", "--workdir=study", "--dry-run")["arms"]] == [0, 0]


@pytest.fixture
def format_3(tmp_path, monkeypatch):
    shutil.unpack_archive(STORED / "format-3.tar.xz", tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
@pytest.mark.usefixtures("format_3")
@pytest.mark.parametrize(("run", "flags"), [("copies", ["--data=photos"]), ("windows", [])])
def test_format_3_run_is_evaluated_on_its_own_images(run, flags):
    """`copies` held out copies of its 16-bit training images, which today's split keeps together."""
    stored, result = json.loads(Path(f"{run}.json").read_text()), call_json("evaluate", run, *flags)
    _, recorded_images = RunDirectory(run).read_digests().values()
    assert result["AP"] == pytest.approx(stored["AP"], rel=0.02)
    assert result["images"] == len(recorded_images)


@pytest.mark.slow
@pytest.mark.usefixtures("format_3")
def test_format_3_run_counts_its_training_images_in_another_split():
    assert call_json("evaluate", "study/box_loss=iou/seed-0", "--split=train[190:210]")["trained_on"] == 10


@pytest.mark.usefixtures("format_3")
def test_format_3_run_that_format_4_resumed_is_not_resumable():
    run = RunDirectory("windows")
    record = run.read_record() | {"yolojax_format": 4, "conventions": {"splits_by_photo": False}}
    run.record_file.write_text(json.dumps(record))
    assert "began under yolojax 0.3 or earlier" in refusal("train", "--workdir=windows")
