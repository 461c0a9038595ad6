"""The sampling variance that the bootstrap misses in a mean over classes.

Resampling the n photos that hold a class shows only (n − 1)/n of that class's variance, and none for n = 1. Yet every
class has the same weight in AP. If two detectors are equal, the square of their difference on a class estimates its
whole variance, so 1/n of that square restores the missing part. docs/verdicts.md gives the simulations.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from yolojax.metrics.ranking import Matches, Recalls, average_precision, count_by_class_and_image


class ClassScores(NamedTuple):
    """One metric before its mean over the classes that have objects. `scores` follows the order of `matches.labels`."""

    matches: Matches
    scores: Float[np.ndarray, "classes"]


def compute_class_aps(matches: Matches, recalls: Recalls | None) -> Float[np.ndarray, "classes thresholds"]:
    """The AP of each class in `matches` on the evaluation images themselves, without resampling."""
    return average_precision(matches, np.ones((1, matches.objects.shape[1])), recalls)[:, 0]


def compute_class_terms(
    class_scores: ClassScores, photo_indices: Int[np.ndarray, "images"]
) -> Float[np.ndarray, "classes"]:
    """Each class's score, weighted so that the squared distance between two runs' terms is the missing variance.

    `photo_indices` numbers the photo of each image from 0.
    """
    objects = class_scores.matches.objects.tocoo()
    class_indices, images = (np.repeat(indices, objects.data.astype(int)) for indices in objects.coords)
    counts = count_by_class_and_image(class_indices, photo_indices[images], objects.shape)
    # This is 1/n for Kish's effective number of photos. Every bootstrap variance is already corrected by 1/photos.
    inverse_counts = counts.power(2).sum(1) / counts.sum(1) ** 2
    missing_fractions = (inverse_counts - 1 / (photo_indices.max() + 1)).clip(min=0)
    return class_scores.scores * np.sqrt(missing_fractions) / len(class_scores.scores)
