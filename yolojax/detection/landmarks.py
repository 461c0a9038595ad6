"""Landmarks: for each slot, a fixed list of points and whether each is visible."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from yolojax.boxes import area, centre, size


class Landmarks(NamedTuple):
    points: Float[Array, "*batch slots points 2"]
    visibility_logits: Float[Array, "*batch slots points"]

    def flat(self) -> Float[Array, "*batch slots numbers"]:
        """Point by point: x, y and the chance that it is visible."""
        rows = jnp.concatenate([self.points, jax.nn.sigmoid(self.visibility_logits)[..., None]], axis=-1)
        return rows.reshape(*rows.shape[:-2], -1)


def read_landmarks(outputs: Float[Array, "*batch slots numbers"], boxes: Float[Array, "*batch slots 4"]) -> Landmarks:
    """A point is an offset from its predicted box's centre, in that box's sides, and so the same at any scale."""
    outputs, boxes = outputs.reshape(*outputs.shape[:-1], -1, 3), jax.lax.stop_gradient(boxes)[..., None, :]
    return Landmarks(centre(boxes) + outputs[..., :2] * size(boxes), outputs[..., 2])


def landmark_loss(
    predicted: Landmarks, target: Float[Array, "slots points 3"], boxes: Float[Array, "slots 4"]
) -> Float[Array, "slots"]:
    """The visible points' mean L1 distance in units of the object's size, plus the visibilities' mean cross-entropy.

    An object with no visible point was not labelled, as COCO's small people are not, and teaches neither.
    """
    visible = target[..., 2] > 0
    distance = jnp.abs(predicted.points - target[..., :2]).sum(-1) / jnp.sqrt(area(boxes).clip(min=1))[:, None]
    position = jnp.where(visible, distance, 0).sum(-1) / visible.sum(-1).clip(min=1)
    visibility = optax.sigmoid_binary_cross_entropy(predicted.visibility_logits, target[..., 2]).mean(-1)
    return position + visible.any(-1) * visibility
