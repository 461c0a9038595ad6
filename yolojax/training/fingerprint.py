"""Fingerprints of a run's training code on fixed inputs. models/fingerprint.py has those of the model."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from yolojax.boxes import from_centre
from yolojax.data.augment import Transform, TransformContext, apply_transform
from yolojax.data.batches import Batches
from yolojax.detection.loss import COUNT_NAMES, DetectionLoss
from yolojax.detection.slots import Slots, make_slots
from yolojax.models.fingerprint import (
    IMAGE_SIZE,
    LEVELS,
    SPREADS,
    Fingerprints,
    compute_fingerprint,
    make_fixed_noise,
    make_fixed_outputs,
    make_fixed_pixels,
    run_once,
)
from yolojax.networks.pure import Weights
from yolojax.records import MAIN, Objects
from yolojax.training.optimizers import Bfloat16Muon, Muon, OptimizerWrapper
from yolojax.training.step import TrainStepSpec

OBJECT_COUNT, OPTIMIZER_STEPS = 32, 24
TRANSFORM_CALLS = 32  # A transform may act only occasionally.


def fingerprint_training(
    spec: TrainStepSpec, output_shapes: Mapping[str, Any], initialize_weights: Weights, batches: Batches
) -> Fingerprints:
    readout = spec.loss.readout
    magnitudes = [np.sqrt(np.square(np.asarray(array)).mean()) for array in jax.tree.leaves(initialize_weights)]
    other_outputs = tuple((name, output.shape[2:]) for name, output in output_shapes.items() if name != MAIN)
    fingerprints = {
        "assigner or loss": _fingerprint_loss(spec.loss, other_outputs),
        "optimizer or schedule": _fingerprint_optimizer(spec.optimizer, spec.model.network.frozen),
        "initial weights": compute_fingerprint(np.array(magnitudes)),
        "augmentation": compute_fingerprint(batches.warps_at(0)),
    }
    if transform := batches.augmentation.extra:
        fingerprints["augment.extra"] = _fingerprint_transform(transform, readout.landmarks, readout.classes)
    return fingerprints


def _fingerprint_transform(transform: Transform, landmark_count: int, class_count: int) -> list[float]:
    """Uses the differences from its inputs, so that a small patch shows too."""
    objects, differences = _make_fixed_objects(landmark_count, class_count), []
    padding = transform.max_added_objects
    padded = jax.tree.map(lambda array: np.pad(array[0], [(0, padding)] + [(0, 0)] * (array.ndim - 2)), objects)
    inputs = make_fixed_pixels("image", (*IMAGE_SIZE[::-1], 3)), padded
    sample = (
        make_fixed_pixels("sample", inputs[0].shape),
        jax.tree.map(lambda array: array[1, objects.valid[1]], objects),
    )
    for seed in range(TRANSFORM_CALLS):
        context = TransformContext(seed, seed / TRANSFORM_CALLS, lambda: jax.tree.map(np.copy, sample))
        result = apply_transform(
            transform, np.random.default_rng(seed), *jax.tree.map(np.copy, inputs), context=context
        )
        pairs = zip(jax.tree.leaves(result), jax.tree.leaves(inputs), strict=True)
        differences += [np.subtract(new, old, dtype=float) for new, old in pairs]
    return compute_fingerprint(differences)


@cache
def _fingerprint_loss(loss: DetectionLoss, other_outputs: tuple[tuple[str, tuple[int, ...]], ...]) -> list[float]:
    readout = loss.readout

    def compute_total(outputs: jax.Array, slots: Slots, objects: Objects) -> Any:
        main = outputs + readout.initial_bias(slots)
        others = {name: jnp.resize(main[::-1], (*main.shape[:2], *shape)) for name, shape in other_outputs}
        sums = loss.of_batch({MAIN: main} | others, slots, objects)
        return sums.total, [*map(sums.terms.get, loss.term_names), sums.weight, *map(sums.counts.get, COUNT_NAMES)]

    inputs = (
        make_fixed_outputs(readout),
        make_slots(IMAGE_SIZE, LEVELS),
        _make_fixed_objects(readout.landmarks, readout.classes),
    )
    return compute_fingerprint(run_once(jax.grad(compute_total, has_aux=True), *inputs))


@cache
def _fingerprint_optimizer(optimizer: OptimizerWrapper, frozen: tuple[str, ...]) -> list[float]:
    if optimizer.optimizer == Bfloat16Muon():  # A fingerprint must be the same on all hardware.
        optimizer = replace(optimizer, optimizer=Muon())
    shapes: Any = {"backbone.probe.kernel": (3, 3, 2, 4), "probe.kernel": (4, 3), "probe.bias": (3,)}
    shapes = {name: shapes[name] for name in Weights(shapes, {}).split(frozen)[0].params}
    params = {name: make_fixed_noise(name, shape) for name, shape in shapes.items()}
    scales = np.exp(make_fixed_noise("sizes", (OPTIMIZER_STEPS,)))  # They vary, so that the optimizer's state shows.
    gradients = {
        name: np.moveaxis(make_fixed_noise(f"gradients of {name}", (*shape, OPTIMIZER_STEPS)) * scales, -1, 0)
        for name, shape in shapes.items()
    }
    return compute_fingerprint(run_once(_take_steps, optimizer, params, gradients))


def _take_steps(optimizer: OptimizerWrapper, params: Any, gradients: Any) -> Any:
    def take_step(opt_state: Any, inputs: tuple[Any, jax.Array]) -> tuple[Any, Any]:
        updates, opt_state = optimizer.compute_updates(params, inputs[0], opt_state, inputs[1])
        return opt_state, jax.tree.map(lambda update: update / optimizer.compute_rate(0), updates)

    _, updates = jax.lax.scan(take_step, optimizer.initialize_state(params), (gradients, jnp.arange(OPTIMIZER_STEPS)))
    rates = jax.vmap(optimizer.compute_rate)(optimizer.hyper.steps * np.linspace(0.01, 0.99, 16))
    return updates, jnp.repeat(rates / optimizer.hyper.learning_rate, OPTIMIZER_STEPS)  # Repeated to weigh as much.


def _make_fixed_objects(landmark_count: int, class_count: int) -> Objects:
    shape = len(SPREADS), OBJECT_COUNT
    centres = (0.5 + 0.5 * np.tanh(make_fixed_noise("centres", (*shape, 2)))) * IMAGE_SIZE
    boxes = from_centre(centres, 20 * np.exp(make_fixed_noise("sizes", (*shape, 2)), dtype=float)).clip(
        0, IMAGE_SIZE * 2
    )
    points = centres[:, :, None] + 5 * make_fixed_noise("points", (*shape, landmark_count, 2))
    landmarks = np.concatenate([points, points[..., :1] % 4 > 1], -1) if landmark_count else None
    index = np.arange(math.prod(shape)).reshape(shape)
    arrays: Any = boxes.astype(np.float32), index % class_count, index % 3 == 0, index % 30 == 1, landmarks
    return Objects(*arrays)
