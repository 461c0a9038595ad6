"""Augmentation on the device, for images that are kept there. It paints what `Distortion.of_image` paints."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, Float, Int, UInt8

from yolojax.data.canvas import FILL
from yolojax.records import Size


class Warps(NamedTuple):
    """A batch's distortions, as arrays. An unused tile has an empty window."""

    sample: Int[Array, "*batch tiles"]
    matrix: Float[Array, "*batch tiles 2 2"]
    shift: Float[Array, "*batch tiles 2"]
    window: Int[Array, "*batch tiles 4"]
    colour: Float[Array, "*batch tiles 3 4"]
    opacity: Float[Array, "*batch tiles"]


def paint(
    store: UInt8[Array, "samples _ _ 3"], warps: Warps, size: Size, rotated: bool = False
) -> UInt8[Array, "batch height width 3"]:
    """Unless they are `rotated`, rows and columns are resampled apart, which is much cheaper."""
    rows, columns = jnp.arange(size[1]), jnp.arange(size[0])

    def of_tile(tile: Warps) -> Float[Array, "height width 3"]:
        pixels = store[tile.sample] - jnp.array(FILL, jnp.float32)  # So that beyond the border is zero.
        ((a, b), (c, d)), x, y = tile.matrix, columns + 0.5 - tile.shift[0], rows + 0.5 - tile.shift[1]
        if rotated:
            source = [one / (a * d - b * c) - 0.5 for one in (a * y[:, None] - c * x, d * x - b * y[:, None])]
            pixels = jax.vmap(lambda plane: map_coordinates(plane, source, order=1), 2, 2)(pixels)
        else:
            pixels = _resample(_resample(pixels, y / d - 0.5, axis=0), x / a - 0.5, axis=1)
        pixels = (pixels + jnp.array(FILL)).round()
        tinted = sum((pixels[..., channel, None] * tile.colour[:, channel] for channel in range(3)), tile.colour[:, 3])
        left, top, right, bottom = tile.window
        inside = ((top <= rows) & (rows < bottom))[:, None] & (left <= columns) & (columns < right)
        return jnp.where(inside[..., None], (tile.opacity * tinted.round().clip(0, 255)).round(), 0)

    return jax.vmap(jax.vmap(of_tile))(warps).sum(1).clip(max=255).astype(jnp.uint8)


def _resample(pixels: Float[Array, "_ _ 3"], positions: Float[Array, "n"], axis: int) -> Float[Array, "_ _ 3"]:
    """Linear interpolation along one axis."""
    before = jnp.floor(positions).astype(int)

    def share(index: Int[Array, "n"]) -> Float[Array, "_ _ 3"]:
        weight = (1 - jnp.abs(positions - index)) * ((index >= 0) & (index < pixels.shape[axis]))
        return jnp.take(pixels, index, axis, mode="clip") * jnp.expand_dims(weight, (1 - axis, 2))

    return share(before) + share(before + 1)
