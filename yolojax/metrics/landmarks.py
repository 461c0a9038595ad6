"""COCO's keypoint AP, in which object keypoint similarity (OKS) takes the place of IoU."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from jaxtyping import Float

from yolojax.boxes import EPSILON, size
from yolojax.metrics.class_terms import ClassScores
from yolojax.metrics.coco import RECALLS, headline, score_headline_classes
from yolojax.metrics.matching import Matcher, Ranking, joined, limit_for
from yolojax.metrics.ranking import ImageCounts, mean_average_precision
from yolojax.records import Annotation, Detections
from yolojax.thresholds import COCO_LANDMARK_LIMIT

# How far COCO's annotators disagreed on each part of a person, in units of the person's size.
COCO_SIGMAS = {
    "nose": 0.026,
    "eye": 0.025,
    "ear": 0.035,
    "shoulder": 0.079,
    "elbow": 0.072,
    "wrist": 0.062,
    "hip": 0.107,
    "knee": 0.087,
    "ankle": 0.089,
}
OTHER_SIGMA = 0.05


class LandmarkScores:
    def __init__(self, truths: Sequence[Annotation], found: Sequence[Detections], names: Sequence[str]) -> None:
        truths = [replace(truth, crowd=truth.ignored) for truth in truths]
        parts = [name.removeprefix("left_").removeprefix("right_") for name in names]
        sigmas = np.array([COCO_SIGMAS.get(part, OTHER_SIGMA) for part in parts])
        owed = ~joined(truths, "ignored") & joined(truths, "landmarks")[..., 2].any(1)
        matcher = Matcher(truths, found, partial(_similarity, sigmas), limit_for(truths, COCO_LANDMARK_LIMIT))
        self._classes = Ranking(truths, found).by_class(matcher.judge(owed, np.zeros(len(matcher.ranks), bool)))

    def resampled(self, counts: ImageCounts) -> dict[str, Float[np.ndarray, "resamples"]]:
        return headline(mean_average_precision(self._classes, counts, RECALLS), "OKS_AP")

    def score_classes(self) -> dict[str, ClassScores]:
        return score_headline_classes(self._classes, "OKS_AP")


def _similarity(
    sigmas: Float[np.ndarray, "points"], found: Detections, truth: Annotation
) -> Float[np.ndarray, "found objects"]:
    """Over an object's visible landmarks. One that has none matches any points near its box, and excuses them."""
    assert found.landmarks is not None and truth.landmarks is not None
    visible, sides = truth.landmarks[..., 2] > 0, size(truth.boxes)
    bare = ~visible.any(1, keepdims=True)
    total = np.zeros((len(found.labels), len(truth.labels)))
    for point, sigma in enumerate(sigmas):
        guess, labelled = found.landmarks[:, None, point, :2].astype(float), truth.landmarks[:, point, :2]
        nearest = np.where(bare, guess.clip(truth.boxes[:, :2] - sides, truth.boxes[:, 2:] + sides), labelled)
        error = np.square(guess - nearest).sum(-1) / (2 * (2 * sigma) ** 2 * (truth.areas + EPSILON))
        total += np.exp(-error) * (visible | bare)[:, point]
    return total / (visible | bare).sum(1)
