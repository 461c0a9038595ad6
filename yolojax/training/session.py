"""A run's session: its lock, identity, restore, checkpoints, metrics and summary. It computes no step."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from functools import partial
from itertools import pairwise
from typing import Self

import jax
import numpy as np

from yolojax import filesystem
from yolojax.config.user_code import record_missing_modules
from yolojax.errors import DivergedError, InputError
from yolojax.inference.detector import Detector
from yolojax.models.feature_cache import open_cache
from yolojax.networks.pure import Weights
from yolojax.runtime.devices import Devices, is_writer
from yolojax.store import checkpoints
from yolojax.store.frozen_weights import MissingFrozenWeightsError, save_frozen_weights
from yolojax.store.run_directory import MetricsRow, RunDirectory
from yolojax.store.schemas import Summary
from yolojax.store.state import TrainState
from yolojax.training.callbacks import Callback, DispatchEvent, TrainStartEvent
from yolojax.training.checkpoint_reuse import copy_equivalent_checkpoint
from yolojax.training.monitors import DivergenceGuard, Evaluator, LossLogger, StartupLogger, Timer
from yolojax.training.plan import Plan
from yolojax.training.summary import write_summary
from yolojax.training.trainer import FiniteFlags, clear_tally

_checkpoint_writer = ThreadPoolExecutor(1, "checkpoints")


class RunSession:
    """A context manager that locks the run of `plan` in `directory`, and records what a trainer computes for it.

    `callbacks` run after the built-in ones. If there is no checkpoint, the final one is copied from the first
    finished run in `equivalent_runs` that has the same training identity. `group_size` runs share the devices.
    """

    state: TrainState  # Replicated on `devices`, like `frozen_weights`.
    frozen_weights: Weights
    summary: Summary | None  # Set if the run had finished already.

    def __init__(
        self,
        plan: Plan,
        directory: RunDirectory,
        devices: Devices,
        callbacks: Sequence[Callback] = (),
        equivalent_runs: Sequence[RunDirectory] = (),
        group_size: int = 1,
    ) -> None:
        self._plan, self._directory, self._devices = plan, directory, devices
        self._callbacks, self._equivalent_runs, self._group_size = callbacks, equivalent_runs, group_size
        self._guard, self._pending_save = DivergenceGuard(), None
        self._inference_seconds: float | None = None

    def __enter__(self) -> Self:
        plan, directory = self._plan, self._directory
        plan.identity.require_same_run(directory)
        with ExitStack() as stack:
            if is_writer():
                stack.enter_context(filesystem.lock_directory(directory.path))
                plan.identity.require_same_run(directory)  # The last holder of the lock may have started another run.
                copy_equivalent_checkpoint(plan, directory, self._equivalent_runs)
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, error_type: type | None, error: BaseException | None, _: object) -> None:
        with self._exit_stack:
            wait([self._pending_save] if self._pending_save else [])  # The lock must outlast it.
            if isinstance(error, DivergedError) and is_writer():
                self._directory.write_metrics(self._rows)
                self._directory.record_failure("diverged", str(error))

    @property
    def has_final_checkpoint(self) -> bool:
        return checkpoints.has_checkpoint(self._directory, self._plan.steps)

    @property
    def remaining_step_count(self) -> int:
        return self._plan.steps - int(self.state.step)

    def start(self, leader: RunSession | None = None) -> None:
        """Restores or initializes `state`, records the run's identity, and starts the callbacks.

        A `leader` is an unfinished run of the same program and study, whose frozen weights and cache this one shares.
        """
        self._restore(leader)
        self._start_callbacks(logs_startup=leader is None)

    def list_step_ranges(self, trainer_periods: Sequence[int]) -> list[range]:
        """Splits the remaining steps wherever a row, a checkpoint or one of `trainer_periods` is due."""
        train, start = self._plan.config.train, int(self.state.step)
        periods = train.log_every, train.eval_every, train.checkpoint_every, *trainer_periods
        stops = [step for step in range(start + 1, self._plan.steps + 1) if self._is_due(step, *periods)]
        return [range(*bounds) for bounds in pairwise([start, *stops])]

    def is_row_due(self, step: int) -> bool:
        return self._is_due(step, self._plan.config.train.log_every, self._plan.config.train.eval_every)

    def record_dispatch(self, event: DispatchEvent, flags: FiniteFlags) -> None:
        """Takes the state of `event`, whose `waited` counts only if the devices were idle. Raises DivergedError."""
        self.state, event = event.state, event if self._guard.device_is_idle else event._replace(waited=0)
        self._guard.watch(flags)
        for callback in self._callbacks:
            callback.on_dispatch(event)

    def is_record_due(self, step: int) -> bool:
        return self.is_row_due(step) or self._is_due(step, self._plan.config.train.checkpoint_every)

    def wait_for_steps(self) -> None:
        """Waits for the dispatched steps, and raises DivergedError if one was not finite. No record may precede it."""
        self._guard.check()
        self._timer.stop()

    def write_due_records(self, step: int, *, force_checkpoint: bool = False) -> None:
        """Logs a row and saves a checkpoint if they are due at `step`. Among other runs, it saves in the background."""
        train = self._plan.config.train
        saves_checkpoint = force_checkpoint or self._is_due(step, train.checkpoint_every)
        if self.is_row_due(step):
            self._log_row(step)
        if is_writer() and (saves_checkpoint or self._is_due(step, train.eval_every)):
            self._directory.write_metrics(self._rows)  # First, so that no checkpoint is ahead of the rows.
        if saves_checkpoint:
            self.wait_for_checkpoint()
            save = partial(checkpoints.save_state, self._directory, frozen_digest=self._frozen_digest)
            if self._group_size == 1:
                save(self.state)
            else:  # It needs a copy, since the next step consumes the state.
                self._pending_save = _checkpoint_writer.submit(save, jax.tree.map(np.array, jax.device_get(self.state)))

    def wait_for_checkpoint(self) -> None:
        if self._pending_save:
            self._pending_save.result()

    def measure_inference_seconds(self) -> float:
        """Returns the detector's time for one image. Only the first call measures, and it needs idle devices."""
        if self._inference_seconds is None:
            detector = self._build_detector(self.state.ema)
            self._inference_seconds = detector.measure_seconds_per_sample(self._plan.data.eval.samples)
        return self._inference_seconds

    def finish(self) -> Summary:
        """Writes and returns the summary of the final state, unless the run has one."""
        if self.summary:
            return self.summary
        result = self._evaluator.evaluate(self.state)
        self.wait_for_checkpoint()
        return write_summary(
            self._directory, self._plan, result, self._rows, self.measure_inference_seconds(), self._group_size
        )

    def _restore(self, leader: RunSession | None) -> None:
        plan, directory, identity = self._plan, self._directory, self._plan.identity
        state, frozen = (
            self._read_checkpoint() if checkpoints.list_checkpoints(directory.checkpoints) else plan.initialize_state()
        )
        if leader and not jax.tree.all(jax.tree.map(np.array_equal, frozen, leader.frozen_weights)):
            raise InputError(
                f"{directory.path}: has other frozen weights than the runs of its program. Set"
                " train.runs_per_program=1."
            )
        self.state, self.frozen_weights = self._devices.replicate((state, leader.frozen_weights if leader else frozen))
        step = int(state.step)
        self._rows = [row for row in directory.read_metrics() if row["step"] <= step]  # Later ones are logged again.
        self.summary = identity.read_current_summary(directory) if step == plan.steps else None
        if is_writer() and self.summary:
            directory.record_data_source(identity.settings["data.source"])
            record_missing_modules(directory, plan.code)
        elif is_writer():
            identity.write(directory)
            directory.summary_file.unlink(missing_ok=True)
            directory.failure_file.unlink(missing_ok=True)
        if leader:
            self._frozen_digest, self.cache = leader._frozen_digest, leader.cache
            return
        self._frozen_digest = save_frozen_weights(directory, frozen) if is_writer() and step < plan.steps else None
        self.cache = (
            None if self.summary else open_cache(plan.config, plan.step_spec.model, state.weights.merge(frozen))
        )

    def _read_checkpoint(self) -> tuple[TrainState, Weights]:
        restore = partial(checkpoints.restore_state, self._directory, *self._plan.state_shapes)
        with suppress(MissingFrozenWeightsError):
            return restore()
        with suppress(InputError):  # Their source may be gone too. `restore` then says what is missing.
            save_frozen_weights(self._directory, self._plan.initialize_state()[1])
        return restore()

    def _build_detector(self, ema: Weights) -> Detector:
        return self._plan.build_detector(ema.merge(self.frozen_weights), self._devices, self.cache)

    def _start_callbacks(self, *, logs_startup: bool) -> None:
        plan, train = self._plan, self._plan.config.train
        self._evaluator = Evaluator(
            self._build_detector, plan.data, plan.metric, lambda step: self._is_due(step, train.eval_every)
        )
        self._timer = Timer(train.batch_size, self._group_size)
        loggers = [StartupLogger(plan.identity, self._devices)] * logs_startup + [LossLogger(plan.step_spec.term_names)]
        self._callbacks = [*loggers, self._timer, self._evaluator, *self._callbacks]
        event = TrainStartEvent(self._directory, int(self.state.step), plan.steps, tuple(self._rows), self._group_size)
        for callback in self._callbacks:
            callback.on_start(event)
            self._exit_stack.callback(callback.on_end)

    def _log_row(self, step: int) -> None:
        row: MetricsRow = {"step": step}
        for callback in self._callbacks:
            callback.on_row(row, self.state)
            row |= {name: value.tolist() for name, value in row.items() if hasattr(value, "tolist")}  # For JSON.
        self._rows.append(row)
        self.state = clear_tally(self.state, self._devices)

    def _is_due(self, step: int, *periods: int) -> bool:
        """The last step is always due. A period of 0 stands for never."""
        return step == self._plan.steps or any(period and step % period == 0 for period in periods)
