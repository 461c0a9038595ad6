"""A job array on Debian's real Slurm, started by the test."""

import os
from pathlib import Path
from unittest.mock import Mock

import pytest
import submitit

from support.commands import CONFIG, call_json, require_programs, rows_without_timings, run_json, write_scripts
from yolojax.errors import InputError
from yolojax.study import slurm
from yolojax.study.slurm import UNFINISHED_JOB_FILE, Slurm

CLUSTER = Path(CONFIG).with_name("cluster.sh")


def make_sweep_argv(data, study):
    flags = "--vary=augment.flip=0.5,0", "--seeds=1", "--config.train.steps=400"
    return "sweep", f"--config={CONFIG}", f"--data={data}", f"--workdir={study}", *flags


@pytest.mark.slow
def test_preempted_job_is_requeued_and_matches_local_run(shapes, tmp_path):
    require_programs("slurmctld", "ip")
    study, first = tmp_path / "study", "augment.flip=0.5/seed-0"
    prefix = "unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc", CLUSTER, tmp_path / "cluster"
    env = {"PREEMPT_AFTER": str(study / first / "metrics.jsonl")}
    result = run_json(
        *make_sweep_argv(shapes, study), "--slurm=partition=main", "--slurm=time=20", prefix=prefix, env=env
    )

    logs = "".join(path.read_text() for path in study.glob("slurm/*_0_0_log.*"))
    assert "Requeued job" in logs and "Saved step" in logs and "At step" in logs
    assert "#SBATCH --array=0-1" in "".join(path.read_text() for path in study.glob("slurm/*_submission.sh"))
    assert result["arms"][1]["timings"]["alternated"]
    local = call_json(*make_sweep_argv(shapes, tmp_path / "local"))
    assert [arm["values"] for arm in result["arms"]] == [arm["values"] for arm in local["arms"]]
    assert rows_without_timings(study / first) == rows_without_timings(tmp_path / "local" / first)


def test_invalid_slurm_sweep_is_rejected_before_submission(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="sbatch"):
        Slurm(tmp_path)([])
    write_scripts(tmp_path, dict.fromkeys(("sbatch", "squeue"), "echo 12_0"))
    with pytest.raises(InputError, match="whole minutes"):
        Slurm(tmp_path, {"time": "2:00:00"})([])
    (tmp_path / UNFINISHED_JOB_FILE).write_text("12")
    with pytest.raises(InputError, match="job 12 is still at work"):
        Slurm(tmp_path)([])


def test_job_counts_as_crashed_only_after_leaving_queue_without_result(tmp_path, monkeypatch):
    """Slurm's accounts call job 0 NODE_FAIL or SUSPENDED while its queue still holds it. Job 1 is gone."""
    answers = ["echo 12_0 12_1", "echo 'Socket timed out' >&2; exit 1", *["echo 12_0"] * 3]
    answers.append("echo 'Invalid job id specified' >&2; exit 1")
    cases = "".join(f"{number}) {answer};; " for number, answer in enumerate(answers[:-1], start=1))
    squeue = f"echo >> {tmp_path}/queries; case $(wc -l < {tmp_path}/queries) in {cases} *) {answers[-1]};; esac"
    write_scripts(tmp_path, {"squeue": squeue, "sacct": "echo 'JobID|State'; echo '12_0|NODE_FAIL'"})
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    for name in ("POLL_SECONDS", "QUEUE_SECONDS", "RESULT_SECONDS"):
        monkeypatch.setattr(slurm, name, 0)

    ended_after = []
    trials = {submitit.SlurmJob(tmp_path, f"12_{index}"): Mock() for index in range(2)}
    for job, trial in trials.items():
        trial.record_crash = lambda _, job=job: ended_after.append(
            (job.job_id, len((tmp_path / "queries").read_text()))
        )
    slurm._wait_for_jobs("12", trials)
    assert ended_after == [("12_1", 3), ("12_0", 6)]
