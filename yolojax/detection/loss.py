"""The detection loss: written for one image, vmapped, and normalised over the whole batch."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from yolojax.boxes import area, centre, iou, size
from yolojax.detection.assigners import Assigner, Assignment, one_to_many
from yolojax.detection.box_losses import BoxLoss, Coded
from yolojax.detection.class_losses import BCE, ByClass, ClassLoss, Marks
from yolojax.detection.landmarks import landmark_loss
from yolojax.detection.outputs import Predictions, Readout
from yolojax.detection.scores import Sigmoid
from yolojax.detection.slots import Slots
from yolojax.records import MAIN, MANY, STATIC, Objects

Scalar = Float[Array, ""]
LossWeight = Any  # A float, or a traced scalar.
BatchOutputs = Float[Array, "batch slots channels"] | dict[str, Array]
ImageOutputs = Float[Array, "slots channels"] | dict[str, Array]
"""A network's named outputs, or its main one alone."""

MAX_VECTORIZED_OBJECTS = 512
COUNT_NAMES = (
    "objects",
    "unassigned",  # Objects that got no slot, or none with any weight.
    "positives",
    "unreachable",  # Positives whose parameterization cannot describe their object.
)


class LossSums(NamedTuple):
    """Sums over images, devices and micro-batches. They are normalised only once the batch is complete."""

    terms: dict[str, Scalar]  # Each times its weight. A row of metrics.jsonl has them as `loss_NAME`.
    weight: Scalar  # Of the positives, or the number of images.
    counts: dict[str, Scalar]  # By `COUNT_NAMES`.

    @property
    def total(self) -> Scalar:
        return jnp.stack(list(self.terms.values())).sum()

    @property
    def normaliser(self) -> Scalar:
        return jnp.maximum(self.weight, 1)

    def add_terms(self, **terms: Array) -> "LossSums":  # jaxtyping evaluates the annotation at once.
        """Returns a copy with further `terms`, which are divided by `normaliser` like the others."""
        if duplicates := terms.keys() & self.terms.keys():
            raise ValueError(f"the loss already has a term named {min(duplicates)!r}")
        return self._replace(terms=self.terms | terms)


class AssignedImage(NamedTuple):
    """All that the loss knows about one image."""

    outputs: dict[str, Array]  # By name.
    slots: Slots
    objects: Objects
    predictions: Predictions  # Read from the main output.
    assignment: Assignment

    @property
    def target_boxes(self) -> Float[Array, "*batch slots 4"]:
        """The box of each slot's object. It is meaningful only where `assignment.positive` is true."""
        return jnp.take_along_axis(self.objects.boxes, self.assignment.owner[..., None], axis=-2)


class ExtraLoss(ABC):
    """A further term of the loss."""

    @abstractmethod
    def __call__(self, image: AssignedImage, loss: "DetectionLoss") -> Scalar:  # jaxtyping reads it at once.
        """A sum over one image, times its own gain. It is normalised over the batch with the other terms."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class DetectionLoss:
    """A pytree whose leaves are the weights of its terms, so that losses with other weights share a compiled step."""

    readout: Readout = field(metadata=STATIC)
    assigner: Assigner = field(metadata=STATIC)
    box_loss: BoxLoss = field(metadata=STATIC)
    box_gain: LossWeight = 1.0
    parameterization_gain: LossWeight = 1.0
    objectness_gain: LossWeight = 1.0
    class_gain: LossWeight = 1.0
    landmark_gain: LossWeight = 1.0
    background_gain: LossWeight = 1.0  # On top of the gain of whichever score says background.
    small_box_gain: LossWeight = 0.0  # With 1, a box counts 2 - its fraction of the image, as in Darknet.
    objectness_target: str = field(default="quality", metadata=STATIC)  # Or "iou", or "one".
    class_target: str = field(default="one", metadata=STATIC)  # With objectness. Without, classes take its target.
    divide_by: str = field(default="positives", metadata=STATIC)  # Or "images".
    one_per_cell: bool = field(default=False, metadata=STATIC)  # Only a cell's first object counts.
    class_loss: ClassLoss = field(default_factory=BCE, metadata=STATIC)
    extra: ExtraLoss | None = field(default=None, metadata=STATIC)
    l1_gain: LossWeight = None  # None leaves the term out.
    one_to_many: tuple[LossWeight, LossWeight] | None = None  # A second head's fraction, at the start and at the end.

    @property
    def term_names(self) -> tuple[str, ...]:
        optional = {
            "landmarks": self.readout.landmarks,
            "extra": self.extra is not None,
            "one_to_many": self.one_to_many,
        }
        return "box", "parameterization", "objectness", "classes", *filter(optional.get, optional)

    def __call__(self, outputs: BatchOutputs, slots: Slots, objects: Objects) -> Scalar:
        sums = self.of_batch(outputs, slots, objects)
        return sums.total / sums.normaliser

    def of_batch(
        self, outputs: BatchOutputs, slots: Slots, objects: Objects, progress: Scalar | float = 0.0
    ) -> LossSums:
        """The images share their slots, unless those have a batch axis too. `progress` is the share of the run."""
        sums = self._summed(outputs, slots, objects)
        if not self.one_to_many:
            return sums
        many = replace(self, assigner=one_to_many(self.assigner), extra=None)._summed(outputs[MANY], slots, objects)
        share = self.one_to_many[0] + progress * (self.one_to_many[1] - self.one_to_many[0])
        terms = jax.tree.map(lambda term: (1 - share) * term, sums.terms)
        # Each head's loss is divided by its own positives, and all terms will be divided by the main head's.
        return sums._replace(terms=terms).add_terms(one_to_many=share * many.total * sums.normaliser / many.normaliser)

    def _summed(self, outputs: BatchOutputs, slots: Slots, objects: Objects) -> LossSums:
        shared = slots.cell.ndim == 2

        def of_image(image: tuple[Array | dict[str, Array], Slots | None, Objects]) -> LossSums:
            own_outputs, own_slots, own_objects = image
            return self.of_image(own_outputs, slots if own_slots is None else own_slots, own_objects)

        # Assignment takes objects × slots of memory, so a crowded batch goes image by image.
        crowded = objects.valid.shape[1] > MAX_VECTORIZED_OBJECTS
        images = outputs, None if shared else slots, objects
        sums = jax.lax.map(of_image, images) if crowded else jax.vmap(of_image)(images)
        return jax.tree.map(jnp.sum, sums)

    def assign(self, slots: Slots, predictions: Predictions, objects: Objects) -> Assignment:
        if self.one_per_cell:
            objects = objects._replace(valid=_first_in_their_cells(slots, objects))
        return self.assigner(slots, jax.lax.stop_gradient(predictions), objects)

    def of_image(self, outputs: ImageOutputs, slots: Slots, objects: Objects) -> LossSums:
        named, parameterization = (
            outputs if isinstance(outputs, dict) else {MAIN: outputs},
            self.readout.parameterization,
        )
        predictions = self.readout.read(named[MAIN], slots)
        assignment = self.assign(slots, predictions, objects)
        positive = assignment.positive
        weight = jnp.where(positive, assignment.weight, 0)
        background = ~(positive | assignment.ignored | _inside_ignored_object(slots, objects))
        scored = positive + self.background_gain * background

        # Other slots aim at their prior, with no weight, so that padding never reaches a gradient.
        boxes = jnp.where(positive[:, None], objects.boxes[assignment.owner], slots.box)
        target = Coded(boxes, parameterization.encode(boxes, slots))
        box = self.box_loss(Coded(predictions.boxes, predictions.codes), target)
        box *= 1 + self.small_box_gain * (1 - area(boxes) / slots.image_size.prod(-1))
        own = parameterization.own_loss(predictions.box_outputs, target.codes)

        aims: dict[str, Array | float] = {
            "quality": assignment.quality,
            "iou": iou(jax.lax.stop_gradient(predictions.boxes), boxes),
            "one": 1.0,
        }
        aim = {name: jnp.where(positive, value, 0)[:, None] for name, value in aims.items()}
        one_hot = jax.nn.one_hot(objects.labels[assignment.owner], self.readout.classes)
        of_objectness = self.readout.objectness_scoring.loss
        of_classes = partial(self._of_classes, predictions.class_logits, (one_hot > 0) & positive[:, None])
        if predictions.objectness_logits is None:
            objectness = jnp.zeros(positive.shape)
            classes = scored * of_classes(one_hot * aim[self.objectness_target])
        else:
            objectness = scored * of_objectness(predictions.objectness_logits[:, None], aim[self.objectness_target])
            classes = weight * of_classes(one_hot * aim[self.class_target])

        terms = {
            "box": self.box_gain * (weight * box).sum(),
            "parameterization": self.parameterization_gain * (weight * own).sum(),
            "objectness": self.objectness_gain * objectness.sum(),
            "classes": self.class_gain * classes.sum(),
        }
        if self.l1_gain is not None:
            distance = (jnp.abs(predictions.boxes - boxes) / jnp.tile(slots.image_size, 2)).mean(-1)
            terms["box"] += self.l1_gain * (weight * distance).sum()
        if predictions.landmarks and objects.landmarks is not None:
            points = landmark_loss(predictions.landmarks, objects.landmarks[assignment.owner], boxes)
            terms["landmarks"] = self.landmark_gain * (weight * points).sum()
        if self.extra is not None:
            terms["extra"] = self.extra(AssignedImage(named, slots, objects, predictions, assignment), self)
        has_slot = (assignment.won(objects) & (weight > 0)).any(1)
        masks = objects.valid, objects.valid & ~has_slot, positive, positive & ~parameterization.reaches(target.codes)
        counts = {name: mask.sum(dtype=float) for name, mask in zip(COUNT_NAMES, masks, strict=True)}
        return LossSums(terms, weight.sum() if self.divide_by == "positives" else jnp.ones(()), counts)

    def _of_classes(self, logits: ByClass, is_own: Marks, targets: ByClass) -> Float[Array, "slots"]:
        """Only a sigmoid has a choice of losses."""
        if isinstance(scoring := self.readout.class_scoring, Sigmoid):
            return self.class_loss(logits, targets, is_own).sum(-1)
        return scoring.loss(logits, targets)


def _first_in_their_cells(slots: Slots, objects: Objects) -> Bool[Array, "objects"]:
    inside = slots.hold_midpoints(objects.boxes) & objects.valid[:, None]
    return (inside & (inside.cumsum(0) == 1)).any(1)


def _inside_ignored_object(slots: Slots, objects: Objects) -> Bool[Array, "slots"]:
    """A crowd or a difficult object is no target, and no background either."""
    regions = objects.boxes[:, None]
    inside = (jnp.abs(slots.centre - centre(regions)) <= size(regions) / 2).all(-1)
    return (inside & objects.ignored[:, None]).any(0)
