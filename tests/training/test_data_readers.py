"""A user's own reader, given as `--data=file.py:function`."""

import json
import shutil

import pytest

import yolojax
from support.commands import CONFIG, call_json, refusal
from support.runners import FunctionRunner
from yolojax.config.data_readers import open_data
from yolojax.errors import InputError

READER = """
import numpy as np
import yolojax
from pathlib import Path
from drawing import draw_square

def read(side=20):
    Path(__file__).with_name("was_called").touch()
    examples = [draw_square(np.random.default_rng(index), side) for index in range(24)]
    return yolojax.make_dataset(["red", "blue"], train=examples[:16], val=examples[16:])

def read_list():
    return []

def read_badly():
    return 1 / 0
"""
DRAWING = """
def draw_square(rng, side):
    image, (x, y), label = rng.integers(90, 140, (64, 64, 3), "uint8"), rng.integers(64 - side, size=2), rng.integers(2)
    image[y : y + side, x : x + side] = [(220, 40, 40), (40, 60, 220)][label]
    return image, [(x, y, x + side, y + side)], [label]
"""


@pytest.fixture
def reader(tmp_path, monkeypatch):
    (tmp_path / "drawing.py").write_text(DRAWING)
    (tmp_path / "reader.py").write_text(READER)
    monkeypatch.chdir(tmp_path)
    return tmp_path / "reader.py"


def test_reader_gets_its_arguments_and_an_absolute_source(reader):
    dataset = open_data("reader.py:read(side=30)")
    assert dataset.source == f"{reader}:read(side=30)"
    assert dataset.readers["val"]().samples[0].annotation.areas.tolist() == [900]


@pytest.mark.parametrize(("source", "message"), [
    ("reader.py:read_list", "must return the result of yolojax.make_dataset, got list"),
    ("reader.py:read_badly", r"reader.py, line 16: ZeroDivisionError"),
    ("reader.py:raed", "has no attribute 'raed'"),
    ("absent.py:read", "absent.py: cannot be read"),
])  # fmt: skip
@pytest.mark.usefixtures("reader")
def test_invalid_reader_is_named(source, message):
    with pytest.raises(InputError, match=message):
        open_data(source)


def test_sweep_with_a_reader_resumes_exactly_and_only_if_trusted(reader, tmp_path):
    argv = "sweep", f"--config={CONFIG}", "--vary=eval.iou=0.5,0.6", "--seeds=1", "--workdir=study"
    expected = call_json(*argv, "--data=reader.py:read")["arms"]
    assert expected[0]["metrics"]["AP50"] > 0.8
    run = tmp_path / "study/eval.iou=0.5/seed-0"
    digest = json.loads((run / "summary.json").read_text())["weights_sha256"]

    (tmp_path / "was_called").unlink()
    for untrusted in (
        ("sweep", "--workdir=study"),
        ("sweep", f"--config={run}", "--vary=eval.iou=0.5,0.6"),
        ("train", f"--workdir={run}"),
        ("train", f"--config={run}"),
        ("evaluate", run),
        ("report", run),
        ("inspect", f"--config={run}"),
    ):
        assert "--trust-code" in refusal(*untrusted)
    assert not (tmp_path / "was_called").exists()

    shutil.rmtree(run / "checkpoints/120")
    (run / "summary.json").unlink()
    assert call_json("sweep", "--workdir=study", "--trust-code")["arms"][0]["values"] == expected[0]["values"]
    assert json.loads((run / "summary.json").read_text())["weights_sha256"] == digest
    assert call_json("evaluate", run, "--trust-code")["AP"] == expected[0]["values"][0]

    reader.write_text(READER.replace("side=20", "side=21"))
    assert "with changed labels or pixels" in refusal(*argv, "--data=reader.py:read")


def test_trial_refuses_a_reader_that_returns_other_data_than_it_gave_the_sweep(reader):
    reader.write_text(READER.replace("default_rng(index)", "default_rng()"))
    experiment = yolojax.Experiment({"eval.iou": (0.5, 0.6)}, CONFIG, seeds=1)
    with pytest.raises(InputError, match="other images or labels than when the sweep began"):
        yolojax.sweep(
            experiment, "study", data="reader.py:read", runner=FunctionRunner(lambda jobs: [job.run() for job in jobs])
        )
