"""Fitting an image into the network's input, and boxes there and back."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Float

from yolojax.boxes import size
from yolojax.data.dataset import Sample
from yolojax.data.landmarks import Points, moved
from yolojax.data.pixel_range import to_bytes
from yolojax.records import Image, PixelRange, Pixels, Size

FILL = (114, 114, 114)


@dataclass(frozen=True)
class Frame:
    """An image of size `original`, scaled to `fitted` and centred in `canvas`."""

    original: Size
    fitted: Size
    canvas: Size

    @property
    def scale(self) -> Float[np.ndarray, "2"]:
        return np.divide(self.fitted, self.original)

    @property
    def corner(self) -> Size:
        return (self.canvas[0] - self.fitted[0]) // 2, (self.canvas[1] - self.fitted[1]) // 2

    def to_canvas(self, boxes: Float[np.ndarray, "n 4"]) -> Float[np.ndarray, "n 4"]:
        return (boxes.reshape(-1, 2, 2) * self.scale + self.corner).reshape(-1, 4)

    def to_original(self, boxes: Float[np.ndarray, "n 4"]) -> Float[np.ndarray, "n 4"]:
        """Boxes in the image's own pixels, clipped to it."""
        return ((boxes.reshape(-1, 2, 2) - self.corner) / self.scale).clip(0, self.original).reshape(-1, 4)

    def landmarks_to_canvas(self, labelled: Points) -> Points:
        return moved(labelled, np.diag(self.scale), self.corner, (0, 0, *self.canvas))

    def landmarks_to_original(self, predicted: Points) -> Points:
        return np.concatenate([(predicted[..., :2] - self.corner) / self.scale, predicted[..., 2:]], axis=-1)


@dataclass(frozen=True)
class Canvas:
    """The network's input. An image is letterboxed into it, or stretched over it as Darknet does."""

    size: Size
    stretch: bool = False
    pixel_range: PixelRange | None = None
    bilinear: bool = False  # Also to shrink, for imported weights that never saw averaged pixels.

    @property
    def averages(self) -> bool:
        return not (self.stretch or self.bilinear)

    def frame(self, original: Size) -> Frame:
        width, height = original
        factor = min(self.size[0] / width, self.size[1] / height)
        letterboxed = max(1, round(width * factor)), max(1, round(height * factor))
        return Frame(original, self.size if self.stretch else letterboxed, self.size)

    def place(self, pixels: Pixels) -> Image:
        image = to_bytes(pixels, self.pixel_range)
        frame = self.frame((image.shape[1], image.shape[0]))
        (width, height), (left, top) = frame.fitted, frame.corner
        averaging = width < image.shape[1] and self.averages
        fitted = cv2.resize(image, frame.fitted, interpolation=cv2.INTER_AREA if averaging else cv2.INTER_LINEAR)
        right, bottom = self.size[0] - width - left, self.size[1] - height - top
        return cv2.copyMakeBorder(fitted, top, bottom, left, right, cv2.BORDER_CONSTANT, value=FILL)


def box_sizes(samples: Sequence[Sample], canvas: Canvas, tile: Size | None = None) -> Float[np.ndarray, "objects 2"]:
    """The widths and heights that the network is asked for."""
    sizes = [np.zeros((0, 2))]
    for sample in samples:
        shown = (min(sample.size[0], tile[0]), min(sample.size[1], tile[1])) if tile else sample.size
        sizes.append(size(sample.annotation.boxes[~sample.annotation.ignored]) * canvas.frame(shown).scale)
    return np.concatenate(sizes)
