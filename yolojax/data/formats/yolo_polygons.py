"""Telling YOLO's polygons from rows that only have as many numbers: a box with keypoints, or with a track's id.

One row may be either, so all of a split's are judged together.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

KEYPOINTS = "seems to be a box with keypoints, and no polygon. Say so with `kpt_shape: [POINTS, 2 or 3]` in a data.yaml"
TRACKED = "seems to be a tracker's row, and no polygon. Leave out its last two numbers, the score and the id"

MOST, SOME = 0.65, 0.3  # Shares of the rows.
SLACK = 0.15  # How far a keypoint may lie outside its box, in its sides.

Numbers = Float[np.ndarray, "numbers"]


def other_reading(rows: Sequence[Sequence[float]]) -> str | None:
    """What these rows, each with its class first, are if they are not polygons."""
    values = [np.array(row[1:]) for row in rows]
    if not values or min(map(len, values)) < 6:
        return None
    if all(map(_is_flagged, values)):
        return KEYPOINTS
    # A polygon too may end on the image's edge, at 0 or 1, but seldom in all its rows, or far from its other vertices.
    is_plain = len(values) > 2 or all(len(one) == 6 or one[-1] > 1 or one[-2] > one[:-2].max() for one in values)
    if is_plain and any(all(one[place] % 1 == 0 for one in values) for place in (-1, -2)):
        return TRACKED
    if len({(row[0], len(row)) for row in rows}) > len({row[0] for row in rows}):  # A class has one set of keypoints.
        return None
    for stride in (2, 3):
        fit, tell = np.mean([_as_keypoints(one, stride) for one in values], axis=0)
        if fit >= MOST and tell >= SOME:
            return KEYPOINTS
    return None


def _is_flagged(values: Numbers) -> bool:
    """Each keypoint ends in its visibility."""
    return len(values) % 3 == 1 and bool(np.isin(values[6::3], (0, 1, 2)).all())


def _as_keypoints(values: Numbers, stride: int) -> tuple[bool, bool]:
    """Whether the points lie in the box, and whether that tells anything. A score may follow each, and them all.

    A polygon's vertices may happen to lie there. But then its second does too, and its first is not amid the others.
    """
    centre, size, count = values[:2], values[2:4], (len(values) - 4) // stride
    if (len(values) - 4) % stride > 1 or not count:
        return False, False
    points, scores = np.hsplit(values[4 : 4 + count * stride].reshape(count, stride), [2])
    if scores.size and len(values) % 2 == 0 and _span_alike(scores, points) and _runs_smoothly(values):
        return False, False  # The scores are a polygon's coordinates.
    points = np.where((points <= 0).all(1, keepdims=True), centre, points)  # A missing one is at 0 or -1.
    reach = (0.5 + SLACK) * size
    inside = reach if count > 1 else size / 2  # One point is little to tell a triangle by.
    fits = bool((abs(points - centre) <= inside).all() and (abs(centre - 0.5) + size / 2 <= 0.52).all())
    amid = (abs(centre - (points.min(0) + points.max(0)) / 2) < 0.35 * np.ptp(points, axis=0)).all()
    return fits, fits and bool(amid or (abs(size - centre) > reach).any())


def _span_alike(first: np.ndarray, second: np.ndarray) -> bool:
    return bool(max(abs(first.min() - second.min()), abs(first.max() - second.max())) < SOME * np.ptp(second))


def _runs_smoothly(values: Numbers) -> bool:
    """As an outline does, from each vertex to the next."""
    vertices = values.reshape(-1, 2)
    return bool(np.linalg.norm(np.diff(vertices, axis=0), axis=1).sum() < 3 * np.ptp(vertices, axis=0).sum())
