"""Callbacks, which observe the training loop. This file needs no JAX, so `Any` stands for its types."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NamedTuple

from yolojax.errors import InputError
from yolojax.store.run_directory import MetricsRow, RunDirectory


class TrainStartEvent(NamedTuple):
    """The progress of a run as training begins or resumes."""

    folder: RunDirectory
    step: int
    steps: int
    rows: Sequence[MetricsRow]
    group_size: int = 1  # The number of runs that train together, whose callbacks are called in turn.


class DispatchEvent(NamedTuple):
    """Steps that have been sent to the devices, which may still be at work on them."""

    steps: range
    state: Any  # The `TrainState` after them. The next dispatch consumes it.
    batches: Sequence[Any]
    waited: float  # The seconds that idle devices waited for those batches.
    since: float  # When the loop last resumed after a row or a checkpoint, by `time.perf_counter`.


class Callback:
    """Override what you need. A callback's own attributes are not checkpointed."""

    edit_every = 0
    """The steps between calls of `edit`. With 0 there are none."""

    observes_groups = False
    """Whether a sweep on a CPU may train several runs at a time, each observed by a shallow copy of this callback."""

    def on_start(self, start: TrainStartEvent) -> None:
        pass

    def on_dispatch(self, dispatch: DispatchEvent) -> None:
        """Reading the state here would make the host wait for the devices."""

    def edit(self, state: Any) -> Any:
        """Gives a changed `TrainState`. It is jitted, and so is a pure function that a resumed run repeats exactly."""
        return state

    def on_row(self, row: MetricsRow, state: Any) -> None:
        """For each logged row, before it is stored. It may add numbers to the row."""

    def on_end(self) -> None:
        """After the summary is written, or after whatever stopped the run."""


class UserCallbackWrapper(Callback):
    """Calls the hooks of `wrapped` within `wrap_errors`, which reports a failure with its line."""

    def __init__(self, wrapped: Callback, wrap_errors: Callable[[], AbstractContextManager[None]]) -> None:
        self.wrapped, self.edit_every = wrapped, wrapped.edit_every
        for hook in ("on_start", "on_dispatch", "edit", "on_row", "on_end"):
            setattr(self, hook, partial(self._call, wrap_errors, getattr(wrapped, hook)))

    @staticmethod
    def _call(
        wrap_errors: Callable[[], AbstractContextManager[None]], hook: Callable[..., Any], *arguments: Any
    ) -> Any:
        with wrap_errors():
            return hook(*arguments)


def require_read_only_callbacks(callbacks: Sequence[Callback]) -> None:
    """Raises InputError if one of `callbacks`, which a run does not record, edits the state."""
    if any(callback.edit_every or type(callback).edit is not Callback.edit for callback in callbacks):
        raise InputError("A callback that edits the state is part of the run. Name it in the key train.callback.")
