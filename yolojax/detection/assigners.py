"""Assigners: which slots of one image learn which object.

Each lets objects claim slots in its own way, and all hand the claims to `settle`.
"""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, fields
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from yolojax.boxes import centre, ciou, iou, shape_iou, size
from yolojax.detection.outputs import Predictions
from yolojax.detection.slots import Slots
from yolojax.records import Objects

Claims = Bool[Array, "objects slots"]

FADING = 1e-9


class Assignment(NamedTuple):
    """A slot is positive, ignored or, failing both, background."""

    owner: Int[Array, "slots"]  # The object of a positive slot.
    positive: Bool[Array, "slots"]
    ignored: Bool[Array, "slots"]
    quality: Float[Array, "slots"]  # The score that a positive should give.
    weight: Float[Array, "slots"]  # How much a positive's box counts in the loss.

    def won(self, objects: Objects) -> Claims:
        return self.positive & (self.owner == jnp.arange(len(objects.valid))[:, None])


class Assigner(ABC):
    @abstractmethod
    def __call__(self, slots: Slots, predictions: Predictions, objects: Objects) -> Assignment:
        """Assigns one image. No gradient flows through the predictions."""


def settle(claims: Claims, predictions: Predictions, objects: Objects) -> Assignment:
    """The one rule for a contested slot: it goes to the claimant that its predicted box overlaps most.

    Ties go to the earlier object, padding claims nothing, and every positive has quality and weight 1.
    """
    claims &= objects.valid[:, None]
    owner = jnp.where(claims, _overlaps(predictions, objects), -1).argmax(0)
    positive = claims.any(0)
    ones = jnp.ones(positive.shape)
    return Assignment(owner, positive, ignored=jnp.zeros_like(positive), quality=ones, weight=ones)


@dataclass(frozen=True)
class Midpoint(Assigner):
    """The course's, YOLOv2's and v3's: the anchor of the best shape, in the cell that holds the midpoint.

    Another slot whose box overlaps an object by more than `ignore_iou` is not called background.
    """

    ignore_iou: float = 0.5

    def __call__(self, slots: Slots, predictions: Predictions, objects: Objects) -> Assignment:
        fit = shape_iou(size(objects.boxes)[:, None], slots.prior)
        assignment = settle(_best(fit, among=slots.hold_midpoints(objects.boxes)), predictions, objects)
        close = (_overlaps(predictions, objects) > self.ignore_iou) & objects.valid[:, None]
        return assignment._replace(ignored=close.any(0) & ~assignment.positive)


@dataclass(frozen=True)
class Responsible(Assigner):
    """YOLOv1's: of the midpoint cell's predicted boxes, the one that overlaps most, or else the nearest."""

    def __call__(self, slots: Slots, predictions: Predictions, objects: Objects) -> Assignment:
        truth, guess = objects.boxes[:, None], predictions.boxes
        distance = (jnp.square(centre(truth) - centre(guess)) + jnp.square(size(truth) - size(guess))).sum(-1)
        overlap = _overlaps(predictions, objects)
        fit = jnp.where(overlap > 0, overlap, -distance)
        assignment = settle(_best(fit, among=slots.hold_midpoints(objects.boxes)), predictions, objects)
        return assignment._replace(quality=iou(guess, objects.boxes[assignment.owner]))


@dataclass(frozen=True)
class Neighbours(Assigner):
    """YOLOv5's: every anchor within `max_ratio` of the size, in the midpoint's cell and the two nearest."""

    max_ratio: float = 4.0

    def __call__(self, slots: Slots, predictions: Predictions, objects: Objects) -> Assignment:
        sides, midpoints = size(objects.boxes)[:, None], centre(objects.boxes)[:, None]
        similar = ((sides < self.max_ratio * slots.prior) & (slots.prior < self.max_ratio * sides)).all(-1)
        near = (jnp.abs(slots.offset(midpoints) - 0.5) < 1).all(-1)
        not_diagonal = slots.in_line_with(midpoints).any(-1)
        assignment = settle(similar & near & not_diagonal, predictions, objects)
        return assignment._replace(quality=ciou(predictions.boxes, objects.boxes[assignment.owner]).clip(min=0))


@dataclass(frozen=True)
class TaskAligned(Assigner):
    """Task-aligned assignment, or TAL (Feng and others, 2021), as in YOLOv8.

    An object claims the `top_k` slots inside it that rank highest by score^alpha × CIoU^beta.
    So that a small object holds some slot on any grid, it counts as at least `min_side` pixels wide
    and high, and as holding its midpoint's cell. YOLOv8 weighs each box by its quality, so an object
    that no prediction overlaps yet is hardly learnt; `equal_objects` gives every object's best slot weight 1.

    `as_published` follows Ultralytics in three more details. The midpoint's cell is no candidate of its own. A
    contested slot goes to the object around it with the best CIoU, claimant or not. And a tiny alignment fades out.
    """

    top_k: int = 10
    alpha: float = 0.5
    beta: float = 6.0
    min_side: float = 16.0
    equal_objects: bool = True
    as_published: bool = False

    def __post_init__(self) -> None:
        if self.top_k < 1:
            raise ValueError("top_k must be at least 1")

    def __call__(self, slots: Slots, predictions: Predictions, objects: Objects) -> Assignment:
        truth = objects.boxes[:, None]
        inside = (jnp.abs(slots.centre - centre(truth)) < size(truth).clip(min=self.min_side) / 2).all(-1)
        inside = inside & objects.valid[:, None] if self.as_published else inside | slots.hold_midpoints(objects.boxes)
        overlap = ciou(truth, predictions.boxes).clip(min=0)
        alignment = _raise_to_power(predictions.scores, self.alpha).T[objects.labels] * _raise_to_power(
            overlap, self.beta
        )
        claims = _best(alignment, among=inside, count=self.top_k)
        assignment = settle(claims, predictions, objects)
        if self.as_published:
            nearest = jnp.where(inside, overlap, -1).argmax(0)
            assignment = assignment._replace(owner=jnp.where(claims.sum(0) > 1, nearest, claims.argmax(0)))
        won = self._kept(assignment.won(objects), alignment)

        # Rescaled so that each object's best slot aims at the best overlap that the object has.
        alignment, overlap = jnp.where(won, alignment, 0), jnp.where(won, overlap, 0)
        best = alignment.max(1, keepdims=True) + (FADING if self.as_published else 0)
        relative = jnp.where(best > 0, alignment / best, won)  # CIoU can clip to 0 all over a tiny object.
        quality = (relative * overlap.max(1, keepdims=True)).max(0)
        weight = relative.max(0) if self.equal_objects else quality
        return assignment._replace(positive=won.any(0), quality=quality, weight=weight)

    def _kept(self, won: Claims, alignment: Float[Array, "objects slots"]) -> Claims:
        return won


@dataclass(frozen=True)
class OneToOne(TaskAligned):
    """YOLO26's: of the slots that an object wins, only the best, so that the detector needs no NMS."""

    top_k: int = 7

    def _kept(self, won: Claims, alignment: Float[Array, "objects slots"]) -> Claims:
        return _best(alignment, among=won)


def one_to_many(assigner: Assigner) -> TaskAligned:
    """For a second head. It ranks slots as the first head's assigner does, so that the two agree on the best one."""
    alike = asdict(assigner) if isinstance(assigner, TaskAligned) else {}
    return TaskAligned(
        **{one.name: alike[one.name] for one in fields(TaskAligned) if one.name in alike.keys() - {"top_k"}}
    )


@dataclass(frozen=True)
class SimOTA(Assigner):
    """SimOTA, from YOLOX (Ge and others, 2021).

    An object claims the cheapest slots within `radius` cells of its midpoint, and as many as its best IoUs add up to.
    """

    radius: float = 1.5
    top_k: int = 10
    iou_cost: float = 3.0

    def __post_init__(self) -> None:
        if self.top_k < 1:
            raise ValueError("top_k must be at least 1")

    def __call__(self, slots: Slots, predictions: Predictions, objects: Objects) -> Assignment:
        near = (jnp.abs(slots.centre - centre(objects.boxes)[:, None]) < self.radius * slots.stride).all(-1)
        near &= objects.valid[:, None]
        overlap = _overlaps(predictions, objects)
        most = min(self.top_k, overlap.shape[1])
        counts = jnp.floor(jax.lax.top_k(overlap * near.any(0), most)[0].sum(1, keepdims=True)).clip(min=1)

        # The cross-entropy against one class is that against none, plus one term.
        chance = jnp.sqrt(predictions.scores).clip(1e-7, 1 - 1e-7)
        class_cost = -jnp.log1p(-chance).sum(-1) + jnp.log(1 / chance - 1).T[objects.labels]
        cost = class_cost - self.iou_cost * jnp.log(overlap + 1e-8)
        assignment = settle(_best(-cost, near, most, taken=jnp.arange(most) < counts), predictions, objects)
        return assignment._replace(quality=iou(predictions.boxes, objects.boxes[assignment.owner]))


@dataclass(frozen=True)
class Overlap(Assigner):
    """The sliding window's: every slot whose prior overlaps the object by `positive_iou` or more.

    Negatives are mined. Of the slots that overlap no object by `negative_iou`, only the share `hardest` with the
    highest scores are background, and all others are ignored.
    """

    positive_iou: float = 0.6
    negative_iou: float = 0.55
    hardest: float = 0.5

    def __post_init__(self) -> None:
        if not (0 < self.negative_iou <= self.positive_iou <= 1 and 0 < self.hardest <= 1):
            raise ValueError("it needs 0 < negative_iou <= positive_iou <= 1, and 0 < hardest <= 1")

    def __call__(self, slots: Slots, predictions: Predictions, objects: Objects) -> Assignment:
        overlap = iou(objects.boxes[:, None], slots.box) * objects.valid[:, None]
        assignment = settle(overlap >= self.positive_iou, predictions, objects)
        negative = overlap.max(0) < self.negative_iou
        rank = jnp.where(negative, -predictions.scores.max(-1), jnp.inf).argsort().argsort()
        mined = rank < self.hardest * negative.sum()
        quality = iou(predictions.boxes, objects.boxes[assignment.owner])
        return assignment._replace(ignored=~(assignment.positive | mined), quality=quality)


ASSIGNERS = {
    "midpoint": Midpoint,
    "responsible": Responsible,
    "neighbours": Neighbours,
    "task_aligned": TaskAligned,
    "one_to_one": OneToOne,
    "sim_ota": SimOTA,
    "overlap": Overlap,
}


def _raise_to_power(values: Float[Array, "*n"], exponent: float) -> Float[Array, "*n"]:
    """A whole `exponent` takes a few multiplications, where any other takes a logarithm."""
    return values ** (int(exponent) if exponent % 1 == 0 else exponent)


def _overlaps(predictions: Predictions, objects: Objects) -> Float[Array, "objects slots"]:
    return iou(objects.boxes[:, None], predictions.boxes)


def _best(
    fit: Float[Array, "objects slots"], among: Claims, count: int = 1, taken: Bool[Array, "objects _"] | bool = True
) -> Claims:
    """Each object's `count` best slots, or those of them that are `taken`. Ties go to the earlier slot."""
    fit, count = jnp.where(among, fit, -jnp.inf), min(count, fit.shape[1])
    if jax.default_backend() == "gpu" and taken is True:
        return among & _select_by_argmax(fit, count)
    _, chosen = jax.lax.top_k(fit, count)
    # Compared and not scattered, since a GPU's deterministic scatter is very slow.
    return among & (jnp.where(taken, chosen, -1)[..., None] == jnp.arange(fit.shape[1])).any(1)


def _select_by_argmax(fit: Float[Array, "objects slots"], count: int) -> Claims:
    """Marks the slots of `jax.lax.top_k` in `count` passes, which a GPU runs faster than its sort."""
    fit = remaining = jax.lax.optimization_barrier(fit)  # Or XLA would compute it again in each pass.
    for _ in range(count):
        value, index = remaining.max(1, keepdims=True), remaining.argmax(1, keepdims=True)
        is_selected = (fit > value) | ((fit == value) & (jnp.arange(fit.shape[1]) <= index))
        remaining = jnp.where(is_selected, -jnp.inf, fit)
    return is_selected
