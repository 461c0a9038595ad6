"""A trainer that calls one run's program for several runs at once, each from a thread of its own."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from yolojax.runtime.devices import Devices
from yolojax.store.state import TrainState
from yolojax.training.step import StepConstants
from yolojax.training.trainer import Dispatch, RunInputs, SingleRunTrainer, Trainer


class ConcurrentTrainer(Trainer):
    """Keeps a CPU's cores busy, which one small network cannot. Each of `runs` gets the bits that it would alone."""

    def __init__(
        self, runs: Sequence[RunInputs], constants: StepConstants, devices: Devices, steps_per_dispatch: int
    ) -> None:
        super().__init__(runs, steps_per_dispatch)
        self._trainers = [SingleRunTrainer(run, constants, devices, steps_per_dispatch) for run in runs]
        self._threads = ThreadPoolExecutor(len(runs), "trainer")

    def get_state(self, index: int) -> TrainState:
        return self._trainers[index].get_state(0)

    def clear_tallies(self, indices: Sequence[int]) -> None:
        for index in indices:
            self._trainers[index].clear_tallies([0])

    def _set_state(self, index: int, state: TrainState) -> None:
        self._trainers[index]._set_state(0, state)

    def _take_steps(self, dispatches: Mapping[int, Dispatch]) -> Mapping[int, Any]:
        flags = self._threads.map(
            lambda index: self._trainers[index]._take_steps({0: dispatches[index]})[0], dispatches
        )
        return dict(zip(dispatches, flags, strict=True))
