"""Scores for a model that names one object or none in each image."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from yolojax.boxes import iou
from yolojax.metrics.ranking import ImageCounts
from yolojax.records import Annotation, Detections

SAYS_OBJECT = 0.5  # The score above which the answer is not "none".


def localization_scores(
    truths: Sequence[Annotation], found: Sequence[Detections], counts: ImageCounts
) -> dict[str, Float[np.ndarray, "resamples"]]:
    """The share of images with the right answer, and the mean IoU over those that hold an object."""
    right, overlap, holds_object = np.array([_judge(*pair) for pair in zip(truths, found, strict=True)], float).T
    objects = counts @ holds_object
    return {"accuracy": counts @ right / counts.sum(1), "IoU": counts @ overlap / np.where(objects, objects, np.nan)}


def _judge(truth: Annotation, found: Detections) -> tuple[bool, float, bool]:
    """The best detection is judged against the object that it overlaps most."""
    boxes, labels = truth.boxes[~truth.ignored], truth.labels[~truth.ignored]
    says_object = bool((found.scores > SAYS_OBJECT).any())
    if not len(boxes) or not len(found.boxes):
        return not len(boxes) and not says_object, 0, bool(len(boxes))
    overlaps = iou(found.boxes[:1], boxes)
    return says_object and bool(labels[overlaps.argmax()] == found.labels[0]), float(overlaps.max()), True
