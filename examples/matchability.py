"""DEIM's matchability-aware loss (Huang and others, 2025), as a class loss.

yolojax sweep --vary=class_loss=bce,examples/matchability.py:Matchability --config.loss.objectness_target=iou
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import optax

from yolojax.detection.class_losses import ClassLoss


@dataclass(frozen=True)
class Matchability(ClassLoss):
    """A poor match still counts in full, and aims at a lower score. Easy background counts little."""

    gamma: float = 1.5

    def __call__(self, logits, targets, is_own):
        weight = jnp.where(is_own, 1, jax.lax.stop_gradient(jax.nn.sigmoid(logits)) ** self.gamma)
        return weight * optax.sigmoid_binary_cross_entropy(logits, targets**self.gamma)
