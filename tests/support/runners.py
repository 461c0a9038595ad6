from collections.abc import Callable
from typing import NamedTuple

from yolojax.records import Hardware


class FunctionRunner(NamedTuple):
    """A sweep's runner that hands its jobs to `run_jobs`."""

    run_jobs: Callable
    hardware: Hardware = Hardware(is_accelerator=False, device_count=1, device_bytes=0)

    def __call__(self, jobs):
        self.run_jobs(jobs)
