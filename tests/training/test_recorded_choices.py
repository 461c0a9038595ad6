"""Runs and studies of format 4 flipped images and split clips by default. They continue as they began."""

import json
import shlex
import shutil
from pathlib import Path

import pytest

import yolojax
from support.commands import call_json, refusal
from support.runners import FunctionRunner
from yolojax.config.loading import load_requested_config
from yolojax.data.sources import open_dataset
from yolojax.store.run_directory import RunDirectory
from yolojax.training.recorded_choices import find_recorded_choices


@pytest.fixture(autouse=True)
def _format_4(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).parents[1] / "stored/format-4.tar.xz", tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def read_json(path):
    return json.loads(Path(path).read_text())


def read_command(path):
    """Returns the stored command, with the parameterization that `tiny` had then."""
    return [*shlex.split(read_json(path)["command"])[1:], "--config.parameterization=ltrb"]


def collect_trials(**arguments):
    """Returns the trials that a sweep of the stored study would train."""

    class Collected(Exception):
        pass

    def stop_sweep(groups):
        trials = [trial for group in groups for trial in group.trials]
        raise Collected(trials)

    with pytest.raises(Collected) as raised:
        yolojax.sweep(workdir="study", runner=FunctionRunner(stop_sweep), **arguments)
    return raised.value.args[0]


@pytest.mark.slow
def test_unfinished_run_resumes_with_its_flips_and_its_split():
    command, images = read_command("clips.json"), read_json("clips/data.json")
    result = call_json(*command)
    assert result["AP"] == pytest.approx(read_json("clips.json")["AP"], rel=0.02)
    assert read_json("clips/data.json") == images
    assert read_json("clips/config.json")["config"]["augment"]["flip"] == 0.5

    summary_time = Path("clips/summary.json").stat().st_mtime_ns
    call_json(*command)
    call_json("train", "--workdir=clips", "--data=frames", "--trust-code")
    assert Path("clips/summary.json").stat().st_mtime_ns == summary_time


@pytest.mark.parametrize(
    ("flag", "message"), [("augment.flip=0", "augment.flip: was 0.5, is now 0.0"), ("data.group=auto", "split 'train'")]
)
def test_resume_with_another_explicit_value_is_refused(flag, message):
    assert message in refusal(*read_command("clips.json"), f"--config.{flag}")


def test_stored_run_as_config_gets_no_flips_and_detects_clips():
    config = yolojax.load_config("clips")
    assert config.augment.flip is None
    assert config.data.group == "auto"


@pytest.mark.slow
def test_further_seeds_and_unstarted_arms_keep_the_flips_of_the_study():
    shutil.rmtree("study/box_loss=iou")
    trials = collect_trials(seeds=3)
    assert len(trials) == 4
    settings = [trial.build_plan(open_dataset).identity.settings for trial in trials]
    assert {(values["augment.flip"], values["data.group"]) for values in settings} == {(0.5, None)}


@pytest.mark.parametrize(("auto_side", "expected"), [(288, {"image_size": (64, 48), "tile": None}), (160, {})])
def test_auto_size_takes_the_recorded_size_of_the_same_request(auto_side, expected):
    record = RunDirectory("clips").read_record()
    record["left_open"] = {"image_size": "auto", "tile": "auto"}
    assert find_recorded_choices(load_requested_config("quick", {"auto_side": auto_side}), [record]) == expected


def test_auto_size_ignores_the_recorded_size_of_another_zoom():
    record = RunDirectory("clips").read_record()
    record["left_open"] = {"image_size": "auto", "tile": "auto"}
    assert find_recorded_choices(load_requested_config("quick", {"auto_zoom": 1.4}), [record]) == {}
