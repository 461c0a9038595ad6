"""Felzenszwalb's suppression, which goes by where boxes are and not by their scores."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from yolojax.boxes import area, intersection
from yolojax.nms.kept import Boxes, Kept, Scores, Threshold, best_pairs
from yolojax.thresholds import IOU, MAX_DETECTIONS, SCORE

Pairs = Bool[Array, "*batch classes slots"]


def felzenszwalb_nms(
    boxes: Boxes,
    scores: Scores,
    score_threshold: Threshold = SCORE,
    iou_threshold: Threshold = IOU,
    max_detections: int = MAX_DETECTIONS,
) -> Kept:
    """Takes boxes by falling bottom edge, and drops each that has over `iou_threshold` of its own area under one.

    Scores only choose the candidates and rank the survivors. Equal edges go to the lower slot. The original adds 1 to
    each side, since it counts pixels inclusively; continuous corners hold that 1 already.
    """
    corners = boxes[..., None, :, :4]

    def take_lowest(pairs: tuple[Pairs, Pairs]) -> tuple[Pairs, Pairs]:
        """In every class and image at once."""
        waiting, kept = pairs
        lowest = jnp.where(waiting, corners[..., 3], -jnp.inf).argmax(-1, keepdims=True)
        taken = waiting & (jnp.arange(waiting.shape[-1]) == lowest)
        shared = intersection(jnp.take_along_axis(corners, lowest[..., None], -2), corners)
        return waiting & ~taken & ~(shared > iou_threshold * area(corners)), kept | taken

    # A box at -inf or NaN would never be the lowest, and the loop would not end.
    waiting = (scores > score_threshold).swapaxes(-1, -2) & jnp.isfinite(corners[..., 3])
    _, kept = jax.lax.while_loop(lambda pairs: pairs[0].any(), take_lowest, (waiting, jnp.zeros_like(waiting)))
    return best_pairs(
        boxes, jnp.where(kept.swapaxes(-1, -2), scores, 0), max_detections=max_detections, score_threshold=0.0
    )
