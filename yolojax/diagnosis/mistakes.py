"""A run's mistakes at its best threshold, one by one: the objects that it misses, and the boxes that are wrong."""

from typing import NamedTuple

import numpy as np

from yolojax.diagnosis.coverage import Coverage, cover
from yolojax.inference.evaluation import RunEvaluation
from yolojax.metrics.errors import BACKGROUND, BOTH, LOCALIZATION, MATCHING_IOU, NONE
from yolojax.metrics.names import ERRORS
from yolojax.thresholds import SCORE

CONFIDENT = 0.5  # Missing labels push the best threshold up, which must not hide them.

# Why an object is missed. The first that applies is its cause.
UNKNOWN = "the run does not know its class"
UNREACHABLE = "no slot can reach it"
UNASSIGNED = "it is assigned no slot"
ASSIGNED_AMISS = "its own slots cannot reach it"
CONFUSED = "taken for another class"
MISPLACED = "found, but with a poor box"
FAINT = "found, but under the threshold"
UNSEEN = "not found"
OF_THE_GRID = UNREACHABLE, UNASSIGNED, ASSIGNED_AMISS


class Box(NamedTuple):
    class_name: str
    corners: list[float]
    score: float | None = None  # A label has none.


class Miss(NamedTuple):
    image: int
    label: Box
    nearest: Box | None  # The detection that its cause speaks of.
    cause: str
    coverage: Coverage


class Confusion(NamedTuple):
    image: int
    label: Box
    found: Box


class FalsePositive(NamedTuple):
    image: int
    found: Box
    kind: str
    nearest_iou: float
    is_unlabelled: bool  # It is confident, and no label explains it.


def find_misses(evaluation: RunEvaluation) -> list[Miss]:
    """The largest first, since those are the hardest to excuse."""
    point, classes = evaluation.scores.operating, evaluation.dataset.classes
    outcomes, objects, missed = point.outcomes, point.outcomes.objects, np.flatnonzero(point.missed)
    own_labels = evaluation.matching.inverse(len(classes))
    covered = cover(
        evaluation.detector, evaluation.split.samples, own_labels, np.unique(objects.image[missed]).tolist()
    )
    detections = {
        CONFUSED: point.taken_for,
        MISPLACED: outcomes.best_on_each(point.false_positive & (outcomes.kind == LOCALIZATION)),
        FAINT: outcomes.taken_by,
    }
    misses, assigns = [], evaluation.detector.model.has_fixed_slots  # Sliding windows learn from others.
    for index in missed.tolist():
        image, label = int(objects.image[index]), objects.label[index]
        coverage = covered[image][index - int(objects.image.searchsorted(image))]
        seen = next((cause for cause, by_object in detections.items() if by_object[index] != NONE), UNSEEN)
        causes = {
            UNKNOWN: own_labels[label] == NONE,
            UNREACHABLE: coverage.reach < MATCHING_IOU,
            UNASSIGNED: assigns and not coverage.slots,
            ASSIGNED_AMISS: assigns and coverage.own_reach < MATCHING_IOU,
        }
        nearest = _detection(evaluation, detections[seen][index]) if seen in detections else None
        cause = next((cause for cause, applies in causes.items() if applies), seen)
        misses.append(Miss(image, _label(evaluation, index), nearest, cause, coverage))
    return sorted(misses, key=lambda miss: -miss.coverage.side)


def find_confusions(evaluation: RunEvaluation) -> list[Confusion]:
    """The most confident first."""
    point = evaluation.scores.operating
    objects, confused = point.outcomes.objects, np.flatnonzero(point.taken_for != NONE)
    return [
        Confusion(int(objects.image[index]), _label(evaluation, index), _detection(evaluation, point.taken_for[index]))
        for index in confused[np.argsort(-point.outcomes.score[point.taken_for[confused]], kind="stable")]
    ]


def find_false_positives(evaluation: RunEvaluation) -> list[FalsePositive]:
    """The most confident first."""
    point = evaluation.scores.operating
    outcomes = point.outcomes
    wrong = np.flatnonzero(outcomes.wrong & (outcomes.score > min(point.threshold, CONFIDENT)))
    # A poor box on an object that is found already is often the tight box of its unlabelled neighbour.
    is_beside = (outcomes.kind == LOCALIZATION) & ~np.append(point.missed, True)[outcomes.target]
    is_unlabelled = (np.isin(outcomes.kind, (BACKGROUND, BOTH)) | is_beside) & (outcomes.nearest < MATCHING_IOU)
    is_unlabelled &= outcomes.score > SCORE
    return [
        FalsePositive(
            int(outcomes.found.image[index]),
            _detection(evaluation, index),
            ERRORS[outcomes.kind[index]],
            float(outcomes.nearest[index]),
            bool(is_unlabelled[index]),
        )
        for index in wrong[np.argsort(-outcomes.score[wrong], kind="stable")]
    ]


def _label(evaluation: RunEvaluation, index: int) -> Box:
    objects = evaluation.scores.operating.outcomes.objects
    return Box(evaluation.dataset.classes[objects.label[index]], objects.box[index].tolist())


def _detection(evaluation: RunEvaluation, index: int) -> Box:
    outcomes = evaluation.scores.operating.outcomes
    name = evaluation.dataset.classes[outcomes.found.label[index]]
    return Box(name, outcomes.found.box[index].tolist(), float(outcomes.score[index]))
