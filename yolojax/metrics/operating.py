"""A detector at one score threshold: its precision and recall, its confusions, and the threshold with the best F1."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from yolojax.metrics.errors import CLASS, NONE, Outcomes

SCORES = np.concatenate([np.arange(1, 100) / 1000, np.arange(10, 100) / 100])
"""The thresholds on offer, which are round enough to type."""


class Curves(NamedTuple):
    """Over all objects, for the detections above each of `SCORES`. Precision is NaN where there are none."""

    precision: Float[np.ndarray, "scores"]
    recall: Float[np.ndarray, "scores"]
    f1: Float[np.ndarray, "scores"]


@dataclass(frozen=True)
class OperatingPoint:
    """At the threshold with the best F1."""

    outcomes: Outcomes

    @cached_property
    def curves(self) -> Curves:
        def above(among: Bool[np.ndarray, "found"]) -> Int[np.ndarray, "scores"]:
            return among.sum() - np.sort(self.outcomes.score[among]).searchsorted(SCORES, side="right")

        hits, wrong, objects = above(self.outcomes.hit), above(self.outcomes.wrong), max(1, self.outcomes.owed.sum())
        return Curves(
            hits / np.where(hits + wrong, hits + wrong, np.nan), hits / objects, 2 * hits / (hits + wrong + objects)
        )

    @cached_property
    def position(self) -> int:
        """In `SCORES`. Of equally good ones, the middle one is the safest."""
        # Under the lowest score that the detector was asked for, nothing is known.
        first = max(0, int(SCORES.searchsorted(self.outcomes.score.min(initial=1))) - 1)
        best = first + np.flatnonzero(self.curves.f1[first:] == self.curves.f1.max())
        return int(best[len(best) // 2])

    @property
    def threshold(self) -> float:
        return float(SCORES[self.position])

    @cached_property
    def kept(self) -> Bool[np.ndarray, "found"]:
        return self.outcomes.score > SCORES[self.position]

    @cached_property
    def missed(self) -> Bool[np.ndarray, "objects"]:
        return self.outcomes.owed & ~np.append(self.kept, False)[self.outcomes.taken_by]

    @cached_property
    def false_positive(self) -> Bool[np.ndarray, "found"]:
        return self.kept & self.outcomes.wrong

    @cached_property
    def taken_for(self) -> Int[np.ndarray, "objects"]:
        """The kept detection of another class on each object, where it outscores any of the right class, or NONE."""
        outcomes, scores = self.outcomes, np.append(self.outcomes.score, [-np.inf])
        best = outcomes.best_on_each(self.false_positive & (outcomes.kind == CLASS))
        return np.where(scores[best] > scores[outcomes.taken_by], best, NONE)

    def confusions(self) -> Counter[tuple[int, int]]:
        """By the label's class and the detection's, with NONE for neither. Each object and detection counts once."""
        outcomes = self.outcomes
        best = np.select([self.taken_for != NONE, self.missed], [self.taken_for, NONE], outcomes.taken_by)
        said = np.append(outcomes.found.label, NONE)[best]
        others = np.setdiff1d(np.flatnonzero(self.kept & ~outcomes.ignored), best[outcomes.owed])
        of_objects = zip(outcomes.objects.label[outcomes.owed].tolist(), said[outcomes.owed].tolist(), strict=True)
        return Counter(of_objects) + Counter((NONE, label) for label in outcomes.found.label[others].tolist())

    def mistakes(self, images: int) -> Int[np.ndarray, "images"]:
        """Each image's false positives and missed objects."""
        places = self.outcomes.found.image[self.false_positive], self.outcomes.objects.image[self.missed]
        return np.bincount(np.concatenate(places), minlength=images)
