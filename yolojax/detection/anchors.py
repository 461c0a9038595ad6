"""Choosing anchors, by hand or from a data set's box sizes, and dealing them to levels."""

import numpy as np
from jaxtyping import Float

from yolojax.boxes import shape_iou
from yolojax.detection.slots import Anchors
from yolojax.records import Size

Sizes = Float[np.ndarray, "_ 2"]

RESTARTS = 4
MOST_ROUNDS = 50
SAMPLE = 20_000  # More boxes than this no longer move the medians.


def mean_best_iou(sizes: Sizes, anchors: Sizes) -> float:
    """How well anchors cover boxes: the measure of the YOLOv2 paper."""
    return float(shape_iou(sizes[:, None], anchors).max(1).mean())


def fit_anchors(sizes: Sizes, count: int, seed: int) -> Anchors:
    """k-means under the distance 1 - shape IoU. Raises ValueError if there are too few different sizes."""
    rng = np.random.default_rng(seed)
    sizes = rng.permutation(sizes[(sizes > 0).all(1)])[:SAMPLE].astype(np.float64).round(2)
    different = len(np.unique(sizes, axis=0))
    if different < count:
        raise ValueError(f"the training boxes have only {different} different sizes")
    fits = [_refine(sizes, _spread_out(sizes, count, rng)) for _ in range(RESTARTS)]
    best = max(fits, key=lambda anchors: mean_best_iou(sizes, anchors))
    return _by_area(tuple((width, height) for width, height in best.round(2).tolist()))


def picked_anchors(image_size: Size, count: int) -> Anchors:
    """The first of Faster R-CNN's nine, which were picked by hand for images with a shorter side of 600 px."""
    squares = [(side, side) for side in (256, 128, 512)]
    oblongs = [(side * stretch, side / stretch) for side, _ in squares for stretch in (0.5**0.5, 2**0.5)]
    sizes = np.array([*squares, *oblongs][:count]) * min(image_size) / 600
    return tuple((width, height) for width, height in sizes.round(2).tolist())


def deal(anchors: Anchors, levels: int) -> tuple[Anchors, ...]:
    """Shares anchors out as evenly as they go, the smallest to the finest level."""
    ordered = _by_area(anchors)
    return tuple(ordered[part[0] : part[-1] + 1] for part in np.array_split(range(len(ordered)), levels))


def _by_area(anchors: Anchors) -> Anchors:
    return tuple(sorted(anchors, key=lambda anchor: anchor[0] * anchor[1]))


def _spread_out(sizes: Sizes, count: int, rng: np.random.Generator) -> Sizes:
    """k-means++: each next start is likelier the further it lies from those before."""
    chosen = [rng.choice(sizes)]
    while len(chosen) < count:
        odds = np.square(1 - shape_iou(sizes[:, None], np.array(chosen)).max(1))
        chosen.append(rng.choice(sizes, p=odds / odds.sum()))
    return np.array(chosen)


def _refine(sizes: Sizes, anchors: Sizes) -> Sizes:
    for _ in range(MOST_ROUNDS):
        nearest = shape_iou(sizes[:, None], anchors).argmax(1)
        moved = anchors.copy()
        for index in np.unique(nearest):
            moved[index] = np.median(sizes[nearest == index], axis=0)  # Means would chase the large boxes.
        if np.array_equal(moved, anchors):
            break
        anchors = moved
    return anchors
