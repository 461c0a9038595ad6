"""Every metric of one evaluation, as plain values that JSON can hold."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from jaxtyping import Int

from yolojax.metrics.class_terms import ClassScores, compute_class_terms
from yolojax.metrics.coco import CocoScores, is_enough
from yolojax.metrics.custom import Metric, resampler
from yolojax.metrics.errors import compute_class_gains, gains, sort_out
from yolojax.metrics.landmarks import LandmarkScores
from yolojax.metrics.localization import localization_scores
from yolojax.metrics.operating import OperatingPoint
from yolojax.metrics.ranking import ImageCounts
from yolojax.metrics.voc import VocScores
from yolojax.records import Annotation, Detections

RESAMPLES = 200

Resampler = Callable[[ImageCounts], Mapping[str, np.ndarray]]


class Scores:
    def __init__(
        self,
        truths: Sequence[Annotation],
        found: Sequence[Detections],
        classes: Sequence[str],
        landmarks: Sequence[str] = (),
        *,
        one_object: bool = False,
        custom: Metric | None = None,
    ) -> None:
        self._images, self._classes, self.truths, self.found = len(truths), classes, truths, found
        self._coco = CocoScores(truths, found, len(classes))
        voc = VocScores(truths, found)
        self._class_means: list[CocoScores | VocScores | LandmarkScores] = [self._coco, voc]
        self._others: list[Resampler] = [voc.resampled]
        if one_object:
            self._others.append(partial(localization_scores, truths, found))
        if landmarks:
            self._class_means.append(oks := LandmarkScores(truths, found, landmarks))
            self._others.append(oks.resampled)
        if custom:
            self._others.append(resampler(custom, truths, found))

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """COCO's twelve, both VOC APs, those that the model adds, AP by class and IoU threshold, and the errors."""
        once_each = np.ones((1, self._images))
        return {
            **self._coco.twelve(),
            **{name: _plain(value[0]) for score in self._others for name, value in score(once_each).items()},
            "per_class": dict(zip(self._classes, self._coco.by_class(), strict=True)),
            "per_threshold": self._coco.by_threshold(),
            "errors": {kind: _plain(gain[0]) for kind, gain in self._gains(once_each).items()},
        }

    @cached_property
    def operating(self) -> OperatingPoint:
        return OperatingPoint(sort_out(self.truths, self.found, self._coco.matched, self._coco.beyond_limit))

    def class_rows(self) -> list[dict[str, Any]]:
        """A flat row for each class. Precision and recall are at IoU 0.5, and at the threshold with the best F1."""
        point, outcomes, curves = self.operating, self.operating.outcomes, self.class_curves()
        images, labels = outcomes.objects.image[outcomes.owed], outcomes.objects.label[outcomes.owed]
        of_classes = labels, outcomes.found.label[point.kept & outcomes.hit], outcomes.found.label[point.false_positive]
        counts = zip(*(np.bincount(one, minlength=len(self._classes)).tolist() for one in of_classes), strict=True)
        return [
            {
                "class": name,
                "objects": objects,
                "enough_objects": objects > 0 and is_enough(np.bincount(images[labels == label])),
                "AP": self.metrics["per_class"][name],
                "AP50": float(curves[label].mean()) if objects else None,
                "precision": hits / (hits + wrong) if hits + wrong else None,
                "recall": hits / objects if objects else None,
            }
            for label, (name, (objects, hits, wrong)) in enumerate(zip(self._classes, counts, strict=True))
        ]

    def class_curves(self) -> dict[int, np.ndarray]:
        return self._coco.class_curves(50)

    def precision_curves(self) -> dict[str, list[float | None]]:
        return {f"AP{percent}": self._coco.precision_curve(percent) for percent in (50, 75)}

    def resampled(self, photos: Sequence[Sequence[int]] | None = None) -> dict[str, list[float | None]]:
        """Each metric that arms can be compared by, on the fixed resamples. A photo's images are drawn together."""
        counts = self._counts(photos)
        return _listed(
            {name: one for score in (self._coco.resampled, *self._others) for name, one in score(counts).items()}
        )

    def resampled_errors(self, photos: Sequence[Sequence[int]] | None = None) -> dict[str, list[float | None]]:
        return _listed(self._gains(self._counts(photos)))

    def summary(self, photos: Sequence[Sequence[int]]) -> dict[str, Any]:
        """What a comparison needs. `resampled` and `class_terms` are nested as `metrics` is."""
        by_class = {
            self._classes[label]: one for label, one in self._coco.resampled_by_class(self._counts(photos)).items()
        }
        parts = {"errors": self.resampled_errors(photos), "per_class": _listed(by_class)}
        resampled, class_terms = {**self.resampled(photos), **parts}, self.compute_class_terms(photos)
        return {"metrics": self.metrics, "resampled": resampled, "class_terms": class_terms}

    def compute_class_terms(self, photos: Sequence[Sequence[int]]) -> dict[str, Any]:
        """For each metric that is a mean over classes, the terms that class_terms.py describes."""
        photo_indices = _index_photos(photos)

        def compute_terms(scores: ClassScores) -> list[float]:
            return compute_class_terms(scores, photo_indices).round(6).tolist()

        by_metric = {name: scores for metrics in self._class_means for name, scores in metrics.score_classes().items()}
        by_error = compute_class_gains(self.truths, self.found, self.operating.outcomes)
        terms = {name: compute_terms(scores) for name, scores in by_metric.items()}
        labels = by_metric["AP"].matches.labels.tolist()
        return terms | {
            "errors": {kind: compute_terms(scores) for kind, scores in by_error.items()},
            "per_class": {
                self._classes[label]: [len(labels) * term] for label, term in zip(labels, terms["AP"], strict=True)
            },
        }

    def _gains(self, counts: ImageCounts) -> dict[str, np.ndarray]:
        return gains(self.truths, self.found, self.operating.outcomes, counts)

    def _counts(self, photos: Sequence[Sequence[int]] | None) -> ImageCounts:
        if not photos:
            return resample_counts(self._images)
        return resample_counts(len(photos))[:, _index_photos(photos)]


def _index_photos(photos: Sequence[Sequence[int]]) -> Int[np.ndarray, "images"]:
    """For each image, the index of the entry of `photos` that lists it."""
    return np.repeat(np.arange(len(photos)), list(map(len, photos)))[np.argsort(np.concatenate(photos))]


def resample_counts(images: int) -> ImageCounts:
    """Bootstrap draws of the images. Runs are compared draw by draw, so these must never change.

    That is why they come from `RandomState`, the one generator whose stream NumPy has frozen.
    """
    draws = np.random.RandomState(0).randint(images, size=(RESAMPLES, images))
    return np.array([np.bincount(draw, minlength=images) for draw in draws], float)


def _listed(resampled: Mapping[str, np.ndarray]) -> dict[str, list[float | None]]:
    return {name: [_plain(value) for value in values.round(6)] for name, values in resampled.items()}


def _plain(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
