"""A trained detector: images in, boxes in their own pixels out."""

import logging
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from statistics import median_low
from typing import Any

import jax
import numpy as np

from yolojax.boxes import area
from yolojax.config.command_lines import format_command
from yolojax.config.keys import KEYS, validate_setting
from yolojax.config.resolved import ResolvedConfig
from yolojax.config.schema import KeyScope
from yolojax.data.canvas import Canvas
from yolojax.data.cutting.tiles import cut_out, tile_windows, tiles_of
from yolojax.data.dataset import Dataset, Sample
from yolojax.data.images import ImageLike, reader_of
from yolojax.data.limits import MOST_BOXES
from yolojax.data.loading import Map, canvas_reader, prefetched, prefetched_batches
from yolojax.data.pixel_range import to_bytes
from yolojax.detection.slots import Slots, make_slots
from yolojax.errors import InputError, make_unknown_name_error
from yolojax.filesystem import PathLike
from yolojax.inference.results import Result
from yolojax.inference.seams import join_tiles
from yolojax.metrics.custom import Metric
from yolojax.metrics.scores import Scores
from yolojax.models.builders import build_canvas
from yolojax.models.feature_cache import FeatureCache, get_feature_shapes
from yolojax.models.loading import StoredModel, load_model, resize_model
from yolojax.models.model import BatchDetections, Model
from yolojax.networks.layers import Maps
from yolojax.networks.pure import Weights
from yolojax.progress import report_progress, track_progress
from yolojax.records import Detections, Image, PixelRange, Pixels, Size
from yolojax.runtime.allocator import keep_freed_memory
from yolojax.runtime.compilation import JittedFunction
from yolojax.runtime.devices import Devices, collect, describe_arrays, get_host_slice
from yolojax.store.run_directory import RunDirectory
from yolojax.thresholds import IOU, SCORE, room_for
from yolojax.timing import seconds_of

log = logging.getLogger(__name__)

ROOM_GROWTH = 4  # Each size costs a compilation.
MAX_TIMED_BATCHES, MAX_TIMED_SECONDS = 5, 3.0
AT_LIMIT = "An image reached the limit of %d detections. --max-detections raises it."

SizeLike = int | Size | str
"""A side, a width and a height, or either as text."""

_detect = JittedFunction(Model.detect, "the detector", static_argnames=("self", "max_detections"))


@dataclass(frozen=True)
class Detector:
    classes: tuple[str, ...]
    landmarks: tuple[str, ...]
    config: ResolvedConfig = field(repr=False)
    model: Model = field(repr=False)
    weights: Weights = field(repr=False)  # Like the slots, replicated on `devices`.
    slots: Slots = field(repr=False)
    devices: Devices = field(repr=False)
    room: int  # For as many detections as the fullest image of its own data needs.
    cache: FeatureCache | None = field(default=None, repr=False)  # For scoring, where the same images come again.
    selected_labels: tuple[int, ...] | None = None  # If set, `detect_stream` returns only these classes.

    def __call__(
        self,
        image: ImageLike | Sequence[ImageLike],
        score: float = SCORE,
        iou: float = IOU,
        max_detections: int | None = None,
    ) -> Any:
        """The `Result` of a file, a PIL image or an RGB array of 8 or 16 bits. A list of them gives a list."""
        images: Any = image if isinstance(image, list | tuple) else [image]
        readers = list(map(reader_of, images))
        results = [result for *_, result in self.detect_each(readers, score, iou, max_detections)]
        return results if images is image else results[0]

    def detect_each(
        self,
        readers: Sequence[Callable[[], Pixels]],
        score: float,
        iou: float,
        max_detections: int | None,
        on_error: Callable[[InputError], None] | None = None,
    ) -> Iterator[tuple[int, Image, Result]]:
        """Yields the index, the image and the result for each of `readers`.

        With `on_error`, an unreadable image is reported to it and skipped. Without it, the error is raised.
        """

        def read_image(index: int) -> Pixels | InputError:
            try:
                return readers[index]()
            except InputError as error:
                return error

        def skip_errors(images: Iterable[Pixels | InputError]) -> Iterator[Pixels]:
            for index, image in enumerate(images):
                if not isinstance(image, InputError):
                    pending_indices.append(index)
                    yield image
                elif on_error:
                    on_error(image)
                else:
                    raise image

        pending_indices: deque[int] = deque()
        # Images that are tiled may be huge, so few of them are prefetched.
        workers = 0 if len(readers) == 1 else 1 if self.config.tile else self.config.data.workers
        with closing(prefetched(read_image, range(len(readers)), workers)) as images:
            for image, detections in self.detect_stream(skip_errors(images), len(readers), score, iou, max_detections):
                index = pending_indices.popleft()
                yield index, image, self.result(detections, readers[index])

    def select_classes(self, names: Sequence[str] | str) -> Detector:
        """Returns a detector that keeps only the classes `names`, which may be one string with commas."""
        if isinstance(names, str):
            names = (
                [names]
                if names in self.classes
                else [name if name in self.classes else name.strip() for name in names.split(",")]
            )
        if unknown := [name for name in names if name not in self.classes]:
            raise make_unknown_name_error("class", unknown[0], self.classes)
        return replace(self, selected_labels=tuple(map(self.classes.index, names)))

    def result(self, found: Detections, read: Callable[[], Pixels]) -> Result:
        return Result(found, self.classes, self.landmarks, partial(_read_bytes, read, self.config.pixel_range))

    def detect_stream(
        self, images: Iterable[Pixels], count: int, score: float, iou: float, max_detections: int | None
    ) -> Iterator[tuple[Image, Detections]]:
        """Each image in 8 bits, with its detections. `count` is about how many there are.

        Without `max_detections`, a batch that fills its room is done again with more.
        """
        limits = (
            validate_setting("eval.score", score),
            validate_setting("eval.iou", iou),
            validate_setting("eval.max_detections", max_detections),
        )
        if self.selected_labels is not None:  # Other classes must not count towards `max_detections`.
            for image, found in replace(self, selected_labels=None).detect_stream(images, count, score, iou, None):
                yield image, found.only(np.isin(found.labels, self.selected_labels)).only(slice(limits[2]))
            return
        waiting = (to_bytes(one, self.config.pixel_range) for one in images)
        if not self.config.tile:
            yield from self._detect_whole(waiting, count, *limits)
            return
        for image in waiting:
            grid = tile_windows((image.shape[1], image.shape[0]), self.config.tile)
            tiles = (cut_out(image, window) for window in grid.reshape(-1, 4))
            in_tiles = [found for _, found in self._detect_whole(tiles, grid[..., 0].size, *limits)]
            joined = join_tiles(in_tiles, grid)
            if limits[2] and len(joined.scores) > limits[2]:
                log.warning(AT_LIMIT, limits[2])
            yield image, joined.only(slice(limits[2]))

    def _detect_whole(
        self, images: Iterator[Image], count: int, score: float, iou: float, given: int | None
    ) -> Iterator[tuple[Image, Detections]]:
        room, most, warned = given or self.room, given or max(self.room, MOST_BOXES), False
        batch_size = self.batch_size(count)
        while batch := list(islice(images, batch_size)):
            placed = list(map(self.canvas.place, batch))
            placed += placed[-1:] * (batch_size - len(batch))  # So that the last batch keeps its shape.
            on_devices = self.devices.shard(np.stack(placed))
            while (full := _is_full(batch_found := self.detect_batch(on_devices, score, iou, room))) and room < most:
                room = min(ROOM_GROWTH * room, most)
            if full and not warned:
                warned = True
                log.warning(AT_LIMIT, most)
            yield from zip(
                batch, self.unpack(batch_found, [(one.shape[1], one.shape[0]) for one in batch]), strict=True
            )

    def detect_split(self, samples: Sequence[Sample], max_detections: int) -> list[Detections]:
        """At the thresholds for scoring. Each host loads only its share."""
        inputs = self.inputs_of(samples)
        with closing(track_progress(self._detect_samples(inputs, max_detections), "Detecting", len(inputs))) as found:
            if not self.config.tile:
                return list(found)
            grids = (tile_windows(sample.size, self.config.tile) for sample in samples)
            return [join_tiles(list(islice(found, one[..., 0].size)), one).only(slice(max_detections)) for one in grids]

    def inputs_of(self, samples: Sequence[Sample]) -> Sequence[Sample]:
        """What the network looks at: the samples themselves, or all their tiles."""
        return list(chain(*tiles_of(tuple(samples), self.config.tile))) if self.config.tile else samples

    def _detect_samples(self, samples: Sequence[Sample], max_detections: int) -> Generator[Detections]:
        options = self.config.eval
        with closing(self.batches_of(samples)) as batches:
            for own, images, cached in batches:
                batch_found = self.detect_batch(images, options.score, options.iou, max_detections, cached)
                yield from self.unpack(batch_found, [sample.size for sample in own])

    def batches_of(self, samples: Sequence[Sample]) -> Generator[tuple[Sequence[Sample], Any, Maps | None]]:
        """Each batch's samples, with its pixels and any cached features on the devices."""
        starts = range(0, len(samples), self.batch_size(len(samples)))
        read = self.batch_reader(samples)

        def load(start: int, each: Map) -> Any:
            images = read(start, each)
            return self.devices.shard((images, self.cache(images) if self.cache else None))

        with closing(prefetched_batches(load, starts, self.config.data.workers)) as batches:
            for start, (images, cached) in zip(starts, batches, strict=True):
                yield samples[start : start + starts.step], images, cached

    def score(
        self, samples: Sequence[Sample], found: Sequence[Detections], dataset: Dataset, metric: Metric | None
    ) -> Scores:
        truths, one_object = [sample.annotation for sample in samples], len(self.slots.cell) == 1
        return Scores(truths, found, dataset.classes, dataset.landmarks, one_object=one_object, custom=metric)

    def batch_reader(self, samples: Sequence[Sample]) -> Callable[[int, Map], Any]:
        """Gives this host's share of the batch that starts at a given sample. The last one repeats an image."""
        read, batch_size = canvas_reader(tuple(samples), self.canvas), self.batch_size(len(samples))

        def read_batch(start: int, each: Map) -> np.ndarray:
            share = get_host_slice(start, batch_size)
            indices = np.arange(share.start, share.stop).clip(max=len(samples) - 1)
            return np.stack(list(each(read, [samples[index] for index in indices])))

        return read_batch

    @property
    def canvas(self) -> Canvas:
        return build_canvas(self.config)

    def detect_batch(
        self, images: jax.Array, score: float, iou: float, max_detections: int, cached: Maps | None = None
    ) -> BatchDetections:
        arguments = self.model, self.weights, self.slots, images, score, iou, max_detections, cached
        return _detect(*arguments, deterministic=self.config.deterministic)

    def precompile(self, image_count: int, *, with_cached_features: bool) -> None:
        """Starts compiling the program that scores `image_count` inputs. `weights` may be shapes."""
        size, batch_size = self.config.image_size, self.batch_size(image_count)
        features = get_feature_shapes(self.model, batch_size, size) if with_cached_features else None
        shapes = jax.ShapeDtypeStruct((batch_size, *size[::-1], 3), "uint8"), features
        images, features = describe_arrays(shapes, self.devices.batch_sharded)
        weights = describe_arrays(self.weights, self.devices.replicated)
        arguments = self.model, weights, self.slots, images, SCORE, IOU, self.room, features
        _detect.precompile(*arguments, deterministic=self.config.deterministic)

    def prepare_timed_batch(self, samples: Sequence[Sample]) -> tuple[Callable[[], None], float]:
        """A function that runs the network, decoding and NMS on one batch of `samples` that is already on the devices.

        The second result is the number of samples in that batch, which tiles make a fraction.
        """
        inputs = self.inputs_of(samples)
        images = self.devices.shard(self.batch_reader(inputs)(0, map))

        def detect() -> None:
            jax.block_until_ready(self.detect_batch(images, SCORE, IOU, self.room))

        return detect, len(images) * len(samples) / len(inputs)

    @report_progress("Timing the detector")
    def measure_seconds_per_sample(self, samples: Sequence[Sample]) -> float:
        detect, sample_count = self.prepare_timed_batch(samples)
        seconds = [seconds_of(detect), seconds_of(detect)]  # The first call may compile.
        # Several hosts must start the same programs, so they cannot stop by their clocks.
        while len(seconds) < MAX_TIMED_BATCHES and (sum(seconds[1:]) < MAX_TIMED_SECONDS or jax.process_count() > 1):
            seconds.append(seconds_of(detect))
        return median_low(seconds) / sample_count

    def batch_size(self, images: int) -> int:
        """`eval.batch_size` or all the images, rounded up to fill every device."""
        return -(-max(1, min(self.config.eval.batch_size, images)) // self.devices.count) * self.devices.count

    def unpack(self, found: BatchDetections, sizes: Sequence[Size]) -> Iterator[Detections]:
        kept, landmarks = jax.tree.map(np.asarray, collect(found))
        for index, frame in enumerate(map(self.canvas.frame, sizes)):
            boxes = frame.to_original(kept.boxes[index])
            points = None if landmarks is None else frame.landmarks_to_original(landmarks[index])
            inside = area(boxes) > 0  # Others lay wholly outside the image.
            yield Detections(boxes, kept.scores[index], kept.labels[index], points).only(kept.valid[index] & inside)


def _read_bytes(read: Callable[[], Pixels], pixel_range: PixelRange | None) -> Image:
    return to_bytes(read(), pixel_range)


def _is_full(found: BatchDetections) -> bool:
    return bool(np.asarray(collect(found[0].valid))[:, -1].any())


def load(
    run: PathLike,
    *,
    overrides: Mapping[str, Any] | None = None,
    trust_code: bool = False,
    precision: str | None = None,
    image_size: SizeLike | None = None,
) -> Detector:
    """The detector of a run's last checkpoint. `precision` and `image_size` replace those that it trained with."""
    changes = {key: validate_setting(key, value) for key, value in (overrides or {}).items()}
    if fixed := [key for key in changes if KEYS[key].scope is KeyScope.TRAINING]:
        raise InputError(f"{fixed[0]} was fixed by training. `nms`, `windows.convolutional` and eval.* can change.")
    changes |= {"train.precision": precision} if precision else {}
    keep_freed_memory()
    stored = load_model(RunDirectory(run), changes, trust_code=trust_code)
    if not stored.classes:
        command = format_command("train", "--config=finetune", f"--config.backbone=run:{run}")
        raise InputError(f"{run}: is a trunk, which detects nothing. Train on it with: {command}")
    if image_size is not None:
        if (image_size := validate_setting("image_size", image_size)) == "auto":
            raise InputError("--image-size must be a side, or a width and a height.")
        stored = resize_model(stored, image_size)
    return build_detector(stored)


def build_detector(stored: StoredModel) -> Detector:
    devices = Devices(stored.config.eval.batch_size)
    weights, slots = devices.replicate((stored.weights, make_slots(stored.config.image_size, stored.levels)))
    names, room = (stored.classes, stored.landmarks), room_for(stored.most_objects)
    return Detector(*names, stored.config, stored.model, weights, slots, devices, room)


def load_for_use(
    run: PathLike,
    overrides: Mapping[str, Any] | None,
    *,
    trust_code: bool,
    precision: str | None,
    image_size: SizeLike | None,
) -> Detector:
    """For predicting and exporting, which have thresholds of their own and would not read those of scoring."""
    if unread := [key for key in ("eval.score", "eval.iou", "eval.max_detections") if key in (overrides or {})]:
        raise InputError(f"{unread[0]} is for scoring. Use --{unread[0].removeprefix('eval.').replace('_', '-')}.")
    return load(run, overrides=overrides, trust_code=trust_code, precision=precision, image_size=image_size)
