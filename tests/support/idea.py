"""A user's own components, one of each kind."""

from dataclasses import dataclass

import jax.numpy as jnp
from flax import nnx

from yolojax.detection.assigners import Assigner, settle
from yolojax.detection.box_losses import BoxLoss
from yolojax.detection.parameterizations import LogAnchor
from yolojax.networks.backbones import Backbone


@dataclass(frozen=True)
class Tanh(LogAnchor):
    radius: float = 1.0

    def activate(self, outputs):
        return jnp.concatenate([0.5 + self.radius * jnp.tanh(outputs[..., :2]), outputs[..., 2:]], axis=-1)


class Inside(Assigner):
    def __call__(self, slots, predictions, objects):
        boxes = objects.boxes[:, None]
        return settle(((boxes[..., :2] < slots.centre) & (slots.centre < boxes[..., 2:])).all(-1), predictions, objects)


class Corners(BoxLoss):
    def __init__(self, unit):
        self.unit = unit

    def __call__(self, predicted, target):
        return jnp.abs(predicted.boxes - target.boxes).mean(-1) / self.unit


class Patches(Backbone):
    def __init__(self, width=16, *, dtype, rngs):
        self.conv = nnx.Conv(3, width, (8, 8), 8, dtype=dtype, rngs=rngs)

    def __call__(self, images):
        return {8: nnx.relu(self.conv(images - 0.5))}
