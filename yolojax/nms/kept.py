"""Detections of fixed size, and choosing them by their scores alone."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from yolojax.thresholds import IOU, MAX_DETECTIONS, SCORE

Boxes = Float[Array, "*batch slots columns"]
Scores = Float[Array, "*batch slots classes"]
Threshold = float | Float[Array, ""]


class Kept(NamedTuple):
    """Detections, best first, then zeros where `valid` is false."""

    boxes: Float[Array, "*batch kept columns"]
    scores: Float[Array, "*batch kept"]
    labels: Int[Array, "*batch kept"]
    valid: Bool[Array, "*batch kept"]


def best_pairs(
    boxes: Boxes,
    scores: Scores,
    score_threshold: Threshold = SCORE,
    iou_threshold: Threshold = IOU,
    max_detections: int = MAX_DETECTIONS,
) -> Kept:
    """No suppression, for a detector that was trained to find each object once."""
    *batch, slots, classes = scores.shape
    pairs = jnp.where(scores > score_threshold, scores, 0).reshape(*batch, -1)
    best, index = jax.lax.top_k(pairs, min(max_detections, slots * classes))
    return padded(gathered(boxes, best, *split_pair_index(index, classes)), max_detections)


def best_pair(
    boxes: Boxes,
    scores: Scores,
    score_threshold: Threshold = SCORE,
    iou_threshold: Threshold = IOU,
    max_detections: int = MAX_DETECTIONS,
) -> Kept:
    """One object or none."""
    return padded(best_pairs(boxes, scores, score_threshold, max_detections=1), max_detections)


def split_pair_index(index: Int[Array, "*n"], class_count: int) -> tuple[Int[Array, "*n"], Int[Array, "*n"]]:
    """Returns the slot and the label of a pair. `jnp.divmod` would compare booleans, which OpenCV cannot."""
    slot = jax.lax.div(index, jnp.asarray(class_count, index.dtype))
    return slot, index - slot * class_count


def gathered(
    boxes: Boxes,
    scores: Float[Array, "*batch kept"],
    slot: Int[Array, "*batch kept"],
    label: Int[Array, "*batch kept"],
) -> Kept:
    """The chosen pairs. A score of 0 marks an empty row."""
    valid = scores > 0
    found = jnp.where(valid[..., None], jnp.take_along_axis(boxes, slot[..., None], -2), 0)
    return Kept(found, scores, label * valid, valid)


def padded(kept: Kept, rows: int) -> Kept:
    *batch, have = kept.valid.shape

    def lengthen(field: Array) -> Array:
        zeros = jnp.zeros((*batch, rows - have, *field.shape[len(batch) + 1 :]), field.dtype)
        return jnp.concatenate([field, zeros], axis=len(batch))

    return kept if have == rows else Kept(*map(lengthen, kept))
