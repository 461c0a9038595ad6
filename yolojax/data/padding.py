"""Chooses the padded number of objects from the data, so that a run's step compiles once."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from yolojax.data.augment import Augmentation
from yolojax.data.dataset import Sample
from yolojax.records import Objects

# Few lengths, so that the folds of a data set usually share one, and so one compiled step.
LENGTHS = sorted(length * 2**power for length in (32, 48) for power in range(24))
SIMULATED_IMAGES = 100_000
CROWDED_BATCH_FRACTION = 0.002


def choose_padding(samples: Sequence[Sample], augmentation: Augmentation, batch_size: int) -> int:
    """Returns a length that holds every image's objects or, if that is under half as long, nearly every batch's."""
    counts = np.array([len(sample.annotation.boxes) for sample in samples])
    simulated = np.random.default_rng(0).choice(counts, (SIMULATED_IMAGES, augmentation.tile_count)).sum(1)
    usual = np.quantile(simulated, (1 - CROWDED_BATCH_FRACTION) ** (1 / batch_size))
    maximum = counts.max() * augmentation.tile_count
    # A mosaic shows only part of each image, so that `usual` is already more than it needs.
    takes_maximum = maximum <= 2 * usual and (augmentation.views or not augmentation.mosaic)
    needed = (maximum if takes_maximum else usual) + augmentation.max_added_objects
    return next(length for length in LENGTHS if length >= needed)


def make_object_shapes(shape: tuple[int, ...], landmark_count: int) -> Objects:
    """Returns the shapes of padded objects whose labels have `shape`."""
    landmarks = jax.ShapeDtypeStruct((*shape, landmark_count, 3), "float32") if landmark_count else None
    fields = [jax.ShapeDtypeStruct(shape, dtype) for dtype in ("int32", "bool", "bool")]
    shapes: Any = jax.ShapeDtypeStruct((*shape, 4), "float32"), *fields, landmarks
    return Objects(*shapes)
