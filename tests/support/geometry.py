"""Plain-Python answers and small inputs for the detection mathematics."""

import jax.numpy as jnp
import numpy as np

from yolojax.detection.outputs import Predictions
from yolojax.records import Objects


def plain_iou(a, b):
    shared = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared
    return shared / union if union else 0.0


def random_boxes(rng, count, extent=64, sides=(4, 40)):
    centres, sizes = rng.uniform(0, extent, (count, 2)), rng.uniform(*sides, (count, 2))
    return np.concatenate([centres - sizes / 2, centres + sizes / 2], axis=1).astype(np.float32)


def objects_of(boxes, labels=None, length=8, ignored=()):
    count, position = len(boxes), np.arange(length)
    padded, classes = np.zeros((length, 4), np.float32), np.zeros(length, np.int32)
    padded[:count], classes[:count] = np.reshape(boxes, (-1, 4)), 0 if labels is None else labels
    skipped = np.isin(position, ignored)
    return Objects(*map(jnp.array, (padded, classes, (position < count) & ~skipped, skipped)))


def predictions_of(boxes, scores):
    boxes, scores = jnp.array(boxes, jnp.float32), jnp.array(scores, jnp.float32)
    return Predictions(boxes, boxes, boxes, None, scores, scores)
