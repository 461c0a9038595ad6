"""Whether the detector could have found an object at all: can a slot describe its box, and is one assigned to it?"""

from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from yolojax.boxes import area, iou
from yolojax.config.user_code import read_code
from yolojax.data.batches import bucket
from yolojax.data.canvas import Frame
from yolojax.data.cutting.tiles import shows, tile_windows
from yolojax.data.dataset import Sample
from yolojax.detection.assigners import one_to_many
from yolojax.detection.loss import DetectionLoss
from yolojax.detection.slots import Slots
from yolojax.inference.detector import Detector
from yolojax.records import MANY, Annotation, Objects
from yolojax.runtime.compilation import JittedFunction
from yolojax.training.builders import build_loss
from yolojax.training.registry import ASSIGNER

_outputs = JittedFunction(lambda model, *arguments: model.compute_outputs(*arguments), static_argnums=0)


class Coverage(NamedTuple):
    """Of one object. With tiles, each figure is the best for its piece in any tile."""

    side: float  # The root of its area, in the network's pixels.
    reach: float  # The best IoU that any slot's parameterization can give it.
    slots: int  # That the assigner gives it, with the trained network's predictions.
    own_reach: float  # The same as `reach`, among those slots.


def cover(
    detector: Detector, samples: Sequence[Sample], own_labels: Int[np.ndarray, "classes"], images: Collection[int]
) -> dict[int, list[Coverage]]:
    """For each object of these `images`. `own_labels` are the run's numbers for the data's classes, or -1."""
    if not images:
        return {}
    loss, chosen = _loss_of(detector), [samples[image] for image in images]
    best = {image: np.zeros((len(samples[image].annotation.labels), len(Coverage._fields))) for image in images}
    places = ((image, shown) for image in images for shown in _shown_objects(samples[image], detector))
    with closing(detector.batches_of(detector.inputs_of(chosen))) as batches:
        for inputs, pixels, cached in batches:
            outputs = np.asarray(_outputs(detector.model, detector.weights, detector.slots, pixels, cached))
            for one, own_outputs in zip(inputs, outputs, strict=False):
                image, shown = next(places)
                objects = _as_objects(one.annotation, detector.canvas.frame(one.size), own_labels)
                figures = np.asarray(_measure(loss, detector.slots, own_outputs, objects))[: len(shown)]
                best[image][shown] = np.maximum(best[image][shown], figures)
    return {
        image: [Coverage(side, reach, int(slots), own) for side, reach, slots, own in table.tolist()]
        for image, table in best.items()
    }


def _loss_of(detector: Detector) -> DetectionLoss:
    """That of the head which detects. It only assigns, so it needs none of the user's own terms."""
    config = detector.config.override({"box_loss": "iou", "class_loss": "bce", "loss.extra": None})
    loss = build_loss(config, read_code(config, {}, [ASSIGNER.key]), detector.model)
    return replace(loss, assigner=one_to_many(loss.assigner)) if detector.model.detecting_output == MANY else loss


def _shown_objects(sample: Sample, detector: Detector) -> list[Int[np.ndarray, "_"]]:
    """For each of the network's inputs, which of the image's objects it holds."""
    boxes, tile = sample.annotation.boxes, detector.config.tile
    if not tile:
        return [np.arange(len(boxes))]
    return [np.flatnonzero(shows(window, boxes)) for window in tile_windows(sample.size, tile).reshape(-1, 4)]


def _as_objects(truth: Annotation, frame: Frame, own_labels: Int[np.ndarray, "classes"]) -> Objects:
    boxes, labels = frame.to_canvas(truth.boxes).astype(np.float32), own_labels[truth.labels]
    fields = boxes, labels.clip(min=0), ~truth.ignored & (labels >= 0), truth.ignored
    padding = bucket(len(boxes)) - len(boxes)
    return Objects(*(np.pad(one, [(0, padding)] + [(0, 0)] * (one.ndim - 1)) for one in fields))  # ty: ignore[invalid-argument-type]


@partial(jax.jit, static_argnames="loss")
def _measure(
    loss: DetectionLoss, slots: Slots, outputs: Float[Array, "slots channels"], objects: Objects
) -> Float[Array, "objects 4"]:
    parameterization = loss.readout.parameterization
    assignment = loss.assign(slots, loss.readout.read(outputs, slots), objects)
    low, high = jnp.array(parameterization.reach, float).T

    def of_object(box: Float[Array, "4"], won: Bool[Array, "slots"]) -> Float[Array, "4"]:
        wanted = jnp.broadcast_to(box, slots.box.shape)
        nearest = iou(parameterization.decode(parameterization.encode(wanted, slots).clip(low, high), slots), wanted)
        return jnp.stack([jnp.sqrt(area(box)), nearest.max(), won.sum(), (nearest * won).max()])

    return jax.vmap(of_object)(objects.boxes, assignment.won(objects) & (assignment.weight > 0))
