"""One training step as pure functions: network, assignment, loss, optimizer and EMA."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from yolojax.detection.loss import COUNT_NAMES, DetectionLoss, LossSums
from yolojax.detection.slots import Slots
from yolojax.models.model import Model, StepRngs
from yolojax.networks.kernels import stacked_kernel_forms
from yolojax.networks.pure import Weights
from yolojax.records import STATIC, TrainBatch
from yolojax.store.state import TrainState
from yolojax.training.method import FixedModel, MethodInputs, MethodSetup, TrainingMethod
from yolojax.training.optimizers import Arrays, OptimizerWrapper, Scalar

METHOD_PREFIX = "method."  # Of a method's parameters, among those that the optimizer gets.
SETUP_STEP = np.uint32(2**32 - 1)  # For the random numbers before training. No step has that number.
METHOD_STREAM = 2**20  # Beyond the index of any micro-batch.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TrainStepSpec:
    """What defines a run's step. Runs whose static fields are equal share one compiled program."""

    model: Model = field(metadata=STATIC)
    method: TrainingMethod = field(metadata=STATIC)
    loss: DetectionLoss
    term_names: tuple[str, ...] = field(metadata=STATIC)  # Of the loss that `method` returns.
    optimizer: OptimizerWrapper
    ema_decay: float
    seed: int  # Of the random numbers within a step.
    micro_batch_count: int = field(metadata=STATIC)
    deterministic: bool = field(metadata=STATIC)

    def split_frozen(self, weights: Weights) -> tuple[Weights, Weights]:
        """Returns the trainable part of `weights` and the frozen part."""
        return weights.split(self.model.network.frozen)


class StepConstants(NamedTuple):
    """The arrays that a step reads and never changes."""

    frozen_weights: Weights
    method_frozen: Any  # The result of `TrainingMethod.load_frozen`.
    slots: Slots


class GradientAccumulator(NamedTuple):
    """The result of a step's micro-batches so far. `gradients` and `sums` are not yet normalised."""

    gradients: Arrays
    sums: LossSums
    batch_stats: Arrays
    method_state: Any
    micro_batch_count: Int[Array, ""]


@jax.jit
def initialize_state(spec: TrainStepSpec, constants: StepConstants, weights: Weights) -> TrainState:
    """`weights` are the trainable initial weights."""
    student = FixedModel(spec.model, weights.merge(constants.frozen_weights), constants.slots)
    setup = MethodSetup(_make_key(spec.seed, SETUP_STEP), student, weights, constants.method_frozen)
    method_params, method_state = spec.method.init_params(setup), spec.method.init_state(setup)
    opt_state = spec.optimizer.initialize_state(_join_params(weights, method_params))
    names = "steps", "learning_rate", *(f"loss_{name}" for name in spec.term_names), *COUNT_NAMES
    tally = {name: jnp.zeros(()) for name in names}
    ema = jax.tree.map(jnp.copy, weights)
    return TrainState(jnp.zeros((), int), weights, ema, opt_state, tally, method_params, method_state)


def compute_loss(
    spec: TrainStepSpec, constants: StepConstants, state: TrainState, batch: TrainBatch, micro_batch_index: Any = 0
) -> tuple[LossSums, Arrays, Any]:
    """Returns the loss of `batch`, and the trainable `batch_stats` and the method's state after it."""
    step_key = _make_key(spec.seed, state.step)
    rngs = StepRngs(slots=step_key, dropout=jax.random.fold_in(step_key, micro_batch_index))
    student, ema = (
        FixedModel(spec.model, weights.merge(constants.frozen_weights), constants.slots)
        for weights in (state.weights, state.ema)
    )
    run_pass = partial(spec.model.run_training_pass, student.weights, constants.slots)
    result, batch_stats = run_pass(batch, rngs)
    inputs = MethodInputs(
        step=state.step,
        total_steps=jnp.asarray(spec.optimizer.hyper.steps),
        rng=jax.random.fold_in(step_key, METHOD_STREAM + micro_batch_index),
        micro_batch_count=spec.micro_batch_count,
        batch=batch,
        **result._asdict(),
        student=jax.lax.stop_gradient(student),
        run_student=lambda view: run_pass(view, rngs._replace(dropout=jax.random.fold_in(rngs.dropout, 1)))[0],
        ema=ema,
        params=state.method_params,
        frozen=constants.method_frozen,
        loss=spec.loss,
    )
    sums, method_state = spec.method.compute_loss(inputs, state.method_state)
    return sums, {name: batch_stats[name] for name in state.weights.batch_stats}, method_state


def accumulate_gradients(
    spec: TrainStepSpec,
    constants: StepConstants,
    state: TrainState,
    batch: TrainBatch,
    accumulator: GradientAccumulator | None = None,
) -> GradientAccumulator:
    """Adds the micro-batch `batch` to `accumulator`, which is None for the first of a step."""
    index = accumulator.micro_batch_count if accumulator else jnp.zeros((), int)
    if accumulator:
        state = _update_state(state, {}, accumulator)

    def compute_total(params: Arrays) -> tuple[Scalar, tuple[LossSums, Arrays, Any]]:
        result = compute_loss(spec, constants, _update_state(state, params), batch, index)
        return result[0].total, result

    params = _join_params(state.weights, state.method_params)
    gradients, (sums, batch_stats, method_state) = jax.grad(compute_total, has_aux=True)(params)
    if accumulator:
        gradients, sums = optax.tree.add((gradients, sums), (accumulator.gradients, accumulator.sums))
    return GradientAccumulator(gradients, sums, batch_stats, method_state, index + 1)


def accumulate_and_apply_gradients(
    spec: TrainStepSpec,
    constants: StepConstants,
    state: TrainState,
    batch: TrainBatch,
    accumulator: GradientAccumulator | None = None,
) -> tuple[TrainState, Bool[Array, ""]]:
    """Completes a step with its last micro-batch. Returns the next state, and whether the gradient was finite."""
    accumulator = accumulate_gradients(spec, constants, state, batch, accumulator)
    sums, params = accumulator.sums, _join_params(state.weights, state.method_params)
    gradients = optax.tree.scale(1 / sums.normaliser, accumulator.gradients)
    updates, opt_state = spec.optimizer.compute_updates(params, gradients, state.opt_state, state.step)
    updated = _update_state(state, optax.tree.add(params, updates), accumulator)

    # Early in a run, the EMA covers only the last tenth of the steps.
    decay = jnp.minimum(spec.ema_decay, (1 + state.step) / (10 + state.step))
    ema = jax.tree.map(lambda old, new: old + (1 - decay) * (new - old), state.ema, updated.weights)

    terms = {f"loss_{name}": term / sums.normaliser for name, term in sums.terms.items()}
    metrics = {"steps": 1, "learning_rate": spec.optimizer.compute_rate(state.step), **terms, **sums.counts}
    tally = optax.tree.add(state.tally, metrics)
    is_finite = jnp.isfinite(sums.total + optax.tree.norm(gradients))
    return updated._replace(step=state.step + 1, ema=ema, opt_state=opt_state, tally=tally), is_finite


def scan_train_steps(
    spec: TrainStepSpec,
    constants: StepConstants,
    state: TrainState,
    batches: Sequence[TrainBatch],
    is_active: Bool[Array, "steps"],
) -> tuple[TrainState, Bool[Array, "steps"]]:
    """Takes a step for each of `batches`. An inactive one changes nothing, so one program can stop at any step."""

    def take_step(state: TrainState, inputs: tuple[TrainBatch, Bool[Array, ""]]) -> tuple[TrainState, Bool[Array, ""]]:
        updated, is_finite = accumulate_and_apply_gradients(spec, constants, state, inputs[0])
        return optax.tree.where(inputs[1], updated, state), is_finite | ~inputs[1]

    return jax.lax.scan(take_step, state, (stack_trees(batches), is_active))


def scan_group_steps(
    specs: TrainStepSpec,
    constants: StepConstants,
    states: TrainState,
    batches: Sequence[TrainBatch],
    is_active: Bool[Array, "runs steps"],
    sharding: NamedSharding,
) -> tuple[TrainState, Bool[Array, "runs steps"]]:
    """`scan_train_steps` for several runs, which `sharding` divides among devices that never communicate.

    All arrays have a leading axis of runs, except those of `constants` other than its `slots`.
    """
    axes = 0, StepConstants(None, None, 0), 0, 0, 0  # ty: ignore[invalid-argument-type]
    partitions = jax.tree.map(
        lambda axis: sharding.spec if axis == 0 else PartitionSpec(), axes, is_leaf=lambda axis: axis is None
    )
    scan_runs = jax.shard_map(
        jax.vmap(scan_train_steps, axes),
        mesh=sharding.mesh,
        in_specs=partitions,
        out_specs=sharding.spec,
        check_vma=False,
    )
    with stacked_kernel_forms():
        return scan_runs(specs, constants, states, batches, is_active)


def stack_trees(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *arrays: jnp.stack(arrays), *trees)


def _make_key(seed: Any, step: Any) -> PRNGKeyArray:
    return jax.random.wrap_key_data(jnp.array([seed, step], "uint32"), impl="threefry2x32")


def _join_params(weights: Weights, method_params: Arrays) -> Arrays:
    return weights.params | {METHOD_PREFIX + name: array for name, array in method_params.items()}


def _update_state(state: TrainState, params: Arrays, accumulator: GradientAccumulator | None = None) -> TrainState:
    """Returns `state` with those of the joined `params` that are given, and with the state in `accumulator`."""
    method_params = {name: params.get(METHOD_PREFIX + name, array) for name, array in state.method_params.items()}
    weights = state.weights.replaced(params | (accumulator.batch_stats if accumulator else {}))
    method_state = (accumulator or state).method_state
    return state._replace(weights=weights, method_params=method_params, method_state=method_state)
