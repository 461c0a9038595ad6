"""Trials that share a compiled program and train together, and the running of such groups in this process."""

import gc
import logging
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from dataclasses import dataclass
from functools import partial
from itertools import count

from yolojax import filesystem
from yolojax.config.data_readers import open_data
from yolojax.config.schema import Settings
from yolojax.data.dataset import Dataset
from yolojax.errors import DivergedError, InputError
from yolojax.store.run_directory import RunDirectory
from yolojax.study.results import list_started_runs
from yolojax.study.trials import Trial
from yolojax.training.loop import RunRequest, TrainingLoop
from yolojax.training.precompilation import precompile_programs

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrialGroup:
    """A `Job` of `trials` with equal `program` and `runs_per_program`. It records a divergence or a crash."""

    trials: Sequence[Trial]

    @property
    def name(self) -> str:
        return self.trials[0].name + (f" and {len(self.trials) - 1} more" if self.trials[1:] else "")

    @property
    def settings(self) -> Settings:
        return self.trials[0].settings

    def run(self, open_dataset: Callable[[str], Dataset] = open_data) -> None:
        self.train(open_dataset)()

    def train(
        self, open_dataset: Callable[[str], Dataset], while_compiling: Callable[[], None] = lambda: None
    ) -> Callable[[], None]:
        """Takes the trials' steps. Returns a function that scores them, and releases their directories."""
        with self._record_crashes(), ExitStack() as stack:
            loop = stack.enter_context(
                TrainingLoop([self._build_request(trial, open_dataset) for trial in self.trials])
            )
            loop.train(while_compiling)
            return partial(self._finish, loop, stack.pop_all())
        return lambda: None

    def precompile(self, open_dataset: Callable[[str], Dataset]) -> None:
        with suppress(Exception):  # It recurs when this group trains.
            precompile_programs(self.trials[0].build_plan(open_dataset))

    def record_crash(self, message: str) -> None:
        for trial in self.trials:
            trial.record_crash(message)

    def log_outcome(self) -> None:
        for trial in self.trials:
            trial.log_outcome()
        if progress := self.trials[0].progress:
            progress.log_group_end([trial.arm for trial in self.trials])

    def _build_request(self, trial: Trial, open_dataset: Callable[[str], Dataset]) -> RunRequest:
        """Among other runs, each gets its own shallow copy of a callback, whose attributes describe one run."""
        run = RunDirectory(trial.directory)
        runs_with_same_seed = list_started_runs(filesystem.resolve_path(trial.study), run.path.name)
        callbacks = trial.callbacks if len(self.trials) == 1 else list(map(copy, trial.callbacks))
        return RunRequest(trial.build_plan(open_dataset), run, callbacks, runs_with_same_seed)

    def _finish(self, loop: TrainingLoop, stack: ExitStack) -> None:
        with self._record_crashes(), stack:
            for trial, outcome in zip(self.trials, loop.finish(), strict=True):
                if isinstance(outcome, Exception) and not isinstance(outcome, DivergedError):
                    _report_crash(trial, outcome)

    @contextmanager
    def _record_crashes(self) -> Generator[None]:
        try:
            yield
        except InputError:
            raise  # A corrupt image, say, would stop every other trial too.
        except Exception as error:
            _report_crash(self, error)


def run_groups(
    stages: Sequence[Sequence[TrialGroup]], open_dataset: Callable[[str], Dataset], *, compiles_ahead: bool
) -> None:
    """Trains the groups of each stage in sequence, and ends each stage before the next one starts.

    A group of several trials is scored on another thread, while the next group trains.
    """
    numbers, total = count(1), sum(map(len, stages))
    with ThreadPoolExecutor(1, "scoring") as scorer:
        for groups in stages:
            scoring = scorer.submit(lambda: None)
            for group, next_group in zip(groups, [*groups[1:], None], strict=True):
                log.info("[%d/%d] %s", next(numbers), total, group.name)
                while_compiling = (
                    partial(next_group.precompile, open_dataset) if compiles_ahead and next_group else lambda: None
                )
                finish = partial(_finish_and_log, group, group.train(open_dataset, while_compiling))
                previous_scoring = scoring
                if len(group.trials) > 1:
                    scoring = scorer.submit(finish)
                else:
                    finish()
                previous_scoring.result()  # Only now, so that its error cannot leave this group's runs locked.
                del finish
                gc.collect()  # A reference cycle would keep the trials' arrays on the device.
            scoring.result()


def _report_crash(job: Trial | TrialGroup, error: Exception) -> None:
    log.error("%s crashed.", job.name, exc_info=error)
    job.record_crash(f"{type(error).__name__}: {error}")


def _finish_and_log(group: TrialGroup, finish: Callable[[], None]) -> None:
    finish()
    group.log_outcome()
