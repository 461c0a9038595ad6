"""The layouts of a box's four numbers, and the detection of a file that uses another layout than its format's."""

from collections.abc import Iterable
from enum import StrEnum

import numpy as np
from jaxtyping import Bool, Float

from yolojax.boxes import from_centre, size

Boxes = Float[np.ndarray, "boxes 4"]

OVERFLOW_TOLERANCE_PIXELS, OVERFLOW_TOLERANCE_FRACTION = 2, 0.1  # The fraction is of the box's own side.
MIN_OVERFLOW_FRACTION, DECISIVE_OVERFLOW_COUNT = 0.05, 20


class BoxLayout(StrEnum):
    XYWH = "left, top, width, height"
    CORNERS = "corners (x1, y1, x2, y2)"
    CENTRE = "centre x, centre y, width, height"
    TRANSPOSED_CORNERS = "corners with y first (y1, x1, y2, x2)"
    TRANSPOSED_XYWH = "top, left, height, width"

    def convert_to_corners(self, values: Boxes) -> Boxes:
        if self in (BoxLayout.TRANSPOSED_CORNERS, BoxLayout.TRANSPOSED_XYWH):
            values = values[:, [1, 0, 3, 2]]
        if self in (BoxLayout.XYWH, BoxLayout.TRANSPOSED_XYWH):
            return np.hstack([values[:, :2], values[:, :2] + values[:, 2:]])
        return from_centre(values[:, :2], values[:, 2:]) if self == BoxLayout.CENTRE else values


# Corners also need x1 <= x2 and y1 <= y2 in every box, so fewer overflowing boxes are enough evidence for them.
MIN_OVERFLOW_COUNTS = {BoxLayout.CORNERS: 2, BoxLayout.TRANSPOSED_CORNERS: 2, BoxLayout.XYWH: 5, BoxLayout.CENTRE: 5}


def describe_layout_mismatch(
    values: Boxes,
    image_sizes: Float[np.ndarray, "boxes 2"],
    stated: BoxLayout,
    rivals: Iterable[BoxLayout] = MIN_OVERFLOW_COUNTS,
) -> str | None:
    """Names one of `rivals` if many `values` overflow their images in the `stated` one, and almost none in that one.

    Boxes that are merely unclipped overflow on every side of the images, and so do in every layout.
    """
    overflow_count = int(_get_overflow_mask(stated.convert_to_corners(values), image_sizes).sum())
    if overflow_count < min(DECISIVE_OVERFLOW_COUNT, MIN_OVERFLOW_FRACTION * len(values)):
        return None
    for layout in rivals:
        corners = layout.convert_to_corners(values)
        misfit_count = (_get_overflow_mask(corners, image_sizes) | (size(corners) <= 0).any(1)).sum()
        if overflow_count >= max(MIN_OVERFLOW_COUNTS[layout], DECISIVE_OVERFLOW_COUNT * misfit_count):
            return (
                f"{overflow_count} of {len(values)} boxes extend outside their images as {stated}, but they fit as"
                f" {layout}. Convert the boxes to the first layout or, if they have it, clip them to their images"
            )
    return None


def _get_overflow_mask(corners: Boxes, image_sizes: Float[np.ndarray, "boxes 2"]) -> Bool[np.ndarray, "boxes"]:
    tolerance = np.maximum(OVERFLOW_TOLERANCE_PIXELS, OVERFLOW_TOLERANCE_FRACTION * size(corners))
    return ((corners[:, :2] < -tolerance) | (corners[:, 2:] > image_sizes + tolerance)).any(1)
