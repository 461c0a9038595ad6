"""Trials as a Slurm job array, through submitit."""

import logging
import math
import shutil
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import FailedJobError

from yolojax.errors import InputError
from yolojax.records import Hardware
from yolojax.study.runners import Job

log = logging.getLogger(__name__)

DEFAULT_OPTIONS = {"job_name": "yolojax", "time": 240, "cpus_per_task": 2}
ASSUMED_GPU_BYTES = 12 * 2**30  # What JAX takes of 16 GiB.
MAX_REQUEUES = 1000  # Each resumes from its checkpoint, so a long run may need many.
POLL_SECONDS = 2
QUEUE_SECONDS = 15  # Between queries of Slurm, which the whole cluster shares.
RESULT_SECONDS = 60  # The timeout for a shared disk to show the result of a job that has ended.
UNFINISHED_JOB_FILE = "unfinished_job.txt"


@dataclass(frozen=True)
class Slurm:
    """A runner for `sweep`. `options` are those of `submitit.SlurmExecutor`, such as partition, gres and time."""

    logs: Path
    options: Mapping[str, Any] = field(default_factory=dict)

    @property
    def hardware(self) -> Hardware:
        """A login node cannot see a job's devices, so a job that requests a GPU is assumed to get one of 16 GB."""
        requests = (f"{name}={value}" for name, value in self.options.items() if name == "gres" or "gpus" in name)
        return Hardware(any("gpu" in request for request in requests), 1, ASSUMED_GPU_BYTES)

    def __call__(self, jobs: Sequence[Job]) -> None:
        if not shutil.which("sbatch"):
            raise InputError("--slurm needs Slurm's sbatch, which is not on the PATH.")
        options = {**DEFAULT_OPTIONS, **self.options}
        if not isinstance(options["time"], int):  # submitit computes with it when it requeues.
            raise InputError(f"--slurm: time is {options['time']!r}, but must be whole minutes.")
        if (job_file := self.logs / UNFINISHED_JOB_FILE).exists():
            _raise_if_queued(job_file.read_text())
        executor = submitit.SlurmExecutor(self.logs, max_num_timeout=MAX_REQUEUES)
        try:
            executor.update_parameters(**options)
            submitted = executor.map_array(_RequeueableJob(), jobs)
        except (ValueError, FailedJobError) as error:
            raise InputError(f"--slurm: {error}") from None
        job_file.write_text(array_id := submitted[0].job_id.split("_")[0])
        message = "Submitted job %s. If you stop waiting it goes on; run this command again once it has ended."
        log.info(message, array_id)
        _wait_for_jobs(array_id, dict(zip(submitted, jobs, strict=True)))
        job_file.unlink()


def _raise_if_queued(array_id: str) -> None:
    if (queued := _list_queued_jobs(array_id)) is None:
        raise InputError(f"squeue does not say whether job {array_id} is still at work on this study. Try again.")
    if queued:
        raise InputError(f"Slurm job {array_id} is still at work on this study. Wait, or run `scancel {array_id}`.")


def _wait_for_jobs(array_id: str, pending: dict[submitit.Job, Job]) -> None:
    """Waits until each of the `pending` jobs has written a result or left the queue, and logs its outcome.

    submitit's `done` checks a list of states, and is also true for a suspended job, or one whose node has failed.
    """
    last_seen, queued, query_time = dict.fromkeys(pending, time.monotonic()), None, -math.inf
    while pending:
        time.sleep(POLL_SECONDS)
        if (now := time.monotonic()) - query_time >= QUEUE_SECONDS:
            queued, query_time = _list_queued_jobs(array_id), now
        for job, trial in list(pending.items()):
            if queued is None or job.job_id in queued:
                last_seen[job] = now
            has_result = job.paths.result_pickle.exists()
            if has_result or now - last_seen[job] > RESULT_SECONDS:
                if not has_result or job.exception():
                    trial.record_crash(f"Slurm job {job.job_id} failed. See {job.paths.stderr}")
                pending.pop(job).log_outcome()


def _list_queued_jobs(array_id: str) -> set[str] | None:
    """Returns the ids of the jobs in `array_id` that have not ended, in any state, or None if squeue fails."""
    command = ["squeue", "--noheader", "--array", "--format=%i", f"--jobs={array_id}"]
    squeue = subprocess.run(command, capture_output=True, text=True)
    is_purged = "Invalid job id" in squeue.stderr
    return set(squeue.stdout.split()) if not squeue.returncode or is_purged else None


class _RequeueableJob(submitit.helpers.Checkpointable):
    """On preemption or timeout, training saves a checkpoint, and submitit requeues the same call, which resumes."""

    def __call__(self, job: Job) -> None:
        logging.basicConfig()  # To the job's log.
        logging.getLogger("yolojax").setLevel(logging.INFO)
        job.run()
