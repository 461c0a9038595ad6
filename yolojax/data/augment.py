"""Augmentation. The random choices are drawn in one place, as matrices, and applied in another."""

import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import jax
import numpy as np
from jaxtyping import Bool, Float

from yolojax.boxes import area, centre
from yolojax.data.canvas import FILL, Frame
from yolojax.data.landmarks import Points, moved
from yolojax.records import Image, Objects, Size

LUMA = np.array([0.299, 0.587, 0.114])
LEAST_VISIBLE = 0.25  # An object with less of its box left in view is ignored: neither target nor background.
MOSAIC_TILES = 4
MIXUP_BETA = 32  # A blend's share is drawn from Beta(32, 32), which stays near a half.
JUNCTION_RANGE = (0.2, 0.8)  # Where a mosaic's images meet, as a share of each side.


class Distortion(NamedTuple):
    """Takes a canvas to a window of the training image: a point p becomes matrix @ p + shift."""

    matrix: Float[np.ndarray, "2 2"]
    shift: Float[np.ndarray, "2"]
    window: tuple[int, int, int, int]
    colour: Float[np.ndarray, "3 4"]  # Maps (r, g, b, 1).
    opacity: float = 1.0  # Below 1 in a mixup.

    def of_image(self, image: Image, out: Image | None = None) -> Image:
        """The pixels of the window, written to `out` if it is given."""
        left, top, right, bottom = self.window
        ((a, b), (c, d)), (x, y) = self.matrix.tolist(), self.shift.tolist()
        if not (b or c):
            # A copy streams the part in view into the cache. Left to fetch it, the warp takes three times as long.
            columns, rows = _in_view(left - x, right - x, a), _in_view(top - y, bottom - y, d)
            if (part := image[rows, columns]).size:
                image, x, y = part.copy(), x + columns.start * a, y + rows.start * d
        # OpenCV counts from the centre of the first pixel, and boxes from its corner.
        affine = np.array([[a, b, x + (a + b - 1) / 2 - left], [c, d, y + (c + d - 1) / 2 - top]])
        warped = cv2.warpAffine(image, affine, (right - left, bottom - top), borderValue=FILL)
        return cv2.transform(warped, self.colour, out)

    def of_landmarks(self, landmarks: Points, mirror: Sequence[int]) -> Points:
        """In a mirrored image, what was the left eye is a right eye."""
        landmarks = moved(landmarks, self.matrix, self.shift, self.window)
        return landmarks[:, list(mirror)] if np.linalg.det(self.matrix) < 0 else landmarks

    def resized(self, canvas: Size, size: Size) -> Distortion:
        """The same picture, drawn at another size."""
        factor = np.divide(size, canvas)
        left, top, right, bottom = (np.tile(factor, 2) * self.window).round().astype(int).tolist()
        window = left, top, right, bottom
        return self._replace(matrix=self.matrix * factor[:, None], shift=self.shift * factor, window=window)


def distort_boxes(
    boxes: Float[np.ndarray, "n 4"], distortions: Sequence[Distortion], counts: Sequence[int]
) -> tuple[Float[np.ndarray, "n 4"], Bool[np.ndarray, "n"]]:
    """The boxes around the moved corners, clipped, and whether enough of each is still in view.

    `counts` of them go to each distortion. A whole batch goes at once, since threads cannot share Python's time.
    """
    matrix, shift, window = (np.repeat(field, counts, 0) for field in list(zip(*distortions, strict=True))[:3])
    reaches = boxes.reshape(-1, 2, 1, 2) * matrix[:, None]  # What each x and y adds to each new coordinate.
    ends = np.stack([reaches.min(1).sum(-1), reaches.max(1).sum(-1)], axis=1) + shift[:, None]
    clipped = ends.clip(window[:, None, :2], window[:, None, 2:]).reshape(-1, 4)
    return clipped, area(clipped) > LEAST_VISIBLE * area(ends.reshape(-1, 4))


def _in_view(start: float, stop: float, stretch: float) -> slice:
    """The pixels that stretch to this span, and their neighbours."""
    first, last = sorted((start / stretch, stop / stretch))
    return slice(max(0, int(first) - 1), max(0, int(last) + 2))


class TransformContext(NamedTuple):
    """What a transform gets if its `__call__` has a parameter named `context`."""

    step: int  # The number of completed steps.
    progress: float  # `step` as a fraction of the run.
    draw_sample: Callable[[], tuple[Image, Objects]]  # Returns a random augmented training image, without padding.


class Transform(ABC):
    """A user's own augmentation. It runs on the host, after the built-in ones."""

    max_added_objects = 0
    """The number of padding rows that every image has at least, for `append_objects` to fill."""

    @abstractmethod
    def __call__(self, rng: np.random.Generator, image: Image, objects: Objects) -> tuple[Image, Objects]:
        """One training image and its padded objects, as NumPy arrays that it may change. Their shapes must stay.

        Draw only from `rng` and from a `TransformContext`, so that a resumed run sees the same batches.
        """


def apply_transform(
    transform: Any, rng: np.random.Generator, image: Image, objects: Objects, context: TransformContext
) -> tuple[Image, Objects]:
    takes_context = "context" in inspect.signature(transform).parameters
    return transform(rng, image, objects, **({"context": context} if takes_context else {}))


def append_objects(objects: Objects, added: Objects) -> Objects:
    """Writes the rows of `added` into the padding rows of `objects`, in place, and returns `objects`."""
    indices = np.flatnonzero(~(objects.valid | objects.ignored))[: len(added.labels)]
    if len(indices) < len(added.labels):
        raise ValueError(f"{len(added.labels)} objects do not fit {len(indices)} padding rows. Raise max_added_objects")
    for array, rows in zip(jax.tree.leaves(objects), jax.tree.leaves(added), strict=True):
        array[indices] = rows
    return objects


@dataclass(frozen=True)
class Augmentation:
    """How far each distortion may go. Zero switches it off."""

    flip: float = 0.0  # The chance of a left-right flip.
    scale: float = 0.0  # Zooms by up to a factor of 1 + scale, in or out.
    shift: float = 0.0  # A share of the image's side.
    brightness: float = 0.0  # Like the next two, a factor within 1 ± this.
    contrast: float = 0.0
    saturation: float = 0.0
    hue: float = 0.0  # A share of the colour wheel.
    mosaic: float = 0.0  # The chance that four images share the canvas.
    mosaic_until: float = 1.0  # A share of the steps.
    sizes: tuple[Size, ...] | None = None  # The sizes to train at, in place of the canvas's.
    mirror: tuple[int, ...] = ()  # Which landmark each becomes in a flip.
    vertical_flip: float = 0.0
    rotate: float = 0.0  # Degrees, either way.
    mixup: float = 0.0  # The chance that two scenes are blended.
    extra: Transform | None = None
    views: int | None = None  # The number of scenes that are drawn once, and then repeat.
    view_pool: int = 1  # The variants of each of `views`, of which a seed draws one.

    @property
    def tile_count(self) -> int:
        """The most source images in one training image."""
        return (MOSAIC_TILES if self.mosaic else 1) * (2 if self.mixup else 1)

    @property
    def max_added_objects(self) -> int:
        return self.extra.max_added_objects if self.extra else 0

    def views_of(self, images: int) -> int:
        """`views`, rounded up to whole passes over the images. 0 stands for no limit."""
        return -(-(self.views or 0) // images) * images

    def draw(self, rng: np.random.Generator, canvas: Size, colour: np.ndarray | None = None) -> Distortion:
        # Always the same draws, so that changing one strength leaves the other distortions as they were.
        flipped = rng.random() < self.flip
        zoom, x, y, *of_colour = rng.uniform(-1, 1, 7).tolist()

        factor, (width, height) = (1 + self.scale) ** zoom, canvas
        across = -factor if flipped else factor
        matrix = np.array([[across, 0], [0, factor]])
        shift = np.array([width * ((1 - across) / 2 + self.shift * x), height * ((1 - factor) / 2 + self.shift * y)])
        return Distortion(matrix, shift, (0, 0, *canvas), self._colour(*of_colour) if colour is None else colour)

    def turn(self, rng: np.random.Generator, distortion: Distortion) -> Distortion:
        """A vertical flip and a rotation, about the middle of the window."""
        down, angle = -1 if rng.random() < self.vertical_flip else 1, math.radians(self.rotate * rng.uniform(-1, 1))
        turn = np.array([[math.cos(angle), -math.sin(angle) * down], [math.sin(angle), math.cos(angle) * down]])
        middle = centre(np.array(distortion.window, float))
        return distortion._replace(matrix=turn @ distortion.matrix, shift=turn @ (distortion.shift - middle) + middle)

    def _colour(self, brightness: float, contrast: float, saturation: float, hue: float) -> Float[np.ndarray, "3 4"]:
        """Each argument lies between -1 and 1."""
        turn = cv2.Rodrigues(np.full(3, 2 * np.pi * self.hue * hue / np.sqrt(3)))[0]  # About the grey axis.
        vividness = 1 + self.saturation * saturation
        tint = (vividness * np.eye(3) + (1 - vividness) * LUMA) @ turn
        gain, spread = 1 + self.brightness * brightness, 1 + self.contrast * contrast
        return gain * np.column_stack([spread * tint, np.full(3, (1 - spread) * 127.5)])

    def draw_mosaic(self, rng: np.random.Generator, frames: Sequence[Frame]) -> list[Distortion]:
        """Four images, each with its own flip and zoom, that meet at one point and share their colours."""
        width, height = canvas = frames[0].canvas
        x, y = np.ceil(rng.uniform(*JUNCTION_RANGE, 2) * canvas).astype(int).tolist()
        windows = (0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)
        tiles: list[Distortion] = []
        for frame, window in zip(frames, windows, strict=True):
            own = self.draw(rng, canvas, tiles[0].colour if tiles else None)
            shift = []
            for axis, junction in enumerate((x, y)):
                ends = frame.corner[axis], frame.corner[axis] + frame.fitted[axis]
                touching = (max if window[axis] == 0 else min)(end * own.matrix[axis, axis] for end in ends)
                shift.append(junction - touching)
            tiles.append(Distortion(own.matrix, np.array(shift), window, own.colour))
        return tiles
