"""Crops of a detection set that each show one object or none, for localization.

They follow from each image's digest, so every seed and arm gets the same ones.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np
from jaxtyping import Float

from yolojax.boxes import EPSILON, area, centre, from_centre, intersection, iou, size
from yolojax.data.cutting.tiles import Windows, part_of
from yolojax.data.dataset import Sample, Split
from yolojax.records import Size

CONTEXT = np.geomspace(2.5, 1.1, 8)  # The sides to try for an object's crop, in its longer side.
STRAY = 0.5  # Another object counts as being in a crop if this much of it is.
OBJECTS_PER_EMPTY, EMPTY_TRIES = 3, 32
MOST_IN_EMPTY = 0.25  # Of an object that an empty crop may show, and of the crop that an object may cover.


@lru_cache(maxsize=4)  # Every trial of a sweep asks for the same ones.
def as_crops(split: Split) -> Split:
    """A crop for every object, and an empty one for every third, and at least one, where there is room."""
    crops = [
        part_of(sample, number, window, sample.annotation.only(shown), sample.read)
        for sample, digest in zip(split.samples, split.box_digests.values(), strict=True)
        for number, (window, shown) in enumerate(_windows(sample, np.random.default_rng(int(digest, 16))))
    ]
    return replace(split, samples=crops)


def _windows(sample: Sample, rng: np.random.Generator) -> Iterator[tuple[Windows, list[int]]]:
    """Each crop's corners, and the object that it shows."""
    boxes = sample.annotation.boxes
    wanted = np.flatnonzero(~sample.annotation.ignored & (area(boxes) > 0)).tolist()
    sides = []
    for index in wanted:
        window = _around(index, boxes, sample.size, rng)
        sides.append(size(window.astype(float)).max())
        yield window, [index]

    for _ in range(max(1, len(wanted) // OBJECTS_PER_EMPTY)):
        side = rng.choice(sides or min(sample.size) * np.geomspace(0.2, 1, 8), (EMPTY_TRIES, 1))
        tries = _inside(from_centre(rng.random((EMPTY_TRIES, 2)) * sample.size, side.repeat(2, 1)), sample.size)
        corners = tries[:, None].astype(float)
        shared = intersection(corners, boxes) / np.minimum(area(corners), area(boxes)).clip(min=EPSILON)
        for window in tries[(shared <= MOST_IN_EMPTY).all(1)][:1]:
            yield window, []


def _around(index: int, boxes: Float[np.ndarray, "objects 4"], image: Size, rng: np.random.Generator) -> Windows:
    """A square that holds the object off centre. Among neighbours it narrows, so that the object is its subject."""
    box, others = boxes[index], np.delete(boxes, index, axis=0)
    side = size(box).max() * CONTEXT[rng.integers(len(CONTEXT) - 1) :, None]
    middle = centre(box) + rng.uniform(-0.5, 0.5, (len(side), 2)) * (side - size(box))
    tries = _inside(np.vstack([from_centre(middle, side.repeat(2, 1)), box]), image)  # The box itself comes last.

    corners = tries[:, None].astype(float)
    rivals = (iou(corners, others) > iou(corners, box[None])).sum(1)
    strays = (intersection(corners, others) > STRAY * area(others)).sum(1)
    return tries[np.lexsort((strays, rivals))[0]]


def _inside(windows: Float[np.ndarray, "n 4"], image: Size) -> Windows:
    """On whole pixels, pushed into the image, and cut only where larger than it."""
    first = np.floor(windows[:, :2])
    sides = (np.ceil(windows[:, 2:]) - first).clip(1, image)
    first = first.clip(0, image - sides)
    return np.hstack([first, first + sides]).astype(int)
