"""Kinds of error, as in TIDE (Bolya and others, 2020): what each wrong detection is, and what fixing a kind gains."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from yolojax.metrics.class_terms import ClassScores, compute_class_aps
from yolojax.metrics.coco import RECALLS, overlap
from yolojax.metrics.matching import Judged, Matched, Ranking, images_of, in_blocks, joined
from yolojax.metrics.names import ERRORS
from yolojax.metrics.ranking import (
    ImageCounts,
    Matches,
    average_precision,
    count_by_class_and_image,
    mean_average_precision,
    mean_over_classes,
)
from yolojax.records import Annotation, Detections

MATCHING_IOU, BACKGROUND_IOU = 0.5, 0.1
CLASS, LOCALIZATION, BOTH, DUPLICATE, BACKGROUND, MISSED = range(len(ERRORS))
NONE = -1


class Rows(NamedTuple):
    """The objects, or the detections, of all images, one image after another."""

    image: Int[np.ndarray, "rows"]
    label: Int[np.ndarray, "rows"]
    box: Float[np.ndarray, "rows 4"]


@dataclass(frozen=True)
class Outcomes:
    """What became of each detection and each object at an IoU of 0.5. A position that does not exist is NONE."""

    found: Rows
    score: Float[np.ndarray, "found"]
    hit: Bool[np.ndarray, "found"]
    ignored: Bool[np.ndarray, "found"]  # On an ignored object, unmatched in an unverified class, or beyond the limit.
    kind: Int[np.ndarray, "found"]  # The position in `ERRORS`, or NONE for a hit and beyond the limit.
    target: Int[np.ndarray, "found"]  # The object that a class, localization or duplicate error points at.
    nearest: Float[np.ndarray, "found"]  # The best overlap with any label, an ignored one too.
    objects: Rows
    owed: Bool[np.ndarray, "objects"]
    taken_by: Int[np.ndarray, "objects"]

    @property
    def wrong(self) -> Bool[np.ndarray, "found"]:
        return ~self.hit & ~self.ignored

    def best_on_each(self, among: Bool[np.ndarray, "found"]) -> Int[np.ndarray, "objects"]:
        """For each object, the one of these detections that points at it with the highest score."""
        ranked = np.flatnonzero(among)[np.argsort(-self.score[among], kind="stable")]
        targets, firsts = np.unique(self.target[ranked], return_index=True)
        best = np.full(len(self.owed), NONE)
        best[targets] = ranked[firsts]
        return best


def sort_out(
    truths: Sequence[Annotation], found: Sequence[Detections], matched: Matched, beyond: Bool[np.ndarray, "found"]
) -> Outcomes:
    """`matched` is COCO's matching, whose first threshold is 0.5. Detections `beyond` its limit do not count."""
    own_iou, own, other_iou, other, nearest = map(np.concatenate, zip(*_nearest_objects(truths, found), strict=True))
    hit = matched.hit[0]
    rules = {  # The first that applies decides.
        NONE: hit | beyond,
        LOCALIZATION: (own_iou >= BACKGROUND_IOU) & (own_iou <= MATCHING_IOU),
        CLASS: other_iou >= MATCHING_IOU,
        DUPLICATE: own_iou >= MATCHING_IOU,
        BACKGROUND: np.maximum(own_iou, other_iou) <= BACKGROUND_IOU,
    }
    kind = np.select(list(rules.values()), list(rules), BOTH)
    target = np.select([kind == CLASS, np.isin(kind, (LOCALIZATION, DUPLICATE))], [other, own], NONE)
    detections = _rows(found), joined(found, "scores"), hit, matched.ignored[0], kind, target, nearest
    return Outcomes(*detections, _rows(truths), matched.owed, matched.taken_by[0])


def gains(
    truths: Sequence[Annotation], found: Sequence[Detections], outcomes: Outcomes, counts: ImageCounts
) -> dict[str, Float[np.ndarray, "resamples"]]:
    """The AP50 gained by fixing each kind alone. As in AP, the mean is over the classes that have objects."""
    matches, fixed_aps = _score_fixes(truths, found, outcomes, counts)
    before = mean_average_precision(matches, counts, RECALLS)
    return {name: (np.nan_to_num(mean_over_classes(aps)) - before)[:, 0].clip(min=0) for name, aps in fixed_aps.items()}


def compute_class_gains(
    truths: Sequence[Annotation], found: Sequence[Detections], outcomes: Outcomes
) -> dict[str, ClassScores]:
    """`gains` before its mean over the classes. A class that a fix removes counts at the mean of the others."""
    matches, fixed_aps = _score_fixes(truths, found, outcomes, np.ones((1, len(truths))))
    before, class_gains = compute_class_aps(matches, RECALLS)[:, 0], {}
    for name, aps in fixed_aps.items():
        mean = np.nan_to_num(mean_over_classes(aps)).item()
        class_gains[name] = ClassScores(matches, np.nan_to_num(aps.ravel(), nan=mean) - before)
    return class_gains


def _score_fixes(
    truths: Sequence[Annotation], found: Sequence[Detections], outcomes: Outcomes, counts: ImageCounts
) -> tuple[Matches, dict[str, Float[np.ndarray, "classes resamples 1"]]]:
    """The matches of each class, and for each kind of error those classes' AP50 once that kind is fixed."""
    kind, labels, owed = outcomes.kind, outcomes.found.label, outcomes.owed
    claims, unfound = outcomes.best_on_each(np.isin(kind, (CLASS, LOCALIZATION))), outcomes.taken_by == NONE
    menders, ranking = claims[unfound & (claims != NONE)], Ranking(truths, found)
    as_it_is = ranking.by_class(Judged(outcomes.hit[None], outcomes.ignored[None], owed))

    def with_fixed(fixed: int) -> Float[np.ndarray, "classes resamples 1"]:
        """The best error on an object that nothing found becomes a hit, and the others of its kind go."""
        mended, hit, relabelled = menders[kind[menders] == fixed], outcomes.hit.copy(), labels.copy()
        hit[mended], relabelled[mended] = True, outcomes.objects.label[outcomes.target[mended]]
        judged = Judged(hit[None], ((outcomes.ignored | (kind == fixed)) & ~hit)[None], owed)
        classes = (Ranking(truths, found, relabelled) if fixed == CLASS else ranking).by_class(judged)
        return average_precision(classes, counts, RECALLS)

    def without_the_missed() -> Float[np.ndarray, "classes resamples 1"]:
        """A class that is left with no objects scores 0 if it has any detection, and otherwise leaves the mean."""
        judged = Judged(outcomes.hit[None], outcomes.ignored[None], owed & ~(unfound & (claims == NONE)))
        after = average_precision(ranking.by_class(judged, as_it_is.labels), counts, RECALLS)
        is_counted, objects = ~as_it_is.ignored[0], as_it_is.objects
        detections = count_by_class_and_image(
            as_it_is.class_index[is_counted], as_it_is.image[is_counted], objects.shape
        )
        stays = (objects @ counts.T > 0) & (detections @ counts.T > 0)
        return np.where(stays[..., None], np.nan_to_num(after), after)

    return as_it_is, dict(zip(ERRORS, [*map(with_fixed, range(MISSED)), without_the_missed()], strict=True))


def _rows(records: Sequence[Annotation] | Sequence[Detections]) -> Rows:
    return Rows(images_of(records), joined(records, "labels"), joined(records, "boxes"))


def _nearest_objects(truths: Sequence[Annotation], found: Sequence[Detections]) -> Iterator[tuple[np.ndarray, ...]]:
    """For each detection, the best IoU and its object, within its class and then outside it; and its `nearest`."""
    first = 0
    for truth, one in zip(truths, found, strict=True):
        for _, some in in_blocks(one, len(truth.labels)):
            values, alike = overlap(some, truth), some.labels[:, None] == truth.labels
            # The column of zeros serves an image with no objects.
            own, other = (
                np.hstack([values * (one & ~truth.ignored), np.zeros((len(values), 1))]) for one in (alike, ~alike)
            )
            yield own.max(1), first + own.argmax(1), other.max(1), first + other.argmax(1), values.max(1, initial=0)
        first += len(truth.labels)
