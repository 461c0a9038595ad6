"""One image's LabelMe JSON, which AnyLabeling writes too."""

import math
from typing import Any

import msgspec

from yolojax.data.formats.entries import Box, Entry, Row, number_or_nan, size_or_none
from yolojax.data.formats.files import read_json
from yolojax.data.formats.shapes import about, around_points, joined
from yolojax.data.limits import LARGEST_LIST

WITHOUT_AREA = ("point", "points", "line", "linestrip")
NO_CLASS = ("__ignore__", "_background_")  # LabelMe's own marks for segmentation.


class _Shape(msgspec.Struct):
    label: str
    points: list[tuple[float, float]]
    shape_type: str | None = None
    group_id: int | str | None = None
    difficult: Any = None


class _File(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_path: str | None = None
    image_width: Any = None
    image_height: Any = None


def read_labelme(entry: Entry, path: str) -> None:
    """The polygons of one group are the parts of one object. Points and lines beside boxes are their landmarks."""
    content = _read(path)
    entry.stated_size = size_or_none(number_or_nan(content.image_width), number_or_nan(content.image_height))
    entry.binding_size = True
    parts, shapes = [], [one for one in content.shapes if one.label not in NO_CLASS]
    for number, shape in enumerate(content.shapes, start=1):
        try:
            if shape.shape_type not in WITHOUT_AREA and shape.label not in NO_CLASS:
                row = Row(shape.label.strip(), _box(shape), None, f"shape {number}", bool(shape.difficult))
                parts.append((shape.group_id if shape.shape_type in (None, "polygon", "mask") else None, row))
        except ValueError as error:
            entry.complain(f"shape {number} {error}")
    entry.rows += joined(parts)
    if shapes and not parts and not entry.problems:
        entry.complain("holds only points or lines, which give no box")


def stated_image(path: str) -> str:
    return _read(path).image_path or ""


def _read(path: str) -> _File:
    return read_json(path, _File, "LabelMe JSON", LARGEST_LIST)  # It may hold its image too.


def _box(shape: _Shape) -> Box:
    if not shape.label.strip() or len(shape.points) < 2:
        raise ValueError("needs a label, and two points or more")
    if shape.shape_type == "circle":
        width = 2 * math.dist(*shape.points[:2])
        x1, y1, x2, y2 = about(*shape.points[0], width, width)
        return around_points((x1, x2), (y1, y2))
    return around_points(*zip(*shape.points, strict=True))
