"""Soft-NMS (Bodla and others, 2017): an overlap lowers a score, where greedy NMS would drop the box."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from yolojax.boxes import iou
from yolojax.nms.kept import Boxes, Kept, Scores, Threshold, gathered, padded
from yolojax.thresholds import IOU, MAX_DETECTIONS, SCORE


def soft_nms(
    boxes: Boxes,
    scores: Scores,
    score_threshold: Threshold = SCORE,
    iou_threshold: Threshold = IOU,
    max_detections: int = MAX_DETECTIONS,
    sigma: float | None = 0.5,
) -> Kept:
    """Takes the best pair, multiplies the others of its class by exp(-IoU² / sigma), and repeats.

    With no `sigma` the factor is 1 - IoU, for overlaps above `iou_threshold`. The result holds the lowered scores.
    Equal scores go to the lower class, then the lower slot.
    """

    def decay(overlap: Float[Array, "images slots"]) -> Float[Array, "images slots"]:
        if sigma is None:
            return jnp.where(overlap > iou_threshold, 1 - overlap, 1)
        return jnp.exp(-jnp.square(overlap) / sigma)

    *batch, slots, classes = scores.shape
    corners, most = boxes[..., :4].reshape(-1, slots, 4), min(max_detections, slots * classes)
    images = jnp.arange(len(corners))

    def take(left: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], tuple[Array, ...]]:
        """In every image at once. With each class's best at hand, a round reads only one class's scores."""
        by_class, best = left
        label = best.argmax(1)
        own = by_class[images, label]
        slot = own.argmax(1)
        lowered = own * decay(iou(corners[images, slot][:, None], corners))
        lowered = jnp.where((lowered > score_threshold) & (jnp.arange(slots) != slot[:, None]), lowered, 0)
        by_class = by_class.at[images, label].set(lowered, unique_indices=True)
        best = best.at[images, label].set(lowered.max(1), unique_indices=True)
        return (by_class, best), (own.max(1), slot, label)

    by_class = jnp.where(scores > score_threshold, scores, 0).reshape(-1, slots, classes).swapaxes(1, 2)
    _, chosen = jax.lax.scan(take, (by_class, by_class.max(2)), length=most)
    return padded(gathered(boxes, *(field.T.reshape(*batch, most) for field in chosen)), max_detections)
