"""One trial of a sweep. It can be pickled and sent to another process or machine."""

import logging
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from yolojax.config.components import Code
from yolojax.config.keys import RequestedConfig
from yolojax.config.schema import Settings
from yolojax.data.dataset import Dataset
from yolojax.errors import InputError
from yolojax.runtime.devices import require_usable_devices
from yolojax.store.run_directory import RunDirectory
from yolojax.study.progress import Progress
from yolojax.training.callbacks import Callback
from yolojax.training.plan import Plan, plan_run
from yolojax.training.recorded_choices import PROGRAM_KEY

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trial:
    name: str
    arm: str
    data: str
    fold: int | None
    directory: str
    study: str
    config: RequestedConfig
    choices: Settings  # The study's values for keys that `config` leaves unspecified.
    code: Code  # As it was when the sweep began.
    tuning: bool
    training_key: Hashable  # Trials with equal keys never run concurrently, so that they can reuse one checkpoint.
    program: int  # Trials with equal numbers can share a compiled program.
    runs_per_program: int | None  # None until the sweep chooses it.
    data_fingerprints: tuple[str, str]  # Of the training and the evaluation split, as the sweep read them.
    done: bool  # Finished or diverged: running it again would change nothing.
    group_size: int = 1  # The most trials that may train together with it, itself included.
    callbacks: Sequence[Callback] = ()
    progress: Progress | None = None

    @property
    def settings(self) -> Settings:
        return {**self.config.to_settings(), **self.choices}

    def build_plan(self, open_dataset: Callable[[str], Dataset]) -> Plan:
        require_usable_devices()
        dataset, run = open_dataset(self.config.data.source), RunDirectory(self.directory)
        choices = {**self.choices, PROGRAM_KEY: self.runs_per_program or 1}
        plan = plan_run(self.config, dataset, self.code, tuning=self.tuning, run=run, choices=choices)
        if plan.data.fingerprints != self.data_fingerprints:
            raise InputError(f"{dataset.source}: gives other images or labels than when the sweep began.")
        return plan

    def read_score(self) -> float | None:
        summary = RunDirectory(self.directory).read_summary()
        return summary["metrics"]["AP"] if summary else None

    def record_crash(self, message: str) -> None:
        """A trial that finished or diverged before its group crashed keeps that result."""
        run = RunDirectory(self.directory)
        if not run.summary_file.exists() and (run.read_failure() or {}).get("status") != "diverged":
            run.record_failure("crashed", message)

    def log_outcome(self) -> None:
        run = RunDirectory(self.directory)
        if summary := run.read_summary():
            record = run.read_record()
            device, precision = record["environments"][-1]["device"], record["config"]["train"]["precision"]
            log.info("%s: AP %.3f, on %s in %s", self.name, summary["metrics"]["AP"], device, precision)
        elif failure := run.read_failure():
            log.warning("%s %s. %s", self.name, failure["status"], failure["message"])


def find_training_trials(trials: Sequence[Trial]) -> dict[Hashable, Trial]:
    """Returns the first of `trials` with each `training_key`. It trains, and the others copy its checkpoint."""
    return {trial.training_key: trial for trial in reversed(trials)}
