"""The trainer, which compiles the step and advances training states. It does no I/O."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool

from yolojax.detection.slots import Slots
from yolojax.records import Size, TrainBatch
from yolojax.runtime.compilation import JittedFunction
from yolojax.runtime.devices import Devices, describe_arrays
from yolojax.store.state import TrainState
from yolojax.training import step

_accumulate = JittedFunction(step.accumulate_gradients, donate_argnames="accumulator")
_apply = JittedFunction(step.accumulate_and_apply_gradients, "the training step", donate_argnames="state")
_scan = JittedFunction(step.scan_train_steps, "the training steps", donate_argnames="state")


class StateEdit(NamedTuple):
    period: int  # In steps.
    apply: Callable[[TrainState], TrainState]


class RunInputs(NamedTuple):
    """What a trainer needs of one run."""

    spec: step.TrainStepSpec
    slots: Mapping[Size, Slots]  # Of each training size.
    state: TrainState  # The trainer consumes it.
    edits: Sequence[StateEdit] = ()


class Dispatch(NamedTuple):
    """Steps of one run that are sent to the devices together."""

    steps: range
    # The micro-batches of one step, or one batch for each of the `steps_per_dispatch` steps that include `steps`.
    batches: Sequence[TrainBatch]


class FiniteFlags(NamedTuple):
    """Whether the loss and its gradient were finite, in the steps from `first_step` on. Steps count from 1."""

    first_step: int
    flags: Any  # A boolean array, which the devices may still be computing.


class Trainer(ABC):
    """Holds the states of `runs`, which it refers to by index. One program takes `steps_per_dispatch` steps."""

    def __init__(self, runs: Sequence[RunInputs], steps_per_dispatch: int) -> None:
        self._steps_per_dispatch, self._deterministic = steps_per_dispatch, runs[0].spec.deterministic
        self._edits = [[StateEdit(period, JittedFunction(edit)) for period, edit in run.edits] for run in runs]

    def list_periods(self, index: int) -> list[int]:
        """A dispatch of the run `index` must end at each multiple of these numbers of steps."""
        return [self._steps_per_dispatch, *(edit.period for edit in self._edits[index])]

    def advance(self, dispatches: Mapping[int, Dispatch]) -> dict[int, FiniteFlags]:
        """Starts `dispatches` without waiting for them. The other runs do not change."""
        flags = self._take_steps(dispatches)
        for index, (steps, _) in dispatches.items():
            for period, edit in self._edits[index]:
                if steps.stop % period == 0:
                    self._set_state(index, edit(self.get_state(index)))
        return {
            index: FiniteFlags(align_steps(steps, self._steps_per_dispatch).start + 1, flags[index])
            for index, (steps, _) in dispatches.items()
        }

    @abstractmethod
    def get_state(self, index: int) -> TrainState:
        """The next call of `advance` may consume the result."""

    @abstractmethod
    def clear_tallies(self, indices: Sequence[int]) -> None: ...

    @abstractmethod
    def _set_state(self, index: int, state: TrainState) -> None: ...

    @abstractmethod
    def _take_steps(self, dispatches: Mapping[int, Dispatch]) -> Mapping[int, Any]:
        """Returns the `flags` of each run."""

    def _mark_active_steps(self, steps: range) -> Bool[np.ndarray, "steps"]:
        """Returns which steps of the program call that takes `steps` are among them."""
        return np.isin(align_steps(steps, self._steps_per_dispatch), steps)


class SingleRunTrainer(Trainer):
    """Trains one run, whose batches `devices` share."""

    def __init__(
        self, run: RunInputs, constants: step.StepConstants, devices: Devices, steps_per_dispatch: int
    ) -> None:
        super().__init__([run], steps_per_dispatch)
        self._spec, self._slots, self._state, self._constants = devices.replicate(
            (run.spec, run.slots, run.state, constants)
        )
        self._devices = devices

    @staticmethod
    def precompile(
        spec: step.TrainStepSpec,
        constants: step.StepConstants,
        state: TrainState,
        batches: Sequence[TrainBatch],
        devices: Devices,
    ) -> None:
        """Starts compiling what `advance` runs on one of `batches` for each step. The arguments may be shapes."""
        inputs = describe_arrays((spec, constants, state), devices.replicated)
        batches = describe_arrays(batches, devices.batch_sharded)
        if len(batches) > 1:
            is_active = describe_arrays(np.ones(len(batches), bool), devices.replicated)
            _scan.precompile(*inputs, batches, is_active, deterministic=spec.deterministic)
        else:
            _apply.precompile(*inputs, batches[0], None, deterministic=spec.deterministic)

    def get_state(self, index: int) -> TrainState:
        return self._state

    def clear_tallies(self, indices: Sequence[int]) -> None:
        if indices:
            self._state = clear_tally(self._state, self._devices)

    def _set_state(self, index: int, state: TrainState) -> None:
        self._state = state

    def _take_steps(self, dispatches: Mapping[int, Dispatch]) -> Mapping[int, Any]:
        (steps, batches), deterministic = dispatches[0], self._deterministic
        inputs = self._spec, self._constants._replace(slots=self._slots[get_image_size(batches)]), self._state
        if self._steps_per_dispatch > 1:
            is_active = self._devices.replicate(self._mark_active_steps(steps))
            self._state, flags = _scan(*inputs, batches, is_active, deterministic=deterministic)
        else:
            accumulator = None
            for batch in batches[:-1]:
                accumulator = _accumulate(*inputs, batch, accumulator, deterministic=deterministic)
            self._state, flags = _apply(*inputs, batches[-1], accumulator, deterministic=deterministic)
        return {0: flags}


def align_steps(steps: range, steps_per_dispatch: int) -> range:
    """Returns the steps of the program call that takes `steps`. A call starts at a multiple of its length."""
    start = steps.start - steps.start % steps_per_dispatch
    return range(start, start + steps_per_dispatch)


def clear_tally(state: TrainState, devices: Devices) -> TrainState:
    return state._replace(tally=devices.replicate(dict.fromkeys(state.tally, np.float32(0))))


def get_image_size(batches: Sequence[TrainBatch]) -> Size:
    _, height, width, _ = batches[0].images.shape
    return width, height
