"""What a sweep hands to a runner, such as `Jobs` or `Slurm`, and what it expects of one."""

from collections.abc import Callable, Sequence
from typing import Protocol

from yolojax.config.data_readers import open_data
from yolojax.config.schema import Settings
from yolojax.data.dataset import Dataset
from yolojax.records import Hardware


class Job(Protocol):
    """A group of trials, or the timing of a study's arms."""

    @property
    def settings(self) -> Settings: ...

    def run(self, open_dataset: Callable[[str], Dataset] = open_data) -> None: ...

    def record_crash(self, message: str) -> None: ...

    def log_outcome(self) -> None: ...


class Runner(Protocol):
    @property
    def hardware(self) -> Hardware:
        """The devices that each job gets."""

    def __call__(self, jobs: Sequence[Job]) -> None:
        """Runs `jobs`, locally or on a cluster, and returns when all have ended."""
