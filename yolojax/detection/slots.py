"""Slots: levels × cells × anchors as one flat list, so that nothing after the head knows about levels."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from yolojax.boxes import centre, from_centre
from yolojax.records import Size

Anchors = tuple[tuple[float, float], ...]
"""Prior widths and heights, in the network's pixels."""


class Level(NamedTuple):
    grid: Size  # Columns and rows.
    anchors: Anchors


class Slots(NamedTuple):
    """Every place where the network predicts a box. Each field is an (x, y) pair."""

    cell: Float[Array, "slots 2"]  # Column and row.
    grid: Float[Array, "slots 2"]  # Columns and rows of the slot's level.
    stride: Float[Array, "slots 2"]
    prior: Float[Array, "slots 2"]

    @property
    def centre(self) -> Float[Array, "slots 2"]:
        return (self.cell + 0.5) * self.stride

    @property
    def box(self) -> Float[Array, "slots 4"]:
        """The prior, about the cell's centre."""
        return from_centre(self.centre, self.prior)

    @property
    def image_size(self) -> Float[Array, "slots 2"]:
        return self.grid * self.stride

    def offset(self, points: Float[Array, "*n #slots 2"]) -> Float[Array, "*n slots 2"]:
        """Points in cells, from each slot's top-left corner."""
        return points / self.stride - self.cell

    def point(self, offsets: Float[Array, "*n #slots 2"]) -> Float[Array, "*n slots 2"]:
        """The inverse of `offset`."""
        return (self.cell + offsets) * self.stride

    def in_line_with(self, points: Float[Array, "*n #slots 2"]) -> Bool[Array, "*n slots 2"]:
        """Whether a point is in the slot's column, and in its row. Border cells own what lies beyond them."""
        return jnp.clip(jnp.floor(points / self.stride), 0, self.grid - 1) == self.cell

    def hold_midpoints(self, boxes: Float[Array, "objects 4"]) -> Bool[Array, "objects slots"]:
        return self.in_line_with(centre(boxes)[:, None]).all(-1)


def make_slots(image_size: Size, levels: Sequence[Level]) -> Slots:
    """Slots in the order of the head's outputs: by level, row, column, then anchor."""
    tables = []
    for (columns, rows), anchors in levels:
        row, column, anchor = np.indices((rows, columns, len(anchors))).reshape(3, -1)
        cell = np.stack([column, row], axis=-1)
        grid = np.broadcast_to((columns, rows), cell.shape)
        tables.append([cell, grid, image_size / grid, np.array(anchors)[anchor]])
    return Slots(*(jnp.array(np.concatenate(field, dtype="float32")) for field in zip(*tables, strict=True)))
