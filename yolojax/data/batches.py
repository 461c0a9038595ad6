"""Training batches, as a pure function of seed and step: arms share them, and a resume needs no loader state."""

import hashlib
import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

import cv2
import jax
import numpy as np
from jaxtyping import Bool, UInt8

from yolojax.boxes import area
from yolojax.data.augment import (
    MIXUP_BETA,
    Augmentation,
    Distortion,
    Transform,
    TransformContext,
    apply_transform,
    distort_boxes,
)
from yolojax.data.canvas import Canvas
from yolojax.data.dataset import Sample, most_objects
from yolojax.data.landmarks import Points
from yolojax.data.loading import BATCHES_AHEAD, Map, canvas_reader, prefetched
from yolojax.data.warping import Warps
from yolojax.progress import track_progress
from yolojax.records import Batch, Image, Objects, Size

SMALLEST_BUCKET = 32
BUCKET_GROWTH = 4
STEPS_AT_ONE_SIZE = 10
MOSAIC_STEPS = (0, 2, 4, 6)  # How many steps later.
# Separate random streams, so that one kind of augmentation leaves the others' draws alone.
ORDER, DISTORTION, MOSAIC, SIZE, TURN, MIXUP, EXTRA, VIEWS, VARIANTS = range(9)
OF_VARIANT = 1000  # Times a view's variant, added to a stream.
VARIANT_STRIDE = 2**40  # Between the indices of one view's variants.
OF_PARTNER = 100  # Added to a stream, for the second scene of a mixup.


class Tile(NamedTuple):
    """One source image's part in a training image."""

    sample: int
    distortion: Distortion


def bucket(boxes: int, padding: int = SMALLEST_BUCKET) -> int:
    """Returns `padding`, multiplied until it holds `boxes`. Each length costs one compilation, so there are few."""
    while padding < boxes:
        padding *= BUCKET_GROWTH
    return padding


class Batches:
    """A mosaic's other images are those that have its place in the batch a few steps later.

    A mixup's second scene is likewise of the next step. So each image is decoded once, and by the one host whose share
    holds that place.

    With `augmentation.views`, there are only that many scenes, each in `augmentation.view_pool` variants. The seed
    draws one variant of each, and shuffles them; seed 0 takes the first. An image's views follow from its name, so that
    a part of the split has the same ones, and finds their features cached.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        canvas: Canvas,
        batch_size: int,
        augmentation: Augmentation,
        seed: int,
        steps: float = math.inf,
        hosts: int = 1,
        padding: int = SMALLEST_BUCKET,
    ) -> None:
        self.sizes = augmentation.sizes or (canvas.size,)
        self.samples = samples
        self.canvas = replace(canvas, size=max(self.sizes, key=math.prod))  # No size is made by enlarging another.
        self.batch_size, self.padding = batch_size, padding
        self.augmentation = augmentation
        self._seed = seed
        self._views = augmentation.views_of(len(samples))
        variants = self._rng(VARIANTS, 0).integers(augmentation.view_pool if seed else 1, size=self._views)
        self.view_indices = np.arange(self._views) + VARIANT_STRIDE * variants
        self._view_order = lru_cache(maxsize=8)(lambda cycle: self._rng(VIEWS, cycle).permutation(self.view_indices))
        self._steps = steps
        reach = max(MOSAIC_STEPS) * bool(augmentation.mosaic) + bool(augmentation.mixup)
        in_use = (reach + 2 * BATCHES_AHEAD) * batch_size // hosts if reach else 0
        self._read = canvas_reader(tuple(samples), self.canvas, in_use)
        self._frame = lru_cache(maxsize=1024)(self.canvas.frame)
        self._order = lru_cache(maxsize=8)(lambda epoch: self._rng(ORDER, epoch).permutation(len(samples)))

    def at(self, step: int, share: slice = slice(None), each: Map = map) -> Batch:
        """The batch that takes a run from `step` to `step + 1`, in NumPy arrays, or one host's share of it."""
        return self.load_scenes(self.list_scene_indices(step), step, share, each)

    def load_scenes(self, indices: Sequence[int], step: int = 0, share: slice = slice(None), each: Map = map) -> Batch:
        """Returns the scenes at `indices`, as `step` would see them. With views, these are indices of the views."""
        size, scenes = self.list_scenes(step, indices)
        own, objects, positions = scenes[share], self._objects(scenes, share), indices[share]
        images: Any = np.empty((len(own), size[1], size[0], 3), np.uint8)

        def fill(index: int) -> None:
            self._paint(own[index], images[index])
            if extra := self.augmentation.extra:
                rng = self._scene_rng(EXTRA, positions[index])
                context = TransformContext(step, step / self._steps, partial(self._draw_sample, rng, size))
                _transform(extra, rng, context, Batch(images, objects), index)

        list(each(fill, range(len(own))))
        return Batch(images, objects)

    def warps_at(self, step: int, share: slice = slice(None)) -> tuple[Warps, Objects]:
        """The same batch, with what `warping.paint` needs in place of its pixels, and without a user's transform."""
        scenes, count = self.list_scenes(step)[1], self.augmentation.tile_count
        unused = Tile(0, scenes[0][0].distortion._replace(window=(0, 0, 0, 0)))
        tiles = [
            (tile.sample, *tile.distortion) for scene in scenes[share] for tile in [*scene, *[unused] * count][:count]
        ]
        fields: Any = (np.reshape(field, (-1, count, *np.shape(field)[1:])) for field in zip(*tiles, strict=True))
        return Warps(*fields), self._objects(scenes, share)

    @property
    def resident_view_count(self) -> int:
        """The number of views if each is the same at every step, in its size and padding too, and otherwise 0."""
        max_count = self.augmentation.tile_count * most_objects(self.samples) if self._views else math.inf
        is_constant = len(self.sizes) == 1 and not self.augmentation.extra and max_count <= self.padding
        return self._views * is_constant

    def get_view_key(self, index: int) -> Hashable:
        """Returns a key that is equal for equal views in all splits of one data set, given the same augmentation."""
        if self.augmentation.tile_count > 1:  # Its other images depend on the split.
            return self.images_key, index
        sample = self.samples[self._sample_at(index)]
        return sample.name, sample.checksum, *self._locate_view(index)

    @cached_property
    def images_key(self) -> str:
        """A digest that is equal if `all_pixels` is."""
        images = [(sample.name, sample.checksum, sample.size) for sample in self.samples]
        return hashlib.sha256(ascii((self.canvas, images)).encode()).hexdigest()

    def pixels(self, index: int) -> Image:
        """A sample on the canvas, before any distortion."""
        return self._read(self.samples[index])

    def all_pixels(self, workers: int | None = None) -> UInt8[np.ndarray, "samples _ _ 3"]:
        """What `warping.paint` paints from."""
        store = np.empty((len(self.samples), *self.canvas.size[::-1], 3), np.uint8)
        for index, pixels in enumerate(
            track_progress(prefetched(self.pixels, range(len(store)), workers), "Loading images", len(store))
        ):
            store[index] = pixels
        return store

    def size_at(self, step: int) -> Size:
        return self.sizes[self._rng(SIZE, step // STEPS_AT_ONE_SIZE).integers(len(self.sizes))]

    def objects_at(self, step: int) -> Objects:
        """That batch's objects, without reading a pixel."""
        return self._objects(self.list_scenes(step)[1], slice(None))

    def _draw_sample(self, rng: np.random.Generator, size: Size) -> tuple[Image, Objects]:
        index, canvas_size = int(rng.integers(len(self.samples))), self.canvas.size
        distortion = self.augmentation.turn(rng, self.augmentation.draw(rng, canvas_size)).resized(canvas_size, size)
        scene, image = [Tile(index, distortion)], np.empty((size[1], size[0], 3), np.uint8)
        self._paint(scene, image)
        objects = self._objects([scene], slice(None))
        return image, jax.tree.map(lambda array: array[objects.valid | objects.ignored], objects)

    def list_scenes(self, step: int, indices: Sequence[int] = ()) -> tuple[Size, list[list[Tile]]]:
        """Returns the image size of `step`, and the tiles of each of its scenes or of those at `indices`."""
        size, progress = self.size_at(step), 0 if self._views else step / self._steps
        return size, [self._blend(position, size, progress) for position in indices or self.list_scene_indices(step)]

    def list_scene_indices(self, step: int) -> Sequence[int]:
        """Returns the indices of the scenes of `step`, in the endless sequence of scenes or among the views."""
        positions = range(step * self.batch_size, (step + 1) * self.batch_size)
        if not self._views:
            return positions
        return [int(self._view_order(one // self._views)[one % self._views]) for one in positions]

    def _rng(self, stream: int, index: int) -> np.random.Generator:
        is_fixed = self._views and stream not in (VIEWS, VARIANTS, SIZE)
        return np.random.default_rng([0 if is_fixed else self._seed, stream, index])

    def _scene_rng(self, stream: int, position: int) -> np.random.Generator:
        if not self._views:
            return self._rng(stream, position)
        name, (variant, epoch) = self.samples[self._sample_at(position)].name, self._locate_view(position)
        return np.random.default_rng([stream + OF_VARIANT * variant, epoch, *map(ord, name)])

    def _locate_view(self, index: int) -> tuple[int, int]:
        """Returns the variant of the view `index`, and the pass over the images that it is in."""
        return index // VARIANT_STRIDE, index % VARIANT_STRIDE // len(self.samples)

    def _sample_at(self, position: int) -> int:
        epoch, index = divmod(position % VARIANT_STRIDE, len(self.samples))
        return int(self._order(epoch)[index])

    def _blend(self, position: int, size: Size, progress: float) -> list[Tile]:
        first, chance = self._compose(position, size, progress), self.augmentation.mixup
        if not chance or (rng := self._rng(MIXUP, position)).random() >= chance:
            return first
        share = rng.beta(MIXUP_BETA, MIXUP_BETA)
        layers = (first, share), (self._compose(position + self.batch_size, size, progress, OF_PARTNER), 1 - share)
        return [Tile(one, own._replace(opacity=opacity)) for tiles, opacity in layers for one, own in tiles]

    def _compose(self, position: int, size: Size, progress: float, streams: int = 0) -> list[Tile]:
        augmentation, canvas = self.augmentation, self.canvas
        chosen = [self._sample_at(position)]
        may_tile = augmentation.mosaic and progress < augmentation.mosaic_until
        rng = self._rng(streams + MOSAIC, position) if may_tile else None
        if rng and rng.random() < augmentation.mosaic:
            chosen = [self._sample_at(position + later * self.batch_size) for later in MOSAIC_STEPS]
            chosen = rng.permutation(chosen).tolist()
            distortions = augmentation.draw_mosaic(rng, [self._frame(self.samples[one].size) for one in chosen])
        else:
            distortions = [augmentation.draw(self._scene_rng(streams + DISTORTION, position), canvas.size)]
        if augmentation.vertical_flip or augmentation.rotate:
            turn = partial(augmentation.turn, self._scene_rng(streams + TURN, position))
            distortions = list(map(turn, distortions))
        if size != canvas.size:
            distortions = [one.resized(canvas.size, size) for one in distortions]
        return list(map(Tile, chosen, distortions, strict=True))

    def _paint(self, tiles: Sequence[Tile], image: Image) -> None:
        if blended := tiles[0].distortion.opacity < 1:
            image[...] = 0
        for index, distortion in tiles:
            left, top, right, bottom = distortion.window
            if (window := image[top:bottom, left:right]).size:
                pixels = distortion.of_image(self.pixels(index), out=None if blended else window)
                if blended:
                    cv2.addWeighted(window, 1, pixels, distortion.opacity, 0, dst=window)

    def _objects(self, scenes: Sequence[Sequence[Tile]], share: slice) -> Objects:
        """Without those that are wholly out of view. The whole batch decides the padding, so that all hosts agree."""
        samples, distortions = zip(*((self.samples[one], own) for scene in scenes for one, own in scene), strict=True)
        labelled, frames = [one.annotation for one in samples], [self._frame(one.size) for one in samples]
        counts = [len(one.labels) for one in labelled]
        on_canvas = np.concatenate([frame.to_canvas(one.boxes) for frame, one in zip(frames, labelled, strict=True)])
        boxes, in_view = distort_boxes(on_canvas, distortions, counts)
        valid = in_view & ~np.concatenate([one.ignored for one in labelled])
        fields = [boxes.astype(np.float32), np.concatenate([one.labels for one in labelled]), valid, ~valid]
        if labelled[0].landmarks is not None:
            fields.append(np.concatenate(list(map(self._landmarks, samples, distortions, strict=True))))

        kept = area(boxes) > 0
        scene = np.repeat(np.repeat(range(len(scenes)), list(map(len, scenes))), counts)[kept]
        held = np.bincount(scene, minlength=len(scenes))
        filled = np.arange(bucket(int(held.max()) + self.augmentation.max_added_objects, self.padding)) < held[:, None]
        return Objects(*(_spread(field[kept], filled)[share] for field in fields))  # ty: ignore[invalid-argument-type]

    def _landmarks(self, sample: Sample, distortion: Distortion) -> Points:
        labelled: Any = sample.annotation.landmarks
        return distortion.of_landmarks(self._frame(sample.size).landmarks_to_canvas(labelled), self.augmentation.mirror)


def _transform(
    transform: Transform, rng: np.random.Generator, context: TransformContext, batch: Batch, index: int
) -> None:
    """Of one image of the batch, in place."""
    given = jax.tree.map(lambda field: field[index], tuple(batch))
    result = apply_transform(transform, rng, *given, context=context)
    for field, new in zip(jax.tree.leaves(given), jax.tree.leaves(result), strict=True):
        if np.shape(new) != field.shape or np.asarray(new).dtype.kind != field.dtype.kind:
            raise ValueError(f"it must keep each array's shape and kind, but changed one of {field.dtype}{field.shape}")
        field[...] = new


def padded_alike(batches: Sequence[Objects]) -> list[Objects]:
    """All to the longest's length."""
    length = max(objects.valid.shape[1] for objects in batches)

    def lengthened(field: np.ndarray) -> np.ndarray:
        return np.pad(field, [(0, 0), (0, length - field.shape[1]), *[(0, 0)] * (field.ndim - 2)])

    return [one if one.valid.shape[1] == length else jax.tree.map(lengthened, one) for one in batches]


def _spread(rows: np.ndarray, filled: Bool[np.ndarray, "images objects"]) -> np.ndarray:
    """The rows in the places that are `filled`, and zeros elsewhere."""
    padded = np.zeros((*filled.shape, *rows.shape[1:]), rows.dtype)
    padded[filled] = rows
    return padded
