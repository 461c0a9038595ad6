"""Sliding windows as slots: each window size is a level with one anchor, and its cells are the windows' positions."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, UInt8

from yolojax.boxes import centre, from_centre, size
from yolojax.detection.slots import Anchors, Level, Slots
from yolojax.records import Objects, Size

MOST_ENLARGEMENT = 2  # Smaller windows would show no more detail, and their number grows with the square.
JITTER = 0.8  # The most that a training window lies off its object: in its sides, and in the log of its size.


@dataclass(frozen=True)
class Scan:
    """Every window is resampled to `side` pixels square, and the next lies `stride` of those pixels on."""

    side: int
    stride: int

    def levels(self, image_size: Size, sizes: Anchors) -> list[Level]:
        """Each size is adjusted so that a whole number of steps crosses the image."""
        steps = np.maximum(sizes, self.side / MOST_ENLARGEMENT) * self.stride / self.side
        grids = np.round(image_size / steps).clip(min=1).astype(int)
        adjusted = image_size / grids * self.side / self.stride
        levels = (Level((x, y), ((w, h),)) for (x, y), (w, h) in zip(grids.tolist(), adjusted.tolist(), strict=True))
        return list(dict.fromkeys(levels))

    def extent(self, grid: Size) -> Size:
        """The pixels that a level's windows cover together, with what the outer ones reach beyond the image."""
        columns, rows = grid
        return (columns - 1) * self.stride + self.side, (rows - 1) * self.stride + self.side

    def crops(self, image: UInt8[Array, "_ _ 3"], windows: Float[Array, "n 4"]) -> Float[Array, "n side side 3"]:
        shares = (jnp.arange(self.side) + 0.5) / self.side
        positions = windows[:, :2, None] + shares * size(windows)[..., None]
        return jax.vmap(_sample, (None, 0, 0))(image, positions[:, 0], positions[:, 1])

    def pyramid(self, image: UInt8[Array, "height width 3"], grids: Sequence[Size]) -> list[Float[Array, "_ _ 3"]]:
        """For each level, the image at the scale where all of that level's crops are plain slices of it."""

        def positions(grid: Size, axis: int) -> Float[Array, "_"]:
            pixels = np.arange(self.extent(grid)[axis]) + 0.5 - (self.side - self.stride) / 2
            return jnp.array(pixels * image.shape[1 - axis] / (grid[axis] * self.stride), jnp.float32)

        return [_sample(image, positions(grid, 0), positions(grid, 1)) for grid in grids]

    def draw(self, key: PRNGKeyArray, slots: Slots, objects: Objects, count: int) -> Slots:
        """Windows to train on: half from anywhere, and half about the objects in turn, from tight to well off."""
        anywhere, first, strength, direction = jax.random.split(key, 4)
        windows = slots.box[jax.random.randint(anywhere, (count,), 0, len(slots.cell))]

        turn = (jax.random.randint(first, (), 0, 2**20) + jnp.arange(count)) % objects.valid.sum().clip(min=1)
        boxes = objects.boxes[jnp.argsort(~objects.valid)[turn]]
        jitter = (
            JITTER * jax.random.uniform(strength, (count, 1)) * jax.random.uniform(direction, (count, 4), minval=-1)
        )
        near = from_centre(centre(boxes) + jitter[:, :2] * size(boxes), size(boxes) * jnp.exp(jitter[:, 2:]))
        windows = jnp.where((objects.valid.any() & (jnp.arange(count) < count // 2))[:, None], near, windows)

        prior = size(windows).clip(min=1)
        stride = prior * self.stride / self.side
        return Slots(centre(windows) / stride - 0.5, slots.image_size[0] / stride, stride, prior)


def _sample(
    image: UInt8[Array, "height width 3"], xs: Float[Array, "columns"], ys: Float[Array, "rows"]
) -> Float[Array, "rows columns 3"]:
    """Bilinearly. The border's pixels go on beyond it."""

    def neighbours(positions: Float[Array, "n"], length: int) -> list[tuple[Array, Array]]:
        before = jnp.floor(positions - 0.5)
        share, index = positions - 0.5 - before, before.astype(int)
        return [(index.clip(0, length - 1), 1 - share), ((index + 1).clip(0, length - 1), share)]

    height, width, _ = image.shape
    pixels = image.reshape(-1, 3).astype(jnp.float32)
    first, *others = (
        jnp.take(pixels, row[:, None] * width + column, axis=0, mode="clip") * (down[:, None] * across)[..., None]
        for row, down in neighbours(ys, height)
        for column, across in neighbours(xs, width)
    )
    return sum(others, first)
