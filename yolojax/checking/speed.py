"""How fast this machine trains, detects and loads. The benchmarks time the same work beside the peers'."""

import itertools
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2

from yolojax.data.augment import Augmentation
from yolojax.data.batches import Batches
from yolojax.data.canvas import Canvas
from yolojax.data.dataset import Sample
from yolojax.data.images import encode_jpeg, read_image
from yolojax.data.loading import prefetched_batches
from yolojax.timing import timed
from yolojax.training.cost_estimate import make_step_function
from yolojax.training.plan import Plan

SIDE, BATCH_SIZE = 640, 16
MOSAICS = Augmentation(flip=0.5, scale=0.5, shift=0.1, brightness=0.4, saturation=0.7, hue=0.015, mosaic=1)


def training_rate(plan: Plan) -> float:
    """Images a second, of batches that are already on the devices."""
    return plan.config.train.batch_size / timed(make_step_function(plan), for_seconds=2).median


def loading_rate(samples: Sequence[Sample], workers: int | None = None, seconds: float = 2) -> float:
    """Images a second, of 640-pixel mosaics with their boxes, once the loader is under way."""
    batches = Batches(samples, Canvas((SIDE, SIDE)), BATCH_SIZE, MOSAICS, seed=0)
    with closing(prefetched_batches(lambda step, each: batches.at(step, each=each), range(10**6), workers)) as loaded:
        list(itertools.islice(loaded, 10))
        start, images = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < seconds:
            images += len(next(loaded).images)
        return images / elapsed


def as_photos(samples: Sequence[Sample], folder: Path, count: int = 2000) -> list[Sample]:
    """Read from JPEG files of twice the samples' size, and repeated until they are too many to keep in memory."""
    photos = []
    for index, sample in enumerate(samples):
        pixels, path = cv2.resize(sample.read(), None, fx=2, fy=2), folder / f"{index}.jpg"
        path.write_bytes(encode_jpeg(pixels))
        labelled, read = (
            replace(sample.annotation, boxes=2 * sample.annotation.boxes),
            partial(read_image, path, probed=True),
        )
        photos.append(replace(sample, size=(pixels.shape[1], pixels.shape[0]), annotation=labelled, read=read))
    return [replace(photos[index % len(photos)]) for index in range(count)]
