"""Overlapping tiles, in which small objects keep their pixels. inference/seams.py joins what is found in them."""

import hashlib
import io
import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
from jaxtyping import Bool, Float, Int

import yolojax
from yolojax.boxes import area, clipped
from yolojax.data.augment import LEAST_VISIBLE
from yolojax.data.dataset import Sample
from yolojax.data.landmarks import moved
from yolojax.data.loading import CACHE_BYTES
from yolojax.disk_cache import DiskCache, shared_cache
from yolojax.records import Annotation, Pixels, Size

Windows = Int[np.ndarray, "*n 4"]

OVERLAP = 0.2  # The least share of a tile's side that its neighbour has too.
FULL_PER_EMPTY = 3


def tile_windows(image: Size, tile: Size) -> Int[np.ndarray, "rows columns 4"]:
    """As few as cover the image, evenly spaced. They are smaller than `tile` only where the image is."""
    sides, starts = np.minimum(tile, image), []
    for length, side in zip(image, sides.tolist(), strict=True):
        count = 1 + math.ceil(round((length - side) / (side * (1 - OVERLAP)), 6))
        starts.append(np.linspace(0, length - side, count).round().astype(int))
    corners = np.stack(np.meshgrid(*starts), axis=-1)
    return np.concatenate([corners, corners + sides], axis=-1)


def tile_for(image: Size, count: int) -> Size:
    """The smallest of which `count` × `count` cover the image."""
    width, height = (math.ceil(side / (count - OVERLAP * (count - 1))) for side in image)
    return width, height


@lru_cache(maxsize=4)  # Every trial of a sweep asks for the same ones.
def tiles_of(samples: tuple[Sample, ...], tile: Size) -> list[list[Sample]]:
    """Each sample's, row by row. The last few images stay decoded."""
    decode = lru_cache(maxsize=max(1, CACHE_BYTES // max(map(_bytes_of, samples))))(lambda sample: sample.read())

    def read_once(sample: Sample, lock: threading.Lock) -> Pixels:
        with lock:  # Or every thread would decode the same large image for its own tile.
            return decode(sample)

    tiles = []
    for sample in samples:
        read, windows = partial(read_once, sample, threading.Lock()), tile_windows(sample.size, tile).reshape(-1, 4)
        tiles.append([part_of(sample, index, one, _in_window(sample, one), read) for index, one in enumerate(windows)])
    return tiles


@lru_cache(maxsize=4)
def training_tiles(samples: tuple[Sample, ...], tile: Size, cache_gigabytes: float = 0) -> Sequence[Sample]:
    """All that show an object, and evenly spaced empty ones, which would otherwise swamp a sparse set."""
    by_image = tiles_of(samples, tile)
    empty = [one for own in by_image for one in own if one.annotation.ignored.all()]
    wanted = max(1, (sum(map(len, by_image)) - len(empty)) // FULL_PER_EMPTY)
    left_out = set(empty) - set(empty[:: max(1, math.ceil(len(empty) / wanted))])
    by_image = [[one for one in own if one not in left_out] for own in by_image]

    disk, needed = shared_cache(cache_gigabytes), [_bytes_of(one) for own in by_image for one in own]
    if sum(map(_bytes_of, samples)) > CACHE_BYTES and disk.has_room_for(needed):
        release = yolojax.__version__  # Another may decode a file otherwise.
        by_image = [_kept_on(disk, own, tile, release) for own in by_image]
    return [one for own in by_image for one in own]


def _kept_on(disk: DiskCache, tiles: Sequence[Sample], tile: Size, release: str) -> list[Sample]:
    """Training takes tiles in any order, and each would decode its whole image. So the first stores the others too."""
    lock = threading.Lock()

    def key(one: Sample) -> str:
        return hashlib.sha256(ascii((one.checksum, one.name, tile, release)).encode()).hexdigest()

    def read(one: Sample) -> Pixels:
        with lock:
            if (content := disk.get(key(one))) is not None:
                return np.load(io.BytesIO(content))
            for other in tiles:
                np.save(file := io.BytesIO(), other.read())
                disk.put(key(other), file.getvalue())
            return one.read()

    return [replace(one, read=partial(read, one)) for one in tiles]


def _bytes_of(sample: Sample) -> int:
    return 3 * math.prod(sample.size) * (2 if sample.pixel_range else 1)


def part_of(sample: Sample, number: int, window: Windows, labels: Annotation, read: Callable[[], Pixels]) -> Sample:
    """`labels` are those that it shows, and `read` gives the whole image, whose checksum and look it keeps."""
    left, top, right, bottom = window.tolist()
    name, sides = f"{sample.name}#{number}", (right - left, bottom - top)
    points = None if labels.landmarks is None else moved(labels.landmarks, np.eye(2), (-left, -top), (0, 0, *sides))
    labels = replace(labels, boxes=labels.boxes - np.array([left, top, left, top], np.float32), landmarks=points)
    return replace(sample, name=name, size=sides, annotation=labels, read=lambda: cut_out(read(), window), id=name)


def cut_out(image: Pixels, window: Windows) -> Pixels:
    left, top, right, bottom = window
    return image[top:bottom, left:right]


def shows(window: Windows, boxes: Float[np.ndarray, "objects 4"]) -> Bool[np.ndarray, "objects"]:
    return area(clipped(boxes, window.astype(np.float32))) > 0


def _in_window(sample: Sample, window: Windows) -> Annotation:
    """A sliver of an object is ignored, unless it fills much of the tile."""
    whole, corners = sample.annotation, window.astype(np.float32)
    shown = clipped(whole.boxes, corners)
    sliver = area(shown) < LEAST_VISIBLE * np.minimum(area(whole.boxes), area(corners[None]))
    return replace(whole, boxes=shown, difficult=whole.difficult | sliver).only(shows(window, whole.boxes))
