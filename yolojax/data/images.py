"""Image files. Sizes and pixels are both in the upright frame, after EXIF rotation."""

import hashlib
import os
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import cv2
import numpy as np
import PIL.Image
from jaxtyping import Float

from yolojax.data.decoding import (
    MIRRORED,
    QUARTER_TURNS,
    UnreadableImageError,
    decode,
    decode_opened,
    decode_plain,
    preview_jpeg,
    read_outline,
)
from yolojax.data.looks import thumbnail
from yolojax.data.pixel_range import own_range, to_bytes
from yolojax.errors import InputError
from yolojax.filesystem import PathLike
from yolojax.records import Image, PixelRange, Pixels, Size

JPEG_START = b"\xff\xd8\xff"
MAX_JPEG_SIDE = 65500
UNREAD_SUFFIXES = (".heic", ".heif")  # They count as images, so that they are refused by name and not passed over.
SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".avif", ".gif", *UNREAD_SUFFIXES)

ImageLike = PathLike | np.ndarray | PIL.Image.Image


class Header(NamedTuple):
    """All that is kept of an image between its check and its use."""

    size: Size
    orientation: int  # EXIF's: 1 is upright as stored.
    length: int
    checksum: str
    thumbnail: bytes
    pixel_range: PixelRange | None

    @property
    def stored_size(self) -> Size:
        return (self.size[1], self.size[0]) if self.orientation in QUARTER_TURNS else self.size

    def upright(self, boxes: Float[np.ndarray, "n 4"]) -> Float[np.ndarray, "n 4"]:
        """Boxes on the pixels as stored, moved with them into the upright frame."""
        corners = boxes.reshape(-1, 2, 2)
        corners = corners[..., ::-1] if self.orientation in QUARTER_TURNS else corners
        mirrored = [self.orientation in orientations for orientations in MIRRORED]
        return np.sort(np.where(mirrored, self.size - corners, corners), axis=1).reshape(-1, 4)


def probe(content: bytes) -> Header:
    """Checks all of an image."""
    outline = read_outline(content)
    if outline.format == "JPEG" and (preview := preview_jpeg(content, outline)) is not None:
        width, height = outline.stored_size
        size = (height, width) if outline.orientation in QUARTER_TURNS else (width, height)
        return Header(size, outline.orientation, len(content), _checksum(content), thumbnail(preview), None)
    return header_of(decode(content, outline), content, outline.orientation)


def header_of(pixels: Pixels, content: bytes, orientation: int = 1) -> Header:
    size, pixel_range = (pixels.shape[1], pixels.shape[0]), own_range(pixels)
    small = thumbnail(cv2.cvtColor(to_bytes(pixels, pixel_range), cv2.COLOR_RGB2GRAY))
    return Header(size, orientation, len(content), _checksum(content), small, pixel_range)


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def checked_pixels(image: Any) -> Pixels:
    """An array or a PIL image that the user gave."""
    try:
        pixels = decode_opened(image) if isinstance(image, PIL.Image.Image) else np.asarray(image)
    except UnreadableImageError as error:
        raise InputError(f"The PIL image {error}.") from None
    if pixels.dtype not in (np.uint8, np.uint16) or pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size:
        raise InputError(
            f"An image must be uint8 or uint16 of height × width × 3, not {pixels.dtype} of {pixels.shape}."
        )
    return pixels


def reader_of(image: ImageLike) -> Callable[[], Pixels]:
    """Gives the same pixels later, whatever becomes of the working folder or of the caller's array."""
    if isinstance(image, str | os.PathLike):
        return partial(read_image, os.path.abspath(image))
    return checked_pixels(image).copy().view


def read_pixels(content: bytes, *, probed: bool) -> Pixels:
    if probed and content.startswith(JPEG_START):  # Its header has nothing more to tell, and takes long to parse.
        return decode_plain(content)
    outline = read_outline(content)
    if outline.format == "JPEG" and not probed:
        preview_jpeg(content, outline)
    return decode(content, outline)


def read_image(path: PathLike, *, probed: bool = False) -> Pixels:
    try:
        with open(path, "rb") as file:
            return read_pixels(file.read(), probed=probed)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror or error}).") from None
    except UnreadableImageError as error:
        raise InputError(f"{path}: {error}.") from None


def encode_jpeg(image: Image) -> bytes:
    """An image with a side over `MAX_JPEG_SIDE` is scaled down to it."""
    if (scale := MAX_JPEG_SIDE / max(image.shape)) < 1:
        size = [max(1, round(scale * side)) for side in image.shape[1::-1]]
        image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    return cv2.imencode(".jpg", image[..., ::-1])[1].tobytes()
