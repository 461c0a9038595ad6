"""COCO's metrics. They equal pycocotools' wherever no image holds more than 100 objects of a class."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Real

from yolojax.boxes import EPSILON, area, intersection
from yolojax.metrics.class_terms import ClassScores, compute_class_aps
from yolojax.metrics.matching import THRESHOLDS, Judged, Matcher, Ranking, joined, limit_for
from yolojax.metrics.ranking import ImageCounts, Matches, average_precision, mean_average_precision, precision_curves
from yolojax.records import Annotation, Detections
from yolojax.thresholds import COCO_LIMIT, ENOUGH_IMAGES, ENOUGH_OBJECTS

RECALLS = np.linspace(0, 1, 101)
PERCENTS = tuple(range(50, 100, 5))  # Of the thresholds.
SIZES = {"": (0, np.inf), "s": (0, 32**2), "m": (32**2, 96**2), "l": (96**2, np.inf)}

Table = Float[np.ndarray, "resamples _"]


class CocoScores:
    """A figure is None where there are no objects to measure it on."""

    def __init__(self, truths: Sequence[Annotation], found: Sequence[Detections], classes: int) -> None:
        self._limit = limit_for(truths, COCO_LIMIT)
        self._truths, self._found, self._classes = truths, found, classes
        matcher = Matcher(truths, found, overlap, self._limit)
        owed, areas = ~joined(truths, "ignored"), joined(truths, "areas")
        guessed = np.concatenate([area(one.boxes.astype(float)) for one in found])
        self._ranks, ranking, self.beyond_limit = matcher.ranks, Ranking(truths, found), matcher.beyond
        self._judged = {
            size: matcher.judge(owed & (least <= areas) & (areas <= most), (guessed < least) | (guessed > most))
            for size, (least, most) in SIZES.items()
        }
        self.matched, self._once_each = self._judged[""], np.ones((1, len(truths)))
        self._matches = {size: ranking.by_class(judged) for size, judged in self._judged.items()}
        self._labels, self._precision = self._matches[""].labels.tolist(), precision_curves(self._matches[""], RECALLS)

    def twelve(self) -> dict[str, float | None]:
        limits = {"AR1": 1, "AR10": 10, "AR100": self._limit}
        return {
            **{name: _mean(value[~np.isnan(value)]) for name, value in self.resampled(self._once_each).items()},
            **{name: self._recall(self.matched, limit) for name, limit in limits.items()},
            **{f"AR{size}": self._recall(self._judged[size], self._limit) for size in "sml"},
        }

    def by_class(self) -> list[float | None]:
        measured = dict(zip(self._labels, map(_mean, self._precision), strict=True))
        return [measured.get(label) for label in range(self._classes)]

    def by_threshold(self) -> dict[str, float | None]:
        return {f"AP{percent}": _mean(self._precision[:, index]) for index, percent in enumerate(PERCENTS)}

    def precision_curve(self, percent: int) -> list[float | None]:
        """Precision at each of `RECALLS`, averaged over the classes."""
        return [_mean(precision) for precision in self._precision[:, PERCENTS.index(percent)].T]

    def class_curves(self, percent: int) -> dict[int, Float[np.ndarray, "recalls"]]:
        """The same for each class that has objects."""
        return dict(zip(self._labels, self._precision[:, PERCENTS.index(percent)], strict=True))

    def resampled_by_class(self, counts: ImageCounts) -> dict[int, Float[np.ndarray, "resamples"]]:
        """The AP of each class with enough objects. The resamples of a rare class say too little of its variance."""
        objects = self._matches[""].objects
        rows = zip(
            self._labels,
            average_precision(self._matches[""], counts, RECALLS),
            np.split(objects.data, objects.indptr[1:-1]),
            strict=False,
        )
        return {label: table.mean(1) for label, table, object_counts in rows if is_enough(object_counts)}

    def resampled(self, counts: ImageCounts) -> dict[str, Float[np.ndarray, "resamples"]]:
        tables = {size: mean_average_precision(matches, counts, RECALLS) for size, matches in self._matches.items()}
        return headline(tables.pop(""), "AP") | {f"AP{size}": table.mean(1) for size, table in tables.items()}

    def score_classes(self) -> dict[str, ClassScores]:
        """The metrics of `resampled`, before their mean over the classes."""
        scores = score_headline_classes(self._matches[""], "AP")
        for size in "sml":
            matches = self._matches[size]
            scores[f"AP{size}"] = ClassScores(matches, compute_class_aps(matches, RECALLS).mean(1))
        return scores

    def _recall(self, judged: Judged, limit: int) -> float | None:
        hits = judged.hit.sum(0) * (self._ranks < limit) / len(THRESHOLDS)
        found = np.bincount(joined(self._found, "labels"), hits, self._classes)
        objects = np.bincount(joined(self._truths, "labels")[judged.owed], minlength=self._classes)
        return _mean(found[objects > 0] / objects[objects > 0])


def is_enough(objects: Real[np.ndarray, "images"]) -> bool:
    """Whether a class with these objects in each image can be judged."""
    return bool(objects.sum() >= ENOUGH_OBJECTS and np.count_nonzero(objects) >= ENOUGH_IMAGES)


def overlap(found: Detections, truth: Annotation) -> Float[np.ndarray, "found objects"]:
    """IoU. With a crowd, it is the share of the detection that lies inside."""
    guesses, boxes = found.boxes[:, None].astype(float), truth.boxes.astype(float)
    shared, own = intersection(guesses, boxes), area(guesses)
    return shared / np.where(truth.crowd, own, own + area(boxes) - shared).clip(min=EPSILON)


def headline(table: Table, name: str) -> dict[str, Float[np.ndarray, "resamples"]]:
    return {name: table.mean(1)} | {f"{name}{percent}": table[:, PERCENTS.index(percent)] for percent in (50, 75)}


def score_headline_classes(matches: Matches, name: str) -> dict[str, ClassScores]:
    """The metrics of `headline`, before their mean over the classes in `matches`."""
    table = compute_class_aps(matches, RECALLS)
    return {metric: ClassScores(matches, scores) for metric, scores in headline(table, name).items()}


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if values.size else None
