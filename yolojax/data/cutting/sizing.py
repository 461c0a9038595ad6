"""Choosing the network's input, and whether to tile, from the sizes of the training images and of their objects."""

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

import numpy as np

from yolojax.boxes import size
from yolojax.data.canvas import Canvas, box_sizes
from yolojax.data.cutting.tiles import tile_for
from yolojax.data.dataset import Sample
from yolojax.records import Size

UNIT = 32  # Of an input's sides, unless a stride is larger.
SMALL_PERCENTILE, LEAST_SIDE = 25, 16  # A quarter of the objects may be smaller than this, in the input's pixels.
LARGE_PERCENTILE, MOST_OF_TILE = 90, 0.5  # A tenth may be longer than this share of a tile.
AMPLE_SIDE, SMALLEST_INPUT = 40, 288  # Larger objects than this get a smaller input, down to a square of that side.
SHARP_ENOUGH = 0.8  # At this scale, smaller tiles would show little more.
SHRINK_FACTOR = 0.9  # Of the pixel count, from one candidate input to the next.


@lru_cache(maxsize=8)  # Every trial of a sweep asks the same.
def choose_sizing(
    samples: tuple[Sample, ...], side: int, tile: Size | Literal["auto"] | None, unit: int = UNIT
) -> tuple[Size, Size | None]:
    """An input with at most the pixels of a square of `side`, and the tile if there is to be one."""
    if not samples:
        return (side, side), None
    images = np.array([sample.size for sample in samples])
    tile = _choose_tile(samples, side) if tile == "auto" else tile
    if not tile:
        ample = side * AMPLE_SIDE / max(1, _small_side(samples, _input_for(images, side**2), None))
        return _input_for(images, min(side, max(SMALLEST_INPUT, ample)) ** 2, unit), None
    # A tile is not enlarged, since more tiles in a step are worth more than larger ones.
    whole_units = np.maximum(1, np.round(np.divide(tile, unit))) * unit
    return _input_for(np.minimum(images, tile), min(side**2, whole_units.prod()), unit), tile


@lru_cache(maxsize=8)
def enlarge_input(
    samples: tuple[Sample, ...], image_size: Size, tile: Size | None, max_zoom: float, unit: int = UNIT
) -> Size:
    """Returns `image_size`, enlarged by up to `max_zoom` until the small objects of `samples` reach `AMPLE_SIDE`."""
    zoom = np.clip(AMPLE_SIDE / max(1, _small_side(samples, image_size, tile)), 1, max_zoom)
    width, height = (unit * round(zoom * side / unit) for side in image_size)
    return width, height


def list_smaller_inputs(samples: Sequence[Sample], image_size: Size, tile: Size | None, unit: int) -> list[Size]:
    """Returns the inputs that suit `samples` with ever fewer pixels than `image_size`, down to one `unit` square."""
    shown_sizes = np.minimum([sample.size for sample in samples], tile or np.inf)
    inputs = [image_size]
    while (pixel_count := math.prod(inputs[-1])) > unit**2:
        inputs.append(_input_for(shown_sizes, SHRINK_FACTOR * pixel_count, unit))
    return inputs[1:]


def describe_sizing(image_size: Size, tile: Size | None) -> str:
    seen = f"overlapping tiles of {tile[0]}×{tile[1]} px" if tile else "whole images"
    return f"The network sees {seen}, at an input of {image_size[0]}×{image_size[1]}. image_size and tile set that."


def _choose_tile(samples: Sequence[Sample], side: int) -> Size | None:
    """The largest in which the small objects are large enough, unless it would cut up the large ones."""
    sides = np.concatenate([size(one.annotation.boxes[~one.annotation.ignored]) for one in samples])
    images = np.array([sample.size for sample in samples])
    usual = sorted((sample.size for sample in samples), key=math.prod)[len(samples) // 2]
    tile: Size | None = None
    for count in itertools.count(2):
        shown = np.minimum(images, tile) if tile else images
        input_size, smaller = _input_for(shown, side**2), tile_for(usual, count)
        if (
            _small_side(samples, input_size, tile) >= LEAST_SIDE
            or np.median((input_size / shown).min(1)) >= SHARP_ENOUGH
            or np.percentile((sides / smaller).max(1), LARGE_PERCENTILE) > MOST_OF_TILE
            or min(smaller) < UNIT
        ):
            break
        tile = smaller
    return tile


def _small_side(samples: Sequence[Sample], input_size: Size, tile: Size | None) -> float:
    sides = box_sizes(samples, Canvas(input_size), tile)
    return float(np.percentile(np.sqrt(sides.prod(1)), SMALL_PERCENTILE)) if len(sides) else LEAST_SIDE


def _input_for(images: np.ndarray, pixels: float, unit: int = UNIT) -> Size:
    """The shape that shows these images largest on average. Of equals, the smallest."""
    shapes, counts = np.unique(images, axis=0, return_counts=True)
    cells = max(1, int(pixels) // unit**2)
    inputs = [(unit * across, unit * down) for across in range(1, cells + 1) for down in range(1, cells // across + 1)]

    def merit(candidate: Size) -> tuple[float, int]:
        return round(counts @ np.log((candidate / shapes).min(1)) / counts.sum(), 6), -candidate[0] * candidate[1]

    return max(inputs, key=merit)
