"""From 16 bits to 8. Thermal cameras and microscopes use a sliver of their 65,536 values, so that is stretched."""

from collections.abc import Iterable
from typing import Any

import cv2
import numpy as np

from yolojax.records import Image, PixelRange, Pixels

WHITE = 2**16 - 1
FULL_RANGE = (0, WHITE)
ODD_IMAGES = 0.02  # The share at each end that may be clipped, so that one glaring frame does not flatten the rest.
MARGIN = 0.1  # Of the range. It keeps the darkest and brightest data apart from what is left out.
NEIGHBOURS = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]], np.uint8)


def own_range(pixels: Pixels) -> PixelRange | None:
    """Without lone pixels, which are mostly dead, or 0 and WHITE, which mark missing data. None for 8 bits."""
    if pixels.dtype == np.uint8:
        return None
    least, most = int(pixels.min()), int(pixels.max())
    backed = np.maximum(np.minimum(pixels, cv2.dilate(pixels, NEIGHBOURS)), cv2.erode(pixels, NEIGHBOURS))
    low, high = int(backed.min(initial=WHITE, where=backed > 0)), int(backed.max(initial=0, where=backed < WHITE))
    if low >= high:
        return least, most
    margin = round(MARGIN * (high - low))
    return max(least, low - margin), min(most, high + margin)


def common_range(ranges: Iterable[PixelRange | None]) -> PixelRange | None:
    """One for a whole split, so that a value means the same in every image. None if all have 8 bits."""
    if not (deep := [one for one in ranges if one]):
        return None
    lows, highs = zip(*deep, strict=True)
    return int(np.quantile(lows, ODD_IMAGES, method="lower")), int(np.quantile(highs, 1 - ODD_IMAGES, method="higher"))


def to_bytes(pixels: Pixels, pixel_range: PixelRange | None) -> Image:
    """Without a range, a 16-bit image is stretched over its own, as its camera would show it."""
    if pixels.dtype == np.uint8:
        return pixels
    return stretch(np.arange(WHITE + 1), pixel_range or own_range(pixels) or FULL_RANGE)[pixels]


def stretch(values: Any, pixel_range: PixelRange) -> Any:
    """Each of 256 levels gets an equal share of the range. It takes NumPy's arrays and JAX's."""
    low, high = pixel_range
    return ((values.astype("int32").clip(low, high) - low) * 256 // (high - low + 1)).astype("uint8")


def unstretch(level: int, pixel_range: PixelRange) -> int:
    low, high = pixel_range
    return low + int((level + 0.5) * (high - low + 1) / 256)
