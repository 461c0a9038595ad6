"""Runs jobs in parallel on one machine, each in a process with its own device or cores."""

import logging
import math
import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from yolojax.config.data_readers import DatasetCache
from yolojax.errors import InputError
from yolojax.records import Hardware
from yolojax.runtime.cpu_affinity import CAN_PIN, list_usable_cores
from yolojax.study.runners import Job
from yolojax.study.workers import Chips, find_chips, initialize_worker

log = logging.getLogger(__name__)

SPAWN = multiprocessing.get_context("spawn")  # JAX is not fork-safe.
SHARED_MEMORY_FRACTION = 0.9  # Of a GPU, for all its jobs. Each job sizes its resident views by its own part.
_dataset_cache = DatasetCache()  # One for each worker process.


@dataclass(frozen=True)
class Jobs:
    """A runner for `sweep` that runs `count` jobs at a time."""

    count: int

    @property
    def hardware(self) -> Hardware:
        chips = self._chips
        return Hardware(chips.platform != "cpu", 1, chips.device_bytes // math.ceil(self.count / chips.chip_count))

    @cached_property
    def _chips(self) -> Chips:
        with ProcessPoolExecutor(1, SPAWN) as probe:  # A query in this process would acquire the devices.
            return probe.submit(find_chips).result()

    def __call__(self, jobs: Sequence[Job]) -> None:
        platform, device_kind, chip_count, precision, _ = self._chips
        precisions = sorted({job.settings["train.precision"].replace("auto", precision) for job in jobs})
        log.info("%d jobs compute on %d × %s, in %s.", self.count, chip_count, device_kind, " and ".join(precisions))
        # Cores are divided by the requested count, so that a resumed trial gets as many as it had.
        workers = [
            _Worker(make_device_environment(platform, chip_count, index, self.count), _select_cores(index, self.count))
            for index in range(min(self.count, len(jobs)))
        ]
        pending, idle = deque(jobs), list(workers)
        running: dict[Future[None], tuple[_Worker, Job]] = {}
        try:
            while pending or running:
                while pending and idle:
                    worker, job = idle.pop(), pending.popleft()
                    running[worker.executor.submit(_run_job, job)] = worker, job
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    worker, job = running.pop(future)
                    try:
                        future.result()
                    except BrokenProcessPool:
                        job.record_crash("Its process died, perhaps out of memory.")
                        worker.start()
                    job.log_outcome()
                    idle.append(worker)
        finally:
            for worker, _ in running.values():
                with suppress(ProcessLookupError):
                    os.kill(worker.pid.result(), signal.SIGTERM)  # It saves a checkpoint first.
            for worker in workers:
                worker.executor.shutdown()


def make_device_environment(platform: str, chip_count: int, index: int, count: int) -> dict[str, str]:
    """Returns the environment variables that restrict job `index` of `count` to one chip."""
    if platform == "gpu":
        device_ids = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(chip_count)))).split(",")
        memory_fraction = f"{SHARED_MEMORY_FRACTION / math.ceil(count / chip_count):.3f}"
        shared = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "XLA_PYTHON_CLIENT_MEM_FRACTION": memory_fraction}
        allocation = shared if count > chip_count else {}
        return {"CUDA_VISIBLE_DEVICES": device_ids[index % chip_count], **allocation}
    if platform == "tpu":
        if count > chip_count:
            raise InputError(f"--jobs={count} needs a TPU chip for each job, and this host has {chip_count}.")
        return {"TPU_VISIBLE_CHIPS": str(index), "TPU_CHIPS_PER_PROCESS_BOUNDS": "1,1,1", "TPU_PROCESS_BOUNDS": "1,1,1"}
    return {}


class _Worker:
    """A process that runs jobs in sequence, and so reuses its compiled steps."""

    def __init__(self, environment: dict[str, str], cores: set[int]) -> None:
        self._initargs = environment, cores
        self.start()

    def start(self) -> None:
        self.executor = ProcessPoolExecutor(1, SPAWN, initialize_worker, self._initargs)
        self.pid = self.executor.submit(os.getpid)


def _select_cores(index: int, count: int) -> set[int]:
    """Returns the cores of job `index` of `count`, or an empty set on a platform without CPU affinity."""
    cores = list_usable_cores()
    return set(cores[index % len(cores) :: count]) if CAN_PIN else set()


def _run_job(job: Job) -> None:
    job.run(_dataset_cache)
