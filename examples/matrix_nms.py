"""Matrix NMS (Wang and others, 2020), which lowers all scores at once and so has no loop.

yolojax evaluate RUN --config.nms=examples/matrix_nms.py:MatrixNMS
"""

from dataclasses import dataclass

import jax.numpy as jnp

from yolojax.boxes import iou
from yolojax.nms import Suppression, best_pairs


@dataclass(frozen=True)
class MatrixNMS(Suppression):
    """Its memory grows with the square of its candidates, which are the best `spare` × `max_detections`."""

    spare: int = 3

    def __call__(self, boxes, scores, limits):
        top = best_pairs(boxes, scores, limits.score, max_detections=self.spare * limits.max_detections)
        rivals = top.labels[..., :, None] == top.labels[..., None, :]
        overlap = jnp.triu(iou(top.boxes[..., :, None, :4], top.boxes[..., None, :, :4]) * rivals, 1)
        # A box is lowered by each better one, and less so by one that is itself likely to go.
        excuse = overlap.max(-2)[..., None]
        lowered = top.scores * jnp.exp((excuse**2 - overlap**2).min(-2) / limits.sigma)

        by_class = lowered[..., None] * (top.labels[..., None] == jnp.arange(scores.shape[-1]))
        return best_pairs(top.boxes, by_class, limits.score, max_detections=limits.max_detections)
