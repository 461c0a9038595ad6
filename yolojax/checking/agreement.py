"""Each stage of training and detecting, as this machine's devices compute it, against plain float32 on the CPU.

Both sides of a stage get the same inputs, so that an error shows in the stage that makes it.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from yolojax.boxes import iou
from yolojax.data.warping import paint
from yolojax.detection.loss import DetectionLoss
from yolojax.detection.outputs import Predictions
from yolojax.detection.slots import Slots
from yolojax.networks.kernels import plain_forms
from yolojax.networks.pure import PureNetwork, Weights
from yolojax.nms import nms
from yolojax.records import MAIN, Objects
from yolojax.runtime.compilation import JittedFunction, on_cpu
from yolojax.runtime.devices import Devices
from yolojax.training.plan import Plan

# Relative errors. TF32 in place of float32 would give about 1e-3.
OF_VALUES = {"float32": 1e-4, "bfloat16": 0.1}
OF_GRADIENTS = {"float32": 1e-3, "bfloat16": 0.5}
OF_PIXELS = 5e-3  # Half a grey level, since OpenCV interpolates and tints in fixed point.
OVERLAP, MOST_KEPT = 0.50001, 300


class Agreement(NamedTuple):
    name: str
    error: float
    tolerance: float


def compare_stages(exact: Plan, networks: dict[str, PureNetwork], weights: Weights) -> Iterator[Agreement]:
    """`exact` is a plan in float32, and `networks` holds its network in each precision that is to be checked."""
    batches, loss, slots = exact.make_batches(), exact.step_spec.loss, exact.make_slots(exact.config.image_size)
    (images, objects), reference = batches.at(0), exact.step_spec.model.network
    devices = Devices(len(images))

    def on_devices(function: Callable[..., Any], shared: Any, by_image: Any) -> Any:
        return jax.device_get(JittedFunction(function)(devices.replicate(shared), devices.shard(by_image)))

    outputs = _plainly(partial(_infer, reference), weights, images)
    terms, slopes = _plainly(partial(_loss_and_slopes, loss), slots, (outputs, objects))
    gradients = _plainly(partial(_backpropagate, reference), weights, (images, slopes))
    usual = outputs.mean((0, 1))  # The biases are most of an output, and would hide an error in the rest.
    for precision, network in networks.items():
        found = on_devices(partial(_infer, network), weights, images)
        yield Agreement(f"network in {precision}", _error(found - usual, outputs - usual), OF_VALUES[precision])
        found = on_devices(partial(_backpropagate, network), weights, (images, slopes))
        yield Agreement(f"network's gradients in {precision}", _error(found, gradients), OF_GRADIENTS[precision])

    found_terms, found_slopes = on_devices(partial(_loss_and_slopes, loss), slots, (outputs, objects))
    yield Agreement("loss", _error(found_terms, terms), OF_VALUES["float32"])
    yield Agreement("loss's gradients", _error(found_slopes, slopes), OF_GRADIENTS["float32"])

    warped = on_devices(partial(paint, size=batches.size_at(0)), batches.all_pixels(), batches.warps_at(0)[0])
    yield Agreement("warping", _error(warped, images), OF_PIXELS)

    predictions = _plainly(lambda own_slots, own: loss.readout.read(own, own_slots), slots, outputs)
    boxes = predictions.boxes.round()  # So that no overlap lies within rounding of the threshold.
    kept = on_devices(_suppress, (), predictions._replace(boxes=boxes))
    yield Agreement("NMS", _error(kept, np.stack(list(map(_textbook_nms, boxes, predictions.scores, strict=True)))), 0)


def _plainly(function: Callable[..., Any], *arguments: Any) -> Any:
    """On the CPU, with none of the forms and options that make our programs fast."""
    with plain_forms(), on_cpu():
        return jax.device_get(jax.jit(function)(*jax.device_get(arguments)))


def _error(found: Any, expected: Any) -> float:
    """The worst array's, as a share of its size. One that is nearly zero is measured against the largest."""
    ours, theirs = ([np.asarray(one, float) for one in jax.tree.leaves(tree)] for tree in (found, expected))
    errors = np.array([np.linalg.norm(one - other) for one, other in zip(ours, theirs, strict=True)])
    sizes = np.array([np.linalg.norm(one) for one in theirs])
    return float(np.nan_to_num(errors / sizes.clip(min=sizes.max() / 100), nan=np.finfo(float).max).max())


def _infer(network: PureNetwork, weights: Weights, images: jax.Array) -> jax.Array:
    return network.apply(weights, images, training=False)[0][MAIN]


def _backpropagate(network: PureNetwork, weights: Weights, given: tuple[jax.Array, jax.Array]) -> dict[str, jax.Array]:
    images, slopes = given

    def linear_loss(parameters: dict[str, jax.Array]) -> jax.Array:
        return (network.apply(weights.replaced(parameters), images, training=True)[0][MAIN] * slopes).sum()

    return jax.grad(linear_loss)(weights.params)


def _loss_and_slopes(loss: DetectionLoss, slots: Slots, given: tuple[jax.Array, Objects]) -> Any:
    return jax.value_and_grad(loss)(given[0], slots, given[1])


def _suppress(_: Any, predictions: Predictions) -> jax.Array:
    return nms(predictions.boxes, predictions.scores, 0.0, OVERLAP, MOST_KEPT).scores


def _textbook_nms(boxes: Float[np.ndarray, "slots 4"], scores: Float[np.ndarray, "slots classes"]) -> np.ndarray:
    """The scores that are kept, best first."""
    left, kept = scores.copy(), np.zeros(MOST_KEPT, scores.dtype)
    for rank in range(MOST_KEPT):
        slot, label = np.unravel_index(left.argmax(), left.shape)
        kept[rank], left[slot, label] = left[slot, label], 0
        left[iou(boxes[slot, None], boxes) > OVERLAP, label] = 0
    return kept
