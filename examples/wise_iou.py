"""Wise-IoU v3 (Tong and others, 2023), as a training method: its state is the running mean of 1 - IoU.

yolojax sweep --vary=train.method=none,examples/wise_iou.py:WiseIoU
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from yolojax.boxes import centre, iou
from yolojax.detection.box_losses import BoxLoss
from yolojax.training.method import TrainingMethod


@dataclass(frozen=True)
class WiseIoU(TrainingMethod):
    """It replaces `box_loss`. Boxes of average quality get the largest gradient, and outliers get less."""

    alpha: float = 1.9
    delta: float = 3.0
    settling: float = 34 / 120  # The fraction of the run after which the initial mean has a weight of 5%.

    def init_state(self, setup):
        return jnp.ones(())

    def compute_loss(self, inputs, running_mean):
        batch = inputs.assign_batch()
        is_positive = batch.assignment.positive
        errors = jnp.where(is_positive, 1 - iou(batch.predictions.boxes, batch.target_boxes), 0)
        batch_mean = jax.lax.stop_gradient(errors.sum() / is_positive.sum().clip(min=1))
        update_count = self.settling * inputs.total_steps * inputs.micro_batch_count
        running_mean += is_positive.any() * (1 - 0.05 ** (1 / update_count)) * (batch_mean - running_mean)
        return inputs.compute_detection_loss(box_loss=FocusedLoss(self.alpha, self.delta, running_mean)), running_mean


@dataclass(frozen=True)
class FocusedLoss(BoxLoss):
    alpha: float
    delta: float
    running_mean: jax.Array

    def __call__(self, predicted, target):
        first, second = predicted.boxes, target.boxes
        error = 1 - iou(first, second)
        hull_size = jnp.maximum(first, second)[..., 2:] - jnp.minimum(first, second)[..., :2]
        squared_diagonal = jax.lax.stop_gradient(jnp.square(hull_size).sum(-1))
        distance_attention = jnp.exp(jnp.square(centre(first) - centre(second)).sum(-1) / squared_diagonal)
        outlier_degree = jax.lax.stop_gradient(error) / self.running_mean
        gain = outlier_degree / (self.delta * self.alpha ** (outlier_degree - self.delta))
        return gain * distance_attention * error
