"""From the bytes of an image file to its upright pixels, or to the reason why it has none."""

import io
import os
import re
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import cv2
import numpy as np
import PIL.ExifTags
import PIL.Image
import PIL.ImageSequence
import simplejpeg
from jaxtyping import Float, Shaped, UInt8

from yolojax.data.limits import MOST_PIXELS
from yolojax.data.looks import PREVIEW_SIDE
from yolojax.records import Pixels, Size

FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "AVIF")  # Whatever the suffix says.
QUARTER_TURNS = (5, 6, 7, 8)  # EXIF orientations that swap width and height.
MIRRORED = (2, 3, 6, 7), (3, 4, 7, 8)  # Those that then reverse x, and y.
LIGHT_INK = 0.8  # Of white. What is lighter on average gets a black ground.

DAMAGED = "cannot be read as an image: it is cut short or corrupt"
HEIC = re.compile(rb"....ftyp(hei|hev|mif1|msf1)", re.DOTALL)
HEIC_IS_UNREAD = "is a HEIC photo. Convert it to JPEG, with `heif-convert` or `sips`, for example"
UNKNOWN_FORMAT = "cannot be read as an image"
UNSUPPORTED = "is in the {} format, which is not supported. Convert it to PNG or JPEG"
# The suffixes of unsupported formats. In a data set, these count as images, so that none is skipped silently.
UNSUPPORTED_PHOTO_FORMATS = {
    "JPEG 2000": (".jp2", ".j2k", ".j2c", ".jpf", ".jpx"),
    "JPEG XL": (".jxl",),
    "JPEG XR": (".jxr", ".wdp"),
    "Netpbm": (".ppm", ".pnm", ".pam"),
    "DICOM": (".dcm", ".dicom"),
    "TGA": (".tga",),
    "PCX": (".pcx",),
    "QOI": (".qoi",),
}
# These are often depth maps, masks or editors' files. They count as images only if a label file refers to them.
UNSUPPORTED_AUXILIARY_FORMATS = {
    "Netpbm grayscale": (".pgm", ".pbm", ".pfm"),
    "OpenEXR": (".exr",),
    "Radiance HDR": (".hdr",),
    "Photoshop": (".psd",),
    "FITS": (".fits", ".fit"),
    "camera raw": (".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2"),
}
UNSUPPORTED_SIGNATURES = {
    "JPEG 2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "JPEG XL": rb"\0\0\0\x0cJXL |\xff\x0a",
    "Netpbm": rb"P[1-7]\s",
    "DICOM": rb".{128}DICM",
}
TIFF_TAGS = BITS, PHOTOMETRIC, PLANAR, EXTRA_SAMPLES = 258, 262, 284, 338
TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
ODD_TIFF = (
    "is a TIFF of floating-point, signed or 32-bit values, or of too many bands, which does not say what is black and"
    " white. Save it with 8 or 16 unsigned bits in one or three bands"
)
# What libjpeg says of lost or garbled data. Its other warnings are of quirks in the header.
JPEG_DAMAGE = re.compile(r"premature end|bad \w+ code|instead of RST|(marker|SOF) type|bogus|file structure", re.I)
JPEG_LEFTOVER = re.compile(r"(\d+) extraneous bytes before marker 0xd")
HARMLESS_LEFTOVER = 8  # Webcams leave a few bytes after the data.

# Pillow refuses twice its limit, and its own is below what phones and aerial sets have.
PIL.Image.MAX_IMAGE_PIXELS = MOST_PIXELS // 2
warnings.filterwarnings("ignore", category=PIL.Image.DecompressionBombWarning)


class UnreadableImageError(ValueError):
    """The message completes a sentence that begins with the file's name."""


class Outline(NamedTuple):
    """What a file's header says."""

    stored_size: Size
    orientation: int  # EXIF's: 1 is upright as stored.
    format: str
    has_alpha: bool
    tiff_tags: Mapping[int, Any]


def read_outline(content: bytes) -> Outline:
    try:
        with PIL.Image.open(io.BytesIO(content), formats=FORMATS) as image:
            kind = "JPEG" if image.format == "MPO" else str(image.format)  # A JPEG with a preview or a depth map.
            tags = {tag: value for tag in TIFF_TAGS if (value := getattr(image, "tag_v2", {}).get(tag)) is not None}
            outline = Outline(image.size, _orientation(image), kind, image.has_transparency_data, tags)
            pages, mode = 1 if kind == "JPEG" else _count_pages(image), image.mode
    except PIL.Image.DecompressionBombError:
        raise UnreadableImageError(f"has more than {MOST_PIXELS:,} pixels") from None
    except Exception:  # Pillow's decoders raise many kinds.
        raise UnreadableImageError(_why_unknown(content)) from None
    if mode in ("F", "I"):
        raise UnreadableImageError(ODD_TIFF)
    if tags.get(PLANAR) == 2 and tags.get(BITS, ())[1:2] == (16,):  # OpenCV would give noise.
        raise UnreadableImageError("is a 16-bit TIFF with its colours in separate planes. Save it interleaved")
    if pages > 1:
        raise UnreadableImageError(f"has {pages} pages or frames. Save each as an image of its own")
    return outline


def decode(content: bytes, outline: Outline) -> Pixels:
    """OpenCV is faster and keeps 16 bits. But it gives no alpha, multiplies a TIFF's in, and does not turn an AVIF."""
    if outline.format != "AVIF" and not outline.has_alpha:
        pixels = decode_plain(content)
        zero_is_white = pixels.dtype == np.uint16 and outline.tiff_tags.get(PHOTOMETRIC) == 0
        return ~pixels if zero_is_white else pixels
    rgba = _with_pillow(content)
    is_deep = outline.format != "AVIF" and (pixels := decode_plain(content)).dtype == np.uint16
    colours, alpha = pixels if is_deep else rgba[..., :3], rgba[..., 3:]
    # An undeclared fourth band that is mostly neither clear nor opaque is infrared, or the like.
    is_band = outline.format == "TIFF" and EXTRA_SAMPLES not in outline.tiff_tags and (alpha % 255 > 0).mean() > 0.5
    return np.ascontiguousarray(colours) if is_band else _on_a_ground(colours, alpha)


def preview_jpeg(content: bytes, outline: Outline) -> Float[np.ndarray, "height width"] | None:
    """A small grey picture, for which all the data is checked at a fraction of the cost. None for a quirky file.

    OpenCV paints over damage without a word.
    """
    try:
        grey = simplejpeg.decode_jpeg(content, "GRAY", min_width=PREVIEW_SIDE, min_height=PREVIEW_SIDE)[..., 0]
    except ValueError as error:
        if _is_damage(str(error), content):
            raise UnreadableImageError(DAMAGED) from None
        return None
    # The decoder shrinks by eighths and rounds up, so its last row and column are only partly image.
    eighths = 8 * max(grey.shape) // max(outline.stored_size)
    right, bottom = np.minimum(np.multiply(outline.stored_size, eighths / 8), grey.shape[::-1]).tolist()
    square = PREVIEW_SIDE, PREVIEW_SIDE
    small = PIL.Image.fromarray(grey).resize(square, PIL.Image.Resampling.BILINEAR, (0, 0, right, bottom))
    return _upright(np.asarray(small, np.float32), outline.orientation)


def _is_damage(warning: str, content: bytes) -> bool:
    if leftover := JPEG_LEFTOVER.search(warning):
        count = int(leftover[1])
        return count > HARMLESS_LEFTOVER and bytes(count - HARMLESS_LEFTOVER) + b"\xff\xd9" not in content
    return bool(JPEG_DAMAGE.search(warning))


def _why_unknown(content: bytes) -> str:
    if HEIC.match(content):
        return HEIC_IS_UNREAD
    for name, signature in UNSUPPORTED_SIGNATURES.items():
        if re.match(signature, content, re.DOTALL):
            return UNSUPPORTED.format(name)
    return f"is cut short, or {ODD_TIFF}" if content.startswith(TIFF) else UNKNOWN_FORMAT


def describe_unsupported_suffix(path: str) -> str:
    """Completes a sentence that begins with `path`, whose suffix is not that of a supported format."""
    suffix = os.path.splitext(path)[1].lower()
    formats = UNSUPPORTED_PHOTO_FORMATS | UNSUPPORTED_AUXILIARY_FORMATS
    return UNSUPPORTED.format(next((name for name, suffixes in formats.items() if suffix in suffixes), suffix))


def _count_pages(image: PIL.Image.Image) -> int:
    """A TIFF's smaller pages are previews of its first."""
    if image.format != "TIFF":
        return getattr(image, "n_frames", 1)
    width = image.width
    return sum(page.width >= width for page in PIL.ImageSequence.Iterator(image))


def decode_plain(content: bytes) -> Pixels:
    """With OpenCV alone, which is enough for a file that has no alpha."""
    try:
        pixels = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH)
    except cv2.error:
        pixels = None
    if pixels is None:
        raise UnreadableImageError(DAMAGED)
    if pixels.dtype not in (np.uint8, np.uint16):
        raise UnreadableImageError(ODD_TIFF)
    return pixels


def decode_opened(image: PIL.Image.Image) -> Pixels:
    """An image that the caller has opened with Pillow gives what its file gives."""
    if image.mode in ("F", "I"):
        raise UnreadableImageError(f"has the mode {image.mode}, which does not say what is black and white")
    if image.mode.startswith("I;16"):
        grey = _upright(np.asarray(image).astype(np.uint16), _turn_left_to_do(image))
        return np.stack([grey] * 3, axis=-1)
    rgba = _as_rgba(image)
    return _on_a_ground(rgba[..., :3], rgba[..., 3:])


def _with_pillow(content: bytes) -> UInt8[np.ndarray, "height width 4"]:
    with PIL.Image.open(io.BytesIO(content), formats=FORMATS) as image:
        return _as_rgba(image)


def _as_rgba(image: PIL.Image.Image) -> UInt8[np.ndarray, "height width 4"]:
    try:
        rgba = np.asarray(image.convert("RGBA"))
    except Exception:
        raise UnreadableImageError(DAMAGED) from None
    return _upright(rgba, _turn_left_to_do(image))


def _turn_left_to_do(image: PIL.Image.Image) -> int:
    return 1 if image.format == "TIFF" else _orientation(image)  # Pillow turns only a TIFF by itself.


def _on_a_ground(colours: Pixels, alpha: UInt8[np.ndarray, "height width 1"]) -> Pixels:
    """As a viewer shows it. What lies under a transparent pixel is arbitrary, and often the ink's own colour."""
    if alpha.min() == 255 or not alpha.any():  # Some programs leave an unused channel at 0.
        return np.ascontiguousarray(colours)
    white, opacity = np.iinfo(colours.dtype).max, alpha / np.float32(255)
    ink = colours * opacity
    ground = 0 if ink.mean() > LIGHT_INK * white * opacity.mean() else white
    return (ink + ground * (1 - opacity)).round().astype(colours.dtype)


def _upright(stored: Shaped[np.ndarray, "..."], orientation: int) -> Shaped[np.ndarray, "..."]:
    turned = stored.swapaxes(0, 1) if orientation in QUARTER_TURNS else stored
    across, down = (-1 if orientation in mirrored else 1 for mirrored in MIRRORED)
    return turned[::down, ::across]


def _orientation(image: PIL.Image.Image) -> int:
    """From EXIF alone. Pillow's `getexif` also reads XMP, which the decoder does not follow."""
    exif = image.getexif() if image.format == "TIFF" else PIL.Image.Exif()
    if "exif" in image.info:
        try:
            exif.load(image.info["exif"])
        except Exception:  # The decoder ignores broken EXIF too.
            return 1
    return orientation if (orientation := exif.get(PIL.ExifTags.Base.Orientation, 1)) in range(1, 9) else 1
