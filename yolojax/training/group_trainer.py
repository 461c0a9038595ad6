"""A trainer whose one program advances several runs, each with its own seed, hyperparameters and batches."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding
from jaxtyping import Array, Bool

from yolojax.records import TrainBatch
from yolojax.runtime.compilation import JittedFunction
from yolojax.runtime.devices import Devices, describe_arrays
from yolojax.store.state import TrainState
from yolojax.training import step
from yolojax.training.trainer import Dispatch, RunInputs, Trainer, get_image_size


class GroupTrainer(Trainer):
    """Trains `runs`, whose arrays have equal shapes, in a program for `width` runs. They share `constants`.

    Only `width` can show in a run's result. Copies of the first run fill the unused indices, and never take a step.
    """

    def __init__(
        self, runs: Sequence[RunInputs], constants: step.StepConstants, width: int, steps_per_dispatch: int
    ) -> None:
        super().__init__(runs, steps_per_dispatch)
        self._width, self._devices = width, Devices(width)
        self._runs_per_device, self._run_devices = width // self._devices.count, list_run_devices(width)
        filled = [(run.spec, run.slots, run.state) for run in (*runs, *[runs[0]] * (width - len(runs)))]
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *filled)
        self._specs, self._slots, self._states = self._devices.shard(stacked)
        self._constants, self._state_shards = self._devices.replicate(constants), None

    @staticmethod
    def precompile(
        spec: step.TrainStepSpec,
        constants: step.StepConstants,
        state: TrainState,
        batches: Sequence[TrainBatch],
        width: int,
    ) -> None:
        """Starts compiling the program for `width` runs like the one of these arguments, which may be shapes."""
        _scan_group.precompile(
            *describe_group_arguments(spec, constants, state, batches, width), deterministic=spec.deterministic
        )

    def get_state(self, index: int) -> TrainState:
        self._state_shards = self._state_shards or self._devices.split_shards(self._states)
        return self._select_run(self._state_shards, index)

    def clear_tallies(self, indices: Sequence[int]) -> None:
        if indices:
            is_selected = self._devices.shard(np.isin(range(self._width), indices))
            self._replace_states(self._states._replace(tally=_clear_tallies(self._states.tally, is_selected)))

    def _set_state(self, index: int, state: TrainState) -> None:
        shards, (device_index, offset) = self._devices.split_shards(self._states), divmod(index, self._runs_per_device)
        shards[device_index] = _update_run(shards[device_index], state, offset)
        self._replace_states(self._devices.join_shards(shards))

    def _take_steps(self, dispatches: Mapping[int, Dispatch]) -> Mapping[int, Any]:
        """Calls the program once for each shape of batch, since more padding for a run would change its rounding."""
        by_shape = defaultdict(dict)
        for index, dispatch in dispatches.items():
            by_shape[get_image_size(dispatch.batches), dispatch.batches[0].objects.valid.shape][index] = dispatch
        flags = {}
        for (size, _), active in by_shape.items():
            is_active = np.zeros((self._width, self._steps_per_dispatch), bool)
            for index, (steps, _) in active.items():
                is_active[index] = self._mark_active_steps(steps)
            constants = self._constants._replace(slots=self._slots[size])
            inputs = self._specs, constants, self._states, self._stack_batches(active), self._devices.shard(is_active)
            states, stacked_flags = _scan_group(*inputs, self._devices.batch_sharded, deterministic=self._deterministic)
            self._replace_states(states)
            flag_shards = self._devices.split_shards(stacked_flags)
            flags |= {index: self._select_run(flag_shards, index) for index in active}
        return flags

    def _stack_batches(self, dispatches: Mapping[int, Dispatch]) -> list[TrainBatch]:
        """A run without a dispatch gets the batches of another, whose result is discarded."""
        shards, substitute = [], next(iter(dispatches.values())).batches
        for start in range(0, self._width, self._runs_per_device):
            indices = range(start, start + self._runs_per_device)
            if any(index not in dispatches for index in indices):
                substitute = jax.device_put(substitute, self._run_devices[start].batch_sharded)
            shards.append(
                _stack_runs([dispatches[index].batches if index in dispatches else substitute for index in indices])
            )
        return self._devices.join_shards(shards)

    def _select_run(self, shards: Sequence[Any], index: int) -> Any:
        device_index, offset = divmod(index, self._runs_per_device)
        return _select_from_shard(shards[device_index], offset, self._run_devices[index].replicated)

    def _replace_states(self, states: TrainState) -> None:
        self._states, self._state_shards = states, None


def list_run_devices(width: int) -> list[Devices]:
    """Returns the one device of each run, in a program for `width` runs."""
    devices = Devices(width)
    return [member for member in devices.members for _ in range(width // devices.count)]


def describe_group_arguments(
    spec: step.TrainStepSpec,
    constants: step.StepConstants,
    state: TrainState,
    batches: Sequence[TrainBatch],
    width: int,
) -> tuple[Any, ...]:
    """Returns the shapes of the arguments of `scan_group_steps`, for `width` runs like the one of these arguments."""
    devices = Devices(width)
    of_one_run = describe_arrays(
        (spec, constants.slots, state, batches, np.ones(len(batches), bool)), devices.replicated
    )
    specs, slots, *others = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct((width, *leaf.shape), leaf.dtype, sharding=devices.batch_sharded), of_one_run
    )
    return specs, describe_arrays(constants, devices.replicated)._replace(slots=slots), *others, devices.batch_sharded


def _select_row(stacked: Any, offset: int, sharding: NamedSharding) -> Any:
    return jax.lax.with_sharding_constraint(jax.tree.map(lambda array: array[offset], stacked), sharding)


def _update_row(stacked: Any, row: Any, offset: int) -> Any:
    return jax.tree.map(lambda array, values: array.at[offset].set(values), stacked, row)


def _clear_rows(tally: dict[str, Array], is_selected: Bool[Array, "runs"]) -> dict[str, Array]:
    return {name: jnp.where(is_selected, 0, sums) for name, sums in tally.items()}


_scan_group = JittedFunction(
    step.scan_group_steps, "the training steps", static_argnames="sharding", donate_argnames="states"
)
_select_from_shard = JittedFunction(_select_row, static_argnames="sharding")
_stack_runs, _update_run, _clear_tallies = map(JittedFunction, (step.stack_trees, _update_row, _clear_rows))
