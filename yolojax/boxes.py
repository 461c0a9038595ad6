"""Box geometry. A box is (x1, y1, x2, y2) in continuous pixels, everywhere in yolojax.

Every function broadcasts over leading axes, so `iou(a[:, None], b[None])` is the pairwise matrix.
All are differentiable and jittable, and NumPy arrays stay on the host.
"""

import math
from types import ModuleType
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

A = TypeVar("A", Array, np.ndarray)

EPSILON = 1e-9


def _library(*arrays: Array | np.ndarray) -> ModuleType:
    return np if all(isinstance(array, np.ndarray) for array in arrays) else jnp


def centre(boxes: Float[A, "*n 4"]) -> Float[A, "*n 2"]:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def size(boxes: Float[A, "*n 4"]) -> Float[A, "*n 2"]:
    """Width and height. An inverted box has none."""
    return (boxes[..., 2:] - boxes[..., :2]).clip(min=0)


def area(boxes: Float[A, "*n 4"]) -> Float[A, "*n"]:
    sides = size(boxes)
    return sides[..., 0] * sides[..., 1]


def from_centre(centres: Float[A, "*#n 2"], sizes: Float[A, "*#n 2"]) -> Float[A, "*n 4"]:
    return _library(centres, sizes).concatenate([centres - sizes / 2, centres + sizes / 2], axis=-1)


def clipped(boxes: Float[A, "*n 4"], window: Float[A, "4"]) -> Float[A, "*n 4"]:
    tile = _library(boxes, window).tile
    return boxes.clip(tile(window[:2], 2), tile(window[2:], 2))


def intersection(a: Float[A, "*#n 4"], b: Float[A, "*#n 4"]) -> Float[A, "*n"]:
    """The area that two boxes share."""
    xp = _library(a, b)
    width = xp.minimum(a[..., 2], b[..., 2]) - xp.maximum(a[..., 0], b[..., 0])
    height = xp.minimum(a[..., 3], b[..., 3]) - xp.maximum(a[..., 1], b[..., 1])
    return width.clip(min=0) * height.clip(min=0)


def iou(a: Float[A, "*#n 4"], b: Float[A, "*#n 4"]) -> Float[A, "*n"]:
    shared = intersection(a, b)
    return shared / (area(a) + area(b) - shared).clip(min=EPSILON)


def shape_iou(a: Float[A, "*#n 2"], b: Float[A, "*#n 2"]) -> Float[A, "*n"]:
    """The IoU of two (width, height) pairs that are moved to one centre."""
    smaller = _library(a, b).minimum
    shared = smaller(a[..., 0], b[..., 0]) * smaller(a[..., 1], b[..., 1])
    return shared / (a[..., 0] * a[..., 1] + b[..., 0] * b[..., 1] - shared).clip(min=EPSILON)


def _hull_size(a: Float[Array, "*#n 4"], b: Float[Array, "*#n 4"]) -> tuple[Float[Array, "*n"], ...]:
    """Axis by axis, since XLA's CPU code is slow on a last axis of 2."""
    lows = (jnp.minimum(a[..., axis], b[..., axis]) for axis in (0, 1))
    highs = (jnp.maximum(a[..., axis], b[..., axis]) for axis in (2, 3))
    return tuple((high - low).clip(min=0) for low, high in zip(lows, highs, strict=True))


def giou(a: Float[Array, "*#n 4"], b: Float[Array, "*#n 4"]) -> Float[Array, "*n"]:
    """IoU, less the share of the enclosing box that neither box covers."""
    hull = jnp.multiply(*_hull_size(a, b))
    union = area(a) + area(b) - intersection(a, b)
    return iou(a, b) - (hull - union) / hull.clip(min=EPSILON)


def diou(a: Float[Array, "*#n 4"], b: Float[Array, "*#n 4"]) -> Float[Array, "*n"]:
    """IoU, less the squared distance of the centres in diagonals of the enclosing box."""
    across, down = (centre(a)[..., axis] - centre(b)[..., axis] for axis in (0, 1))
    width, height = _hull_size(a, b)
    return iou(a, b) - (across**2 + down**2) / (width**2 + height**2).clip(min=EPSILON)


def ciou(a: Float[Array, "*#n 4"], b: Float[Array, "*#n 4"]) -> Float[Array, "*n"]:
    """DIoU, less a penalty for unequal aspect ratios."""
    mismatch = jnp.square(_aspect_angle(a) - _aspect_angle(b)) * 4 / math.pi**2
    weight = jax.lax.stop_gradient(mismatch / (1 - iou(a, b) + mismatch).clip(min=EPSILON))
    return diou(a, b) - weight * mismatch


def _aspect_angle(boxes: Float[Array, "*n 4"]) -> Float[Array, "*n"]:
    sides = size(boxes) + 1e-6  # The angle of a point has no gradient.
    return jnp.arctan2(sides[..., 0], sides[..., 1])
