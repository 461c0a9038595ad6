"""The upright box around each shape that labelling tools draw."""

import math
from collections.abc import Hashable, Sequence

from yolojax.data.formats.entries import Box, Row


def around_points(across: Sequence[float], down: Sequence[float]) -> Box:
    if not math.isfinite(sum(across) + sum(down)):
        raise ValueError("has a point that is not a finite number")
    return min(across), min(down), max(across), max(down)


def around_turned(box: Box, degrees: float, *, ellipse: bool = False) -> Box:
    """Around a box, or the ellipse in it, that is turned about its centre."""
    if not math.isfinite(degrees):
        raise ValueError("has a rotation that is not a finite number")
    x1, y1, x2, y2 = box
    if not degrees % 180 or x2 < x1 or y2 < y1:
        return box
    cos, sin = (abs(part(math.radians(degrees))) / 2 for part in (math.cos, math.sin))
    reaches = ((x2 - x1) * cos, (y2 - y1) * sin), ((x2 - x1) * sin, (y2 - y1) * cos)
    across, down = (math.hypot(*reach) if ellipse else sum(reach) for reach in reaches)
    return about((x1 + x2) / 2, (y1 + y2) / 2, 2 * across, 2 * down)


def about(x: float, y: float, width: float, height: float) -> Box:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def joined(parts: Sequence[tuple[Hashable, Row]]) -> list[Row]:
    """The parts of one class in one group, such as the halves of a car behind a post, are one object."""
    objects: dict[Hashable, Row] = {}
    for place, (group, row) in enumerate(parts):
        first = objects.setdefault(key := place if group is None else (row.name, group), row)
        if first is not row:
            corners = first.box + row.box
            objects[key] = first._replace(box=around_points(corners[::2], corners[1::2]))
    return list(objects.values())
