"""Runs each component before training starts, mostly on shapes alone, so that a mistake shows with its line."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import FrozenInstanceError, replace
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

from yolojax.config import python_files
from yolojax.config.components import Code, find_user_files
from yolojax.config.resolved import ResolvedConfig
from yolojax.data.batches import Batches, bucket
from yolojax.data.padding import make_object_shapes
from yolojax.detection.loss import COUNT_NAMES, DetectionLoss, LossSums
from yolojax.detection.outputs import Readout
from yolojax.detection.slots import Slots
from yolojax.models.registry import NMS
from yolojax.networks.pure import PureNetwork, Weights
from yolojax.nms.kept import Kept
from yolojax.nms.suppressions import Limits, Suppression
from yolojax.records import MAIN, Size, TrainBatch
from yolojax.store.state import TrainState
from yolojax.training.builders import build_callbacks
from yolojax.training.callbacks import Callback
from yolojax.training.optimizers import OptimizerWrapper
from yolojax.training.registry import CALLBACK, METHOD, OPTIMIZER, REGISTRIES, SCHEDULE, TRANSFORM
from yolojax.training.step import StepConstants, TrainStepSpec, accumulate_gradients, compute_loss, initialize_state

Shape = jax.ShapeDtypeStruct

SLOT_COUNT, TRANSFORMED_STEPS = 99, 2
LOSS_KEYS = ("parameterization", "assigner", "box_loss", "class_loss", "loss.extra")
MUTATION_MESSAGE = (
    "a component must not modify itself, since its attributes are neither traced nor checkpointed. Keep state in a"
    " train.method, which returns it from `compute_loss`"
)


def validate_components(
    config: ResolvedConfig,
    code: Code,
    spec: TrainStepSpec,
    constants: StepConstants,
    batches: Batches,
    batch: TrainBatch,
) -> tuple[str, ...]:
    """Raises InputError for a component that cannot train. Returns the names of the loss terms of `spec.method`.

    The built-in optimizers, schedules and suppressions work with any config, so only a user's are run. `batch`
    holds the shapes of a micro-batch.
    """
    files, model = find_user_files(config), spec.model
    trainable = spec.split_frozen(model.network.shapes)[0]

    def wrap_errors(*keys: str) -> AbstractContextManager[None]:
        subject = " with ".join(f"{key} {config[key]:.100}" for key in keys if config[key])
        return python_files.wrap_user_errors(subject, *files.values())

    def run_check(keys: Sequence[str], check: Callable[[], Any]) -> Any:
        with wrap_errors(*keys):
            return _call_without_mutation([REGISTRIES[key].build(config, code) for key in keys if key in files], check)

    with wrap_errors("backbone", "neck", "head"):
        outputs, *_ = [trace_network(model.network, model.get_input_size(size)) for size in batches.sizes]
    output_shapes = tuple((name, output.shape[2:]) for name, output in outputs.items())
    trace_loss = _trace_loss if files.keys() & LOSS_KEYS else _trace_built_in_loss
    run_check(LOSS_KEYS, partial(trace_loss, spec.loss, output_shapes))
    if NMS.key in files:
        run_check([NMS.key], partial(_trace_suppression, model.suppress, model.readout))
    if files.keys() & {OPTIMIZER.key, SCHEDULE.key}:
        run_check([OPTIMIZER.key, SCHEDULE.key], partial(_check_optimizer, spec.optimizer, trainable.params))
    if TRANSFORM.key in files:
        run_check([TRANSFORM.key], partial(_check_transform, batches))
    if config.train.method:
        spec = replace(
            spec, term_names=run_check([METHOD.key], partial(_trace_method, spec, constants, trainable, batch))
        )
    if METHOD.key in files:
        with wrap_errors(METHOD.key):  # Its loss must be differentiable, too.
            jax.eval_shape(
                accumulate_gradients, spec, constants, initialize_state.eval_shape(spec, constants, trainable), batch
            )
    for callback in build_callbacks(config, code):
        with CALLBACK.wrap_errors(config):
            _trace_edit(callback.wrapped, initialize_state.eval_shape(spec, constants, trainable))
    return spec.term_names


@cache
def trace_network(network: PureNetwork, size: Size) -> dict[str, Shape]:
    """Returns the shapes of the outputs of `network` for two images of `size`."""
    if not all(jnp.issubdtype(array.dtype, jnp.floating) for array in jax.tree.leaves(network.shapes)):
        raise ValueError("it holds whole numbers as state, which the EMA cannot average")
    outputs, _ = jax.eval_shape(
        partial(network.apply, training=True), network.shapes, Shape((2, *size[::-1], 3), "uint8")
    )
    if MAIN not in outputs:
        raise ValueError(f"none of its outputs is named {MAIN!r}")
    return outputs


def _call_without_mutation(components: Sequence[Any], call: Callable[[], Any]) -> Any:
    """Only the second call must leave `components` unchanged, since the first may fill a cache."""

    def describe_attributes() -> str:
        attributes = [getattr(component, "__dict__", {}) for component in components]
        if any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(attributes)):
            raise ValueError(MUTATION_MESSAGE)
        return repr(attributes)

    try:
        result = call()
        if components and describe_attributes() != (call(), describe_attributes())[1]:
            raise ValueError(MUTATION_MESSAGE)
    except (FrozenInstanceError, jax.errors.UnexpectedTracerError) as error:
        raise ValueError(MUTATION_MESSAGE).with_traceback(error.__traceback__) from None
    return result


def _trace_loss(loss: DetectionLoss, output_shapes: Sequence[tuple[str, tuple[int, ...]]]) -> None:
    arrays: Any = [Shape((SLOT_COUNT, 2), "float32")] * len(Slots._fields)
    outputs = {name: Shape((SLOT_COUNT, *shape), "float32") for name, shape in output_shapes}
    jax.eval_shape(loss.readout.initial_bias, Slots(*arrays))
    # A new `partial` is traced again, where JAX would have cached the trace of the method itself.
    sums = jax.eval_shape(
        partial(loss.of_image), outputs, Slots(*arrays), make_object_shapes((bucket(1),), loss.readout.landmarks)
    )
    if loss.extra is not None and getattr(sums.terms["extra"], "shape", None) != ():
        raise ValueError("loss.extra must give one number for an image")


_trace_built_in_loss = cache(_trace_loss)


def _trace_method(
    spec: TrainStepSpec, constants: StepConstants, trainable: Weights, batch: TrainBatch
) -> tuple[str, ...]:
    state = initialize_state.eval_shape(spec, constants, trainable)
    if any(jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key) for leaf in jax.tree.leaves(state.method_state)):
        raise ValueError("its state cannot hold a random key. Use `inputs.rng`, which is new for each step")
    sums, _, method_state = jax.eval_shape(partial(compute_loss), spec, constants, state, batch)
    if not isinstance(sums, LossSums) or any(leaf.shape for leaf in jax.tree.leaves(sums)):
        raise ValueError("`compute_loss` must return a LossSums of scalars, as `inputs.compute_detection_loss()` does")
    if sums.counts.keys() != set(COUNT_NAMES):
        raise ValueError(f"the `counts` of its loss must be {COUNT_NAMES}. Keep other figures in its state")
    if not _have_same_shapes(method_state, state.method_state):
        raise ValueError("`compute_loss` must return a state with the shapes and types of `init_state`")
    return tuple(name for name in dict.fromkeys([*spec.term_names, *sums.terms]) if name in sums.terms)


def _trace_suppression(suppress: Suppression, readout: Readout) -> None:
    row_count, column_count = 2 * SLOT_COUNT * readout.classes, 4 + 3 * readout.landmarks  # More rows than pairs.
    boxes, scores = (Shape((2, SLOT_COUNT, width), "float32") for width in (column_count, readout.classes))
    kept = jax.eval_shape(
        lambda boxes, scores, *thresholds: suppress(boxes, scores, Limits(*thresholds, row_count, 0.5)),
        boxes,
        scores,
        0.25,
        0.5,
    )
    expected = [(2, row_count, column_count), *[(2, row_count)] * 3]
    if not isinstance(kept, Kept) or [array.shape for array in kept] != expected:
        raise ValueError("it must give a Kept with max_detections rows for each image, and all the boxes' columns")


def _check_optimizer(optimizer: OptimizerWrapper, params: dict[str, Any]) -> None:
    def take_step(optimizer: OptimizerWrapper, params: dict[str, Any]) -> Any:
        opt_state = optimizer.initialize_state(params)
        return opt_state, optimizer.compute_updates(params, params, opt_state, jnp.zeros((), int))[1]

    if not _have_same_shapes(*jax.eval_shape(take_step, optimizer, params)):
        raise ValueError("a step must keep the shapes and types of its state")
    rates = np.asarray(jax.vmap(optimizer.compute_rate)(np.linspace(0, optimizer.hyper.steps - 1, 1000).astype(int)))
    if rates.ndim != 1 or not (np.isfinite(rates) & (rates >= 0)).all():
        raise ValueError("the rate must be one finite number of 0 or more at every step")


def _check_transform(batches: Batches) -> None:
    for step in range(TRANSFORMED_STEPS):
        first, second = (batches.at(step, slice(8)) for _ in range(2))
        if not jax.tree.all(jax.tree.map(np.array_equal, first, second)):
            raise ValueError(
                "it gave two results for one input, so a run could not resume. Draw only from its `rng`, take other"
                " samples and the step from its `context`, and keep state in a train.method."
            )


def _trace_edit(callback: Callback, state: TrainState) -> None:
    has_edit = type(callback).edit is not Callback.edit
    if not isinstance(callback.edit_every, int) or callback.edit_every < 0 or (has_edit and not callback.edit_every):
        raise ValueError("for `edit` to be called, edit_every must be a whole number of 1 or more")
    if not _have_same_shapes(jax.eval_shape(callback.edit, state), state):
        raise ValueError("`edit` must give a TrainState of the shapes and types that it got")


def _have_same_shapes(first: Any, second: Any) -> bool:
    first_shapes, second_shapes = (
        [(path, leaf.shape, leaf.dtype) for path, leaf in jax.tree.leaves_with_path(tree)] for tree in (first, second)
    )
    return first_shapes == second_shapes
