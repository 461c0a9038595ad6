"""The training loop, which joins input pipelines, a trainer and the sessions of its runs."""

import logging
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any, NamedTuple, Self

from yolojax.errors import InputError
from yolojax.progress import TRAINING_PHASE, report_progress
from yolojax.runtime.devices import is_writer
from yolojax.store.run_directory import RunDirectory
from yolojax.store.schemas import Summary
from yolojax.training.builders import build_callbacks
from yolojax.training.callbacks import Callback, DispatchEvent
from yolojax.training.plan import Plan
from yolojax.training.precompilation import precompile_programs
from yolojax.training.session import RunSession
from yolojax.training.shared_inputs import PipelineRequest, build_input_pipelines
from yolojax.training.signals import DeferredSignals
from yolojax.training.trainer import Dispatch, StateEdit, Trainer

log = logging.getLogger(__name__)


DispatchStreams = Mapping[int, Iterator[tuple[Dispatch, float]]]
"""By the index of each run, its dispatches and the seconds that each took to arrive."""


class RunRequest(NamedTuple):
    plan: Plan
    directory: RunDirectory
    observers: Sequence[Callback] = ()  # They run on process 0 only.
    equivalent_runs: Sequence[RunDirectory] = ()  # See `RunSession`.


def run_training(plan: Plan, directory: RunDirectory, observers: Sequence[Callback] = ()) -> Summary:
    """Trains `plan` from the latest checkpoint in `directory`, and returns the run's summary."""
    with TrainingLoop([RunRequest(plan, directory, observers)]) as loop:
        loop.train()
        [outcome] = loop.finish()
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


class TrainingLoop:
    """A context manager that trains `runs`, whose plans have one `program_key`, together.

    If `train.runs_per_program` is above 1, there are at most that many. If one diverges or fails, the others continue.
    """

    def __init__(self, runs: Sequence[RunRequest]) -> None:
        self._runs, self._devices = runs, runs[0].plan.list_run_devices(len(runs))
        self._sessions: dict[int, RunSession] = {}  # By the index of each run that has not failed.
        self._session_stacks: dict[int, ExitStack] = {}
        self._edits: dict[int, list[StateEdit]] = {}
        self._errors: dict[int, Exception] = {}
        self._deferred_steps: dict[int, int] = {}  # By run, the step whose records `finish` writes.

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            for index, (plan, directory, observers, equivalent_runs) in enumerate(self._runs):
                callbacks = [*build_callbacks(plan.config, plan.code), *(observers if is_writer() else ())]
                self._edits[index] = [StateEdit(hook.edit_every, hook.edit) for hook in callbacks if hook.edit_every]
                session = RunSession(
                    plan, directory, self._devices[index], callbacks, equivalent_runs, len(self._devices)
                )
                self._session_stacks[index] = stack.enter_context(ExitStack())
                self._sessions[index] = self._session_stacks[index].enter_context(session)
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        self._exit_stack.__exit__(*error)

    def train(self, while_compiling: Callable[[], None] = lambda: None) -> None:
        """Takes the remaining steps of each run. `while_compiling` is called before the wait for the first step."""
        if not all(session.has_final_checkpoint for session in self._sessions.values()):
            precompile_programs(self._runs[0].plan)
        leader = None
        for session in self._sessions.values():
            session.start(leader)
            leader = leader or (session if session.remaining_step_count else None)
        while_compiling()
        if leader:
            inputs = [
                run.plan.make_run_inputs(self._sessions[index].state, self._edits[index])
                for index, run in enumerate(self._runs)
            ]
            self._advance_to_end(self._runs[0].plan.build_trainer(inputs, leader.frozen_weights))
        for index in [index for index, session in self._sessions.items() if not session.summary]:
            with self._isolate_failure(index) as session:
                session.measure_inference_seconds()  # Now, since the devices may be busy during `finish`.

    def finish(self) -> list[Summary | Exception]:
        """Scores the runs, and returns each one's summary or error. For several runs, another thread may call it."""
        summaries = {}
        for index in list(self._sessions):
            with self._isolate_failure(index) as session:
                if index in self._deferred_steps:
                    session.write_due_records(self._deferred_steps[index])
                summaries[index] = session.finish()
        return [self._errors.get(index) or summaries[index] for index in range(len(self._runs))]

    def _advance_to_end(self, trainer: Trainer) -> None:
        total, run_count = max(run.plan.steps for run in self._runs), len(self._runs)
        description = TRAINING_PHASE if len(self._devices) == 1 else f"Training {run_count} run{'s' * (run_count > 1)}"
        with (
            self._open_streams(trainer) as streams,
            DeferredSignals() as signals,
            report_progress(description, total, is_announced=True) as phase,
        ):
            resume_time = time.perf_counter()
            while current_steps := self._dispatch_next_steps(trainer, streams, resume_time):
                current_steps = {index: step for index, step in current_steps.items() if index in self._sessions}
                phase.completed = min(current_steps.values(), default=total)
                logged = [index for index, step in current_steps.items() if self._sessions[index].is_row_due(step)]
                is_stopping = signals.is_stop_requested(can_synchronize=bool(logged))
                if self._write_due_records(current_steps, is_stopping=is_stopping):
                    trainer.clear_tallies(logged)
                    resume_time = time.perf_counter()
                if is_stopping:
                    log.info("Saved step %d. The same command resumes from there.", phase.completed)
                    signals.deliver()

    def _dispatch_next_steps(self, trainer: Trainer, streams: DispatchStreams, resume_time: float) -> dict[int, int]:
        """Advances each run that has a dispatch left, and returns the step that it reaches."""
        next_items = {index: next(stream, None) for index, stream in streams.items() if index in self._sessions}
        loaded = {index: item for index, item in next_items.items() if item}
        flags = trainer.advance({index: dispatch for index, (dispatch, _) in loaded.items()}) if loaded else {}
        for index, ((steps, batches), wait_seconds) in loaded.items():
            event = DispatchEvent(steps, trainer.get_state(index), batches, wait_seconds, resume_time)
            with self._isolate_failure(index) as session:
                session.record_dispatch(event, flags[index])
        return {index: dispatch.steps.stop for index, (dispatch, _) in loaded.items()}

    def _write_due_records(self, steps: Mapping[int, int], *, is_stopping: bool) -> bool:
        """`steps` has the current step of each advancing run. Returns whether any record was due."""
        due = {index: step for index, step in steps.items() if is_stopping or self._sessions[index].is_record_due(step)}
        for index in due:
            with self._isolate_failure(index) as session:
                session.wait_for_steps()
        due = {index: step for index, step in due.items() if index in self._sessions}
        has_ended = all(step == self._runs[index].plan.steps for index, step in steps.items())
        if has_ended and len(self._runs) > 1 and not is_stopping:
            self._deferred_steps = due
            return False
        for index, step in due.items():
            with self._isolate_failure(index) as session:
                session.write_due_records(step, force_checkpoint=is_stopping)
        for session in self._sessions.values() if is_stopping else ():
            session.wait_for_checkpoint()
        return bool(due)

    @contextmanager
    def _open_streams(self, trainer: Trainer) -> Generator[DispatchStreams]:
        """Yields the dispatches of each run that has steps left."""
        requests = {
            index: PipelineRequest(
                self._runs[index].plan, self._devices[index], session.frozen_weights, session.cache, step_count
            )
            for index, session in self._sessions.items()
            if (step_count := session.remaining_step_count)
        }
        with ExitStack() as stack:
            streams = {}
            for index, pipeline in zip(requests, build_input_pipelines(list(requests.values())), strict=True):
                step_ranges = self._sessions[index].list_step_ranges(trainer.list_periods(index))
                streams[index] = stack.enter_context(closing(pipeline.iterate_dispatches(step_ranges)))
            yield streams

    @contextmanager
    def _isolate_failure(self, index: int) -> Generator[RunSession]:
        """Yields the session of the run `index`. An error ends only that session, unless it is an InputError."""
        try:
            yield self._sessions[index]
        except InputError:
            raise
        except Exception as error:
            self._errors[index] = error
            del self._sessions[index]
            self._session_stacks[index].__exit__(type(error), error, error.__traceback__)
