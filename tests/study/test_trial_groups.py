"""Runs that one compiled program trains together."""

import importlib
import json
import re
import shutil
import signal

import numpy as np
import pytest

import yolojax
from support.commands import CONFIG, call_json, rows_without_timings, run_json, saved_steps, started, wait_until
from support.runners import FunctionRunner
from yolojax import Experiment
from yolojax.config.loading import load_requested_config
from yolojax.data.sources import open_dataset
from yolojax.models import feature_cache
from yolojax.records import Hardware
from yolojax.store.run_directory import RunDirectory
from yolojax.study.trial_groups import TrialGroup
from yolojax.training import shared_inputs
from yolojax.training.callbacks import Callback
from yolojax.training.group_size import choose_runs_per_program
from yolojax.training.plan import plan_run

WIDTH_KEY, RATE_KEY = "train.runs_per_program", "train.learning_rate"
SETTINGS = {WIDTH_KEY: 4, "anchors": 2, "train.steps": 60, "train.checkpoint_every": 20}
RATES = [0.02, 0.01]
H100 = Hardware(True, 1, 60 * 2**30)


def run_sweep(study, data, rates=RATES, seeds=2, settings=None, **options):
    experiment = Experiment(config=CONFIG, vary={RATE_KEY: rates}, overrides=SETTINGS | (settings or {}), seeds=seeds)
    return yolojax.sweep(experiment, study, data=data, **options)


def read_hashes(study):
    paths = sorted(study.glob("**/summary.json"))
    return {str(path.parent.relative_to(study)): json.loads(path.read_text())["weights_sha256"] for path in paths}


class InterruptAt(Callback):
    def __init__(self, step, directory_name):
        self.step, self.directory_name = step, directory_name

    def on_start(self, start):
        self.is_selected = start.folder.path.name == self.directory_name

    def on_row(self, row, state):
        if self.is_selected and row["step"] >= self.step:
            raise KeyboardInterrupt


@pytest.fixture(scope="module")
def study(shapes, tmp_path_factory):
    directory = tmp_path_factory.mktemp("grouped") / "study"
    return directory, run_sweep(directory, shapes)


@pytest.mark.slow
def test_grouped_run_follows_the_losses_of_a_single_run(study, shapes, tmp_path):
    overrides = SETTINGS | {WIDTH_KEY: 1, RATE_KEY: 0.01, "seed": 1}
    single = yolojax.train(CONFIG, tmp_path, data=shapes, overrides=overrides)
    grouped = study[0] / f"{RATE_KEY}=0.01/seed-1"
    expected, actual = rows_without_timings(tmp_path), rows_without_timings(grouped)
    for name in ("step", "objects", "learning_rate"):
        assert [row[name] for row in actual] == pytest.approx([row[name] for row in expected])
    assert actual[0]["loss"] == pytest.approx(expected[0]["loss"], rel=0.01)
    assert actual[-1]["AP50"] == pytest.approx(single["AP50"], abs=0.1)
    assert len(set(read_hashes(study[0]).values())) == 4
    assert saved_steps(grouped) == [40, 60]
    assert study[1]["arms"][0]["timings"]["step_ms"]["low"] is None


@pytest.mark.slow
def test_result_depends_neither_on_the_other_runs_nor_on_their_divergence(study, shapes, tmp_path):
    comparison = run_sweep(tmp_path, shapes, rates=[1e30, 0.01, 0.02])  # Other indices, and a group with two of four.
    assert [arm["verdict"] == "diverged" for arm in comparison["arms"]] == [True, False, False]
    assert read_hashes(tmp_path) == read_hashes(study[0])


@pytest.mark.slow
def test_crash_of_one_run_spares_its_group_and_is_retried_in_the_same_process(study, shapes, tmp_path):
    class FailInFirstSeed(InterruptAt):
        def on_row(self, row, state):
            if self.is_selected and row["step"] >= self.step:
                raise RuntimeError("out of disk")

    comparison = run_sweep(tmp_path, shapes, callbacks=[FailInFirstSeed(60, "seed-0")])
    assert [[run["seed"] for run in arm["failed"]] for arm in comparison["arms"]] == [[0], [0]]
    assert len(list(tmp_path.glob("**/failure.json"))) == 2
    run_sweep(tmp_path, shapes)
    assert read_hashes(tmp_path) == read_hashes(study[0])


@pytest.mark.slow
def test_runs_at_different_steps_resume_exactly_together_or_alone(study, shapes, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run_sweep(tmp_path, shapes, callbacks=[InterruptAt(40, "seed-1")])
    runs = [tmp_path / name for name in read_hashes(study[0])]
    assert {saved_steps(run)[-1] for run in runs} == {20, 40}
    yolojax.train(workdir=runs[1])
    assert RunDirectory(runs[1]).read_record()["config"]["train"]["runs_per_program"] == 4
    call_json("sweep", f"--workdir={tmp_path}", f"--config.{WIDTH_KEY}=auto")
    assert read_hashes(tmp_path) == read_hashes(study[0])
    for name in read_hashes(tmp_path):
        assert rows_without_timings(tmp_path / name) == rows_without_timings(study[0] / name)


@pytest.mark.slow
def test_crowded_batch_of_one_run_does_not_change_another(shapes, tmp_path, monkeypatch):
    monkeypatch.setattr("yolojax.training.plan.choose_padding", lambda *_: 3)  # Some mosaics hold more objects.
    settings = {WIDTH_KEY: 2, "train.steps": 20, "augment.mosaic": 0.2, "train.eval_every": 0}
    plan = plan_run(load_requested_config(CONFIG, SETTINGS | settings), open_dataset(str(shapes)))
    assert len({plan.make_batches().objects_at(step).valid.shape for step in range(20)}) == 2
    run_sweep(tmp_path / "pair", shapes, rates=[0.01], settings=settings)
    alone = yolojax.train(
        CONFIG, tmp_path / "alone", data=shapes, overrides=SETTINGS | settings | {"seed": 1, RATE_KEY: 0.01}
    )
    assert alone["weights_sha256"] == read_hashes(tmp_path / "pair")[f"{RATE_KEY}=0.01/seed-1"]


@pytest.mark.slow
def test_folds_and_seeds_share_resident_views_and_match_streaming(trained, shapes, tmp_path, monkeypatch):
    settings = {"backbone": f"run:{trained[0]}", "train.frozen": "backbone", "train.cached_views": 30}
    settings |= {"train.steps_per_dispatch": 10, "train.steps": 30, "train.checkpoint_every": 15}
    encoded_counts, encode = [], feature_cache.BatchEncoder.__call__

    def count_and_encode(self, images):
        encoded_counts.append(len(images))
        return encode(self, images)

    monkeypatch.setattr(feature_cache, "uses_disk_cache", lambda: False)
    monkeypatch.setattr(feature_cache.BatchEncoder, "__call__", count_and_encode)
    for name, free_bytes in {"streamed": 0, "resident": 10**9}.items():
        encoded_counts.clear()
        monkeypatch.setattr(shared_inputs, "get_free_device_bytes", lambda free_bytes=free_bytes: free_bytes)
        run_sweep(tmp_path / name, shapes, seeds=1, settings=settings, folds=2)
    assert sum(encoded_counts) <= 35 * 2 + 2 * 8  # Two passes over each fold's images, for both rates.
    assert len(read_hashes(tmp_path / "resident")) == 4
    assert read_hashes(tmp_path / "resident") == read_hashes(tmp_path / "streamed")
    assert len(list(tmp_path.glob("resident/**/*.safetensors"))) == 1


@pytest.mark.slow
def test_two_devices_share_the_runs_and_resume_after_a_signal_and_a_kill(shapes, tmp_path):
    command = "sweep", f"--config={CONFIG}", f"--data={shapes}", f"--vary={RATE_KEY}=0.02,0.01", "--seeds=2"
    command += tuple(f"--config.{key}={value}" for key, value in (SETTINGS | {"train.checkpoint_every": 10}).items())
    command += ("--config.train.callback=examples/switch_ema.py:SwitchEMA(every=25)",)
    environment, run = {"JAX_NUM_CPU_DEVICES": "2"}, tmp_path / f"killed/{RATE_KEY}=0.01/seed-1"
    expected = run_json(*command, f"--workdir={tmp_path / 'expected'}", env=environment)
    for signal_number in (signal.SIGTERM, signal.SIGKILL):
        previous = saved_steps(run)
        with started(*command, f"--workdir={tmp_path / 'killed'}", env=environment) as process:
            wait_until(lambda previous=previous: saved_steps(run) != previous, process)
            process.send_signal(signal_number)
            process.wait()
    assert not (run / "summary.json").exists()
    run_json(*command, f"--workdir={tmp_path / 'killed'}", env=environment)
    assert read_hashes(tmp_path / "killed") == read_hashes(tmp_path / "expected")
    assert min(value for arm in expected["arms"] for value in arm["values"]) > 0.1


@pytest.mark.slow
def test_runs_on_threads_of_a_cpu_get_the_bits_of_single_runs(shapes, tmp_path, monkeypatch):
    class GroupSizeRecorder(Callback):
        def on_start(self, start):
            group_sizes.append(start.group_size)

    settings = {WIDTH_KEY: "auto", "train.callback": "examples/switch_ema.py:SwitchEMA(every=25)"}
    monkeypatch.setattr(
        importlib.import_module("yolojax.study.sweep"), "describe_hardware", lambda: Hardware(False, 1, 0, 2)
    )
    for observes_groups, expected_size in ((False, 1), (True, 3)):
        group_sizes, GroupSizeRecorder.observes_groups = [], observes_groups
        run_sweep(
            tmp_path / str(expected_size),
            shapes,
            [0.02, 1e30, 0.01],
            settings=settings,
            callbacks=[GroupSizeRecorder()],
        )
        assert group_sizes == [expected_size] * 6
    assert len(read_hashes(tmp_path / "3")) == 4
    assert read_hashes(tmp_path / "3") == read_hashes(tmp_path / "1")
    for name in read_hashes(tmp_path / "3"):
        assert rows_without_timings(tmp_path / "3" / name) == rows_without_timings(tmp_path / "1" / name)


@pytest.mark.parametrize(("run_count", "hardware", "overrides", "expected"), [
    (10, H100, {}, 10), (20, H100, {}, 10), (33, H100, {}, 11), (1, H100, {}, 1),
    (10, H100._replace(device_count=4), {}, 12), (3, H100._replace(device_count=4), {}, 3),
    (10, H100._replace(device_bytes=10**6), {}, 1), (10, Hardware(False, 1, 0), {}, 1),
    (10, H100, {"train.accumulate": 2}, 1), (10, H100, {"augment.size_range": (1, 2)}, 1),
])  # fmt: skip
def test_width_follows_the_run_count_and_the_devices(run_count, hardware, overrides, expected, shapes):
    plan = plan_run(load_requested_config(CONFIG, overrides), open_dataset(str(shapes)))
    assert choose_runs_per_program(plan, run_count, hardware) == expected


def test_accelerator_gets_ten_seeds_in_one_group_for_each_program(shapes, tmp_path):
    def stop_sweep(jobs):
        raise KeyboardInterrupt(jobs)

    vary = {"parameterization": ["ltrb", "dfl"], "loss.box_gain": [1, 2], "eval.iou": [0.5, 0.6]}
    with pytest.raises(KeyboardInterrupt) as stopped:
        yolojax.sweep(
            Experiment(config=CONFIG, vary=vary), tmp_path, data=shapes, runner=FunctionRunner(stop_sweep, H100)
        )
    groups: list[TrialGroup] = stopped.value.args[0]
    assert [len(group.trials) for group in groups] == [10] * 4  # The arms with the second `eval.iou` train nothing.
    for group in groups:
        assert len({trial.config.parameterization for trial in group.trials}) == 1
        assert {trial.config.loss.box_gain for trial in group.trials} == {1, 2}
    seeds = [trial.config.seed for group in groups for trial in group.trials]
    np.testing.assert_array_equal(np.bincount(seeds), [4] * 10)


@pytest.mark.slow
def test_search_over_two_data_sets_killed_twice_ends_with_the_same_verdicts(shapes, tmp_path):
    other = shutil.copytree(shapes, tmp_path / "other")
    for path in other.glob("**/*.xml"):
        path.write_text(re.sub(r"<xmax>(\d+)", lambda match: f"<xmax>{int(match[1]) + 1}", path.read_text()))
    command = "sweep", f"--config={CONFIG}", f"--data={shapes}", f"--data={other}", "--vary=loss.box_gain=2.5,0"
    command += f"--tune={RATE_KEY}=0.005..0.04", "--trials=3", "--until=0.01", "--seeds=4"
    command += tuple(f"--config.{key}={value}" for key, value in SETTINGS.items())
    expected, killed = call_json(*command, f"--workdir={tmp_path / 'expected'}"), tmp_path / "killed"
    for pattern in ("**/tuning-1-in-2/checkpoints/20", "**/seed-1/checkpoints/20"):
        with started(*command, f"--workdir={killed}") as process:
            wait_until(lambda pattern=pattern: any(killed.glob(pattern)), process)
    assert len(read_hashes(killed)) < len(read_hashes(tmp_path / "expected"))
    resumed = call_json("sweep", f"--workdir={killed}")
    assert read_hashes(killed) == read_hashes(tmp_path / "expected")
    assert resumed["arms"][1]["verdict"] == "worse"
    for name in ("values", "tuned", "difference", "verdict"):
        assert [arm[name] for arm in resumed["arms"]] == [arm[name] for arm in expected["arms"]]
