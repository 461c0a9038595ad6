import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import yolojax
from support.commands import CONFIG, call, call_json, refusal, rows_without_timings, run_json, started, wait_until
from support.hub import downloaded
from yolojax.cli.arguments import axis
from yolojax.config import python_files
from yolojax.data import sources
from yolojax.study.experiment import format_directory_name, load_experiment
from yolojax.study.jobs import make_device_environment
from yolojax.training import cost_estimate, session
from yolojax.training.trainer import Trainer

# Few detections make a plainly worse arm, and one that compiles no other training step.
VARY_MAX_DETECTIONS = "--vary=eval.max_detections=300,1"


def make_sweep_argv(data, study, *flags):
    return "sweep", f"--config={CONFIG}", f"--data={data}", f"--workdir={study}", *flags


def snapshot_summaries(study):
    return {
        str(path.parent.relative_to(study)): path.stat().st_mtime_ns for path in Path(study).glob("*/*/summary.json")
    }


@pytest.fixture(scope="module")
def finished_study(shapes, tmp_path_factory):
    study = tmp_path_factory.mktemp("swept") / "study"
    return study, call_json(*make_sweep_argv(shapes, study, VARY_MAX_DETECTIONS, "--seeds=3"))


def test_sweep_returns_means_intervals_and_verdicts(finished_study, trained):
    study, result = finished_study
    first, second = result["arms"]
    expected = stats.ttest_1samp(first["values"], 0).confidence_interval()
    assert (result["metric"], result["baseline"]) == ("AP", "eval.max_detections=300")
    assert (first["low"], first["high"]) == pytest.approx((expected.low, expected.high))
    assert (first["verdict"], second["verdict"]) == ("baseline", "worse")
    assert second["difference"]["mean"] == pytest.approx(second["mean"] - first["mean"])
    assert first["values"][0] == trained[1]["AP"] and len(set(first["values"])) == 3
    assert call_json("compare", study)["arms"] == result["arms"]

    turned = call_json("compare", study, "--metric=AP50", "--baseline=1")
    assert [arm["verdict"] for arm in turned["arms"]] == ["better", "baseline"]
    assert "eval.max_detections=1 (-0." in call("compare", study)[1]


def test_sweep_reuses_checkpoint_for_arms_that_differ_only_in_scoring(finished_study, shapes, tmp_path, monkeypatch):
    study = shutil.copytree(finished_study[0], tmp_path / "study")
    monkeypatch.setattr(Trainer, "advance", None)
    shutil.rmtree(study / "eval.max_detections=1/seed-0/checkpoints")  # A damaged twin is passed over.
    result = call_json(*make_sweep_argv(shapes, study, "--vary=nms=greedy,soft,felzenszwalb", "--seeds=1"))
    greedy, soft, by_edges = (arm["values"][0] for arm in result["arms"])
    assert greedy == finished_study[1]["arms"][0]["values"][0] and len({greedy, soft, by_edges}) == 3
    assert call_json("evaluate", study / "eval.max_detections=300/seed-0", "--config.nms=soft")["AP"] == soft

    run = shutil.move(study / "nms=soft/seed-0", tmp_path / "alone")
    assert call_json("evaluate", run)["AP"] == soft
    assert not any("AP" in row for row in rows_without_timings(run))  # Those were greedy's.
    assert len({json.loads(path.read_text())["id"] for path in tmp_path.glob("**/config.json")}) == 6 + 3


@pytest.mark.parametrize(
    ("target", "message"), [("300/seed-2", "seed-2: holds a run of seed 0"), ("1/seed-0", "hold one run twice")]
)
def test_compare_rejects_copied_run_directory(finished_study, tmp_path, target, message):
    study = shutil.copytree(finished_study[0], tmp_path / "study")
    shutil.rmtree(study / f"eval.max_detections={target}")
    shutil.copytree(study / "eval.max_detections=300/seed-0", study / f"eval.max_detections={target}")
    assert message in refusal("compare", study)


def test_report_with_missing_run_files_uses_stored_experiment(finished_study, shapes, tmp_path):
    study, file = shutil.copytree(finished_study[0], tmp_path / "study"), tmp_path / "mine.py"
    text = "import yolojax\nget_experiment = lambda: yolojax.Experiment({'eval.max_detections': [300, 1]})  # Mine."
    file.write_text(text)
    call_json(*make_sweep_argv(shapes, study, file))
    file.unlink()
    for examples in list(study.glob("*/*/examples")):
        shutil.rmtree(examples)
    rows = study / "eval.max_detections=300/seed-1/metrics.jsonl"
    rows.write_bytes(rows.read_bytes()[:-30])
    assert "metrics.jsonl: is cut off" in call("report", study)[2]
    written = (study / "report.md").read_text()
    assert text in written and Path(CONFIG).read_text() in written and "drawn.jpg" not in written
    assert "reached the limit of 1 detections" in written


@pytest.mark.slow
def test_experiment_expands_named_groups_as_axis(shapes, tmp_path):
    groups = {"fine": {"grid": 7, "nms": "soft"}, "plain": {}}
    experiment = yolojax.Experiment({"kind": groups, "anchors": [None, 2]}, CONFIG, {"data.source": shapes}, seeds=1)
    assert yolojax.sweep(experiment, tmp_path, dry_run=True)["arms"][1]["name"] == "kind=fine,anchors=2"
    assert experiment.expand_settings({"kind": "fine", "anchors": 2}) == {"grid": 7, "nms": "soft", "anchors": 2}
    with pytest.raises(yolojax.InputError, match="grid can be only one of"):
        yolojax.sweep(experiment, tmp_path, overrides={"grid": 3})
    assert "Did you mean 'yolo'?" in refusal("sweep", "sliding_windows", "--vary=method=yolos", f"--workdir={tmp_path}")


@pytest.mark.slow
def test_repeated_sweep_runs_only_missing_trials(finished_study, shapes, tmp_path):
    study = shutil.copytree(finished_study[0], tmp_path / "study")
    before, extended_argv = (
        snapshot_summaries(study),
        make_sweep_argv(shapes, study, f"{VARY_MAX_DETECTIONS},2", "--seeds=4"),
    )
    assert [arm["to_run"] for arm in call_json(*extended_argv, "--dry-run")["arms"]] == [1, 1, 4]
    assert snapshot_summaries(study) == before
    assert [len(arm["values"]) for arm in call_json(*extended_argv)["arms"]] == [4, 4, 4]
    assert snapshot_summaries(study).items() > before.items()
    assert "train.steps: was 120" in refusal(*extended_argv, "--config.train.steps=9")
    assert "leaves out 6 earlier run(s)" in call(*make_sweep_argv(shapes, study, VARY_MAX_DETECTIONS, "--seeds=3"))[1]


@pytest.mark.parametrize(("flags", "message"), [
    (["--vary=parameterization=ltrb,ltbr"], "Did you mean 'ltrb'?"),
    (["--vary=strides=(8,),(8,24)"], "Arm strides=(8,24): strides asks for 24"),
    (["--vary=gird=3,5"], "Did you mean 'grid'?"),
    (["--vary=data.workers=1,2"], "would be identical"),
    (["--vary=loss.objectness_gain=1,2"], "would be identical"),
    (["--vary=eval.sigma=0.3,0.5"], "would be identical"),
    (["--vary=windows.convolutional=true,false"], "would be identical"),
    (["--vary=prior_size=8,16", "--config.anchors=2"], "would be identical"),
    (["--vary=parameterization=dfl,dfl(bins=16)"], "would be identical"),
    (["--vary=parameterization=log_anchor,log_anchor(span=1)"], "would be identical"),
    (["--vary=data.eval_split=train,val"], "scored on different images"),
    (["--vary=seed=1,2"], "Use --seeds"),
    (["--vary=grid=3,5", "--config.grid=7"], "only one of varied, tuned and fixed"),
    (["--vary=grid=3,5", "--tune=train.warmup=0,1", "--config.data.tune_split=val"], "shares images with split 'val'"),
    (["--vary=grid"], "is not KEY=A,B"),
    ([], "at least one --vary"),
])  # fmt: skip
def test_sweep_rejects_invalid_arm_before_training(shapes, tmp_path, flags, message):
    assert message in refusal(*make_sweep_argv(shapes, tmp_path / "study", *flags))
    assert not (tmp_path / "study").exists()


def test_axis_parsing_keeps_commas_inside_value():
    assert axis("k=(8,16), [8],a.py:T(x=1, y='),'),none") == ("k", ["(8,16)", "[8]", "a.py:T(x=1, y='),')", "none"])


def test_directory_names_are_safe_and_distinct():
    names = [
        format_directory_name({"key": value}) for value in ("../a.py:T", ".._a.py:T", "../a.py:t", "x" * 300, "x" * 301)
    ]
    assert len(set(names)) == 5 and all("/" not in name and len(name) < 100 for name in names)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", sorted(path.parent.name for path in python_files.SHIPPED.glob("experiments/*/sweep.py"))
)
def test_shipped_experiment_passes_dry_run(name, shapes, tmp_path, monkeypatch):
    monkeypatch.setattr(
        cost_estimate, "_measure_speeds", lambda plan: cost_estimate.Speeds(1, 1e-11, 0, 0)
    )  # It would compile a step.
    if load_experiment(name).config == "finetune":
        downloaded("facebook/dinov2-small")
    outline = yolojax.sweep(name, tmp_path, overrides={"data.source": shapes, "train.epochs": 2}, seeds=1, dry_run=True)
    assert len(outline["arms"]) >= 3


def test_sweep_records_failed_trials_and_continues(shapes, tmp_path, monkeypatch):
    write_summary = session.write_summary
    command = make_sweep_argv(shapes, tmp_path, "--vary=train.learning_rate=1e38,0.02", "--seeds=2")
    with monkeypatch.context() as patch:
        patch.setattr(
            session,
            "write_summary",
            lambda *arguments: write_summary(*arguments) if arguments[1].config.seed else 1 / 0,
        )
        result = call_json(*command)
    diverged, sound = result["arms"]
    assert (diverged["verdict"], diverged["values"], diverged["mean"]) == ("diverged", [None, None], None)
    assert result["baseline"] == sound["name"]
    assert sound["values"][0] is None and sound["mean"] == sound["values"][1] is not None
    assert "seed 0: crashed, and not in the mean. ZeroDivisionError" in call("compare", tmp_path)[1]

    assert [arm["to_run"] for arm in call_json(*command, "--dry-run")["arms"]] == [0, 1]  # Only a crash may pass.
    assert call_json(*command)["arms"][1]["failed"] == []


@pytest.mark.slow
def test_tuning_scores_each_arm_on_held_out_training_images(shapes, tmp_path):
    result = call_json(
        *make_sweep_argv(shapes, tmp_path, VARY_MAX_DETECTIONS, "--tune=train.learning_rate=1e38,0.02", "--seeds=1")
    )
    assert [arm["tuned"] for arm in result["arms"]] == [{"train.learning_rate": "0.02"}] * 2
    assert [arm["verdict"] for arm in result["arms"]] == ["baseline", "undecided"]  # One seed gives no verdict.

    chosen = tmp_path / "eval.max_detections=300" / "train.learning_rate=0.02"
    tuning, final = (json.loads((chosen / run / "data.json").read_text()) for run in ("tuning", "seed-0"))
    assert sorted([*tuning["train"], *tuning["held_out"]]) == sorted(final["train"]) and "val" not in tuning


@pytest.mark.slow
def test_compare_reports_effect_of_each_key_and_warns_of_other_commits(shapes, tmp_path):
    result = call_json(
        *make_sweep_argv(shapes, tmp_path, VARY_MAX_DETECTIONS, "--vary=augment.flip=0.5,0", "--seeds=2")
    )
    means = np.array([arm["mean"] for arm in result["arms"]]).reshape(2, 2)
    assert [(effect["key"], effect["value"], effect["pairs"]) for effect in result["effects"]] == [
        ("eval.max_detections", "1", 2),
        ("augment.flip", "0", 2),
    ]
    assert [effect["difference"]["mean"] for effect in result["effects"]] == pytest.approx(
        [*np.diff(means.mean(1)), *np.diff(means.mean(0))]
    )
    from_last = call_json("compare", tmp_path, "--baseline=1,0")["effects"]
    assert [(effect["value"], effect["against"]) for effect in from_last] == [("300", "1"), ("0.5", "0")]
    assert [effect["difference"]["mean"] for effect in from_last] == pytest.approx(
        [-effect["difference"]["mean"] for effect in result["effects"]]
    )
    (warning,) = result["warnings"]
    assert warning.startswith("eval.max_detections=1,") and "reached the limit of 1 detections" in warning

    path = next(tmp_path.glob("*/*/config.json"))
    record = json.loads(path.read_text())
    record["environments"][0]["commit"] = "0123abcd"
    path.write_text(json.dumps(record))
    assert "different commits: 0123abcd" in call("compare", tmp_path)[1]


@pytest.mark.slow
@pytest.mark.usefixtures("all_cores")
def test_parallel_sweep_recovers_from_killed_worker_and_killed_sweep(shapes, tmp_path):
    flags = VARY_MAX_DETECTIONS, "--seeds=3", "--jobs=2"
    command = make_sweep_argv(shapes, tmp_path, *flags)

    def list_workers(process):
        pids = map(int, Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split())
        return [pid for pid in pids if b"spawn_main" in Path(f"/proc/{pid}/cmdline").read_bytes()]

    with started(*command) as process:
        wait_until(lambda: len(list(tmp_path.glob("*/*/config.json"))) >= 2, process)
        first, second = list_workers(process)
        assert len(os.sched_getaffinity(0)) == 1 or not os.sched_getaffinity(first) & os.sched_getaffinity(second)
        os.kill(first, signal.SIGKILL)
        wait_until(lambda: any(tmp_path.glob("*/*/failure.json")) and snapshot_summaries(tmp_path), process)
        process.kill()
        process.communicate(timeout=120)  # The pipes close only once the orphans have stopped.

    # Rounding depends on the number of cores, so the reference has two jobs too.
    result, expected = run_json(*command), run_json(*make_sweep_argv(shapes, tmp_path / "calm", *flags))
    assert [arm["values"] for arm in result["arms"]] == [arm["values"] for arm in expected["arms"]]
    assert result["arms"][1]["timings"]["alternated"]
    for run in snapshot_summaries(tmp_path / "calm"):
        assert rows_without_timings(tmp_path / run) == rows_without_timings(tmp_path / "calm" / run)


def test_device_environment_gives_each_job_one_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,5")
    assert [make_device_environment("gpu", 2, index, 2) for index in (0, 1)] == [
        {"CUDA_VISIBLE_DEVICES": index} for index in "25"
    ]
    assert make_device_environment("gpu", 2, 2, 3) == {
        "CUDA_VISIBLE_DEVICES": "2",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "XLA_PYTHON_CLIENT_MEM_FRACTION": "0.450",
    }


def test_sweep_logs_data_warning_once_before_trials(shapes, tmp_path):
    flags = "--config.data.eval_split=train", "--config.train.steps=2", VARY_MAX_DETECTIONS, "--seeds=1"
    messages = call(*make_sweep_argv(shapes, tmp_path / "study", *flags))[2]
    before, _, during = " ".join(messages.split()).partition("[1/2]")
    assert before.count("were trained on") == 1 and "[2/2]" in during and "were trained on" not in during


def test_sweep_reads_data_with_relative_path_once(shapes, tmp_path, monkeypatch):
    opened, open_dataset = [], sources.open_dataset
    monkeypatch.setattr(sources, "open_dataset", lambda source: opened.append(source) or open_dataset(source))
    monkeypatch.setattr(cost_estimate, "_measure_speeds", lambda plan: cost_estimate.Speeds(1, 1e-11, 0, 0))
    monkeypatch.chdir(shapes.parent)
    call_json(*make_sweep_argv(shapes.name, tmp_path / "study", VARY_MAX_DETECTIONS, "--dry-run"))
    assert opened == [shapes.name]
