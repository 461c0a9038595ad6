"""Infers the layout of a COCO file's `bbox` from the fields that repeat it: `segmentation` and `area`."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np

from yolojax.boxes import iou, size
from yolojax.data.formats.box_layouts import BoxLayout
from yolojax.data.formats.entries import number_or_nan

MIN_POLYGON_IOU = 0.8
MIN_MATCH_FRACTION, MAX_RIVAL_MATCH_FRACTION = 0.9, 0.5


@np.errstate(all="ignore")  # The values are not validated yet.
def infer_box_layout(annotations: Iterable[tuple[Any, Any, msgspec.Raw]]) -> BoxLayout | None:
    """Each of `annotations` is a `bbox`, an `area` and a `segmentation`. Returns None if they prove no layout."""
    rows = [
        [*map(number_or_nan, [*bbox, area]), *_compute_polygon_bounds(segmentation)]
        for bbox, area, segmentation in annotations
        if isinstance(bbox, list) and len(bbox) == 4
    ]
    values, areas, bounds = np.split(np.reshape(rows, (-1, 9)), [4, 5], axis=1)
    has_polygon, has_area = np.isfinite(bounds).all(1), areas[:, 0] > 0
    if has_polygon.any():
        fractions = {
            layout: (iou(layout.convert_to_corners(values), bounds) > MIN_POLYGON_IOU)[has_polygon].mean()
            for layout in BoxLayout
        }
        best = max(fractions, key=fractions.__getitem__)
        is_distinct = best == BoxLayout.XYWH or fractions[BoxLayout.XYWH] <= MAX_RIVAL_MATCH_FRACTION
        if fractions[best] >= MIN_MATCH_FRACTION and is_distinct:
            return best
    if not has_area.any():
        return None

    def compute_area_match_fraction(layout: BoxLayout) -> float:
        """An area may be rounded, and may count both end pixels of each side."""
        sides = size(layout.convert_to_corners(values))
        matches = [np.isclose((sides + extra).prod(1), areas[:, 0], rtol=1e-3, atol=1) for extra in (0, 1)]
        return (np.any(matches, 0) & (sides > 0).all(1))[has_area].mean()

    # An area that equals width × height proves nothing, since converters compute it from `bbox` in any layout.
    is_corners = compute_area_match_fraction(BoxLayout.CORNERS) >= MIN_MATCH_FRACTION
    is_distinct = compute_area_match_fraction(BoxLayout.XYWH) <= MAX_RIVAL_MATCH_FRACTION
    return BoxLayout.CORNERS if is_corners and is_distinct else None


def _compute_polygon_bounds(segmentation: msgspec.Raw) -> list[float]:
    """NaN if `segmentation` is absent, empty or run-length encoded."""
    with suppress(ValueError, msgspec.DecodeError, RecursionError):
        points = np.concatenate(msgspec.json.decode(segmentation, type=list[list[float]])).reshape(-1, 2)
        return [*points.min(0), *points.max(0)]
    return [np.nan] * 4
