"""COCO's matching of detections to objects, in all images and at all thresholds at once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int

from yolojax.metrics.ranking import Matches, count_by_class_and_image
from yolojax.records import Annotation, Detections
from yolojax.thresholds import room_for

THRESHOLDS = np.linspace(0.5, 0.95, 10)
PAIRS_AT_ONCE = 2**20

Similarity = Callable[[Detections, Annotation], Float[np.ndarray, "found objects"]]


def limit_for(truths: Sequence[Annotation], usual: int) -> int:
    """How many of an image's detections of one class count: COCO's number, unless the objects alone exceed it."""
    most = max((int(np.bincount(truth.labels).max(initial=0)) for truth in truths), default=0)
    return usual if most <= usual else room_for(most)


def close_pairs(
    truth: Annotation, found: Detections, similarity: Similarity, least: float
) -> Iterator[tuple[Int[np.ndarray, "_"], Int[np.ndarray, "_"], Float[np.ndarray, "_"]]]:
    """Detections and objects of one class, with their similarity."""
    for start, some in in_blocks(found, len(truth.labels)):
        values = similarity(some, truth)
        own, other = np.nonzero((values >= least) & (some.labels[:, None] == truth.labels))
        yield start + own, other, values[own, other]


def in_blocks(found: Detections, objects: int) -> Iterator[tuple[int, Detections]]:
    """Each with its first position. An image may hold thousands of both, whose pairs would not fit in memory."""
    block = max(1, PAIRS_AT_ONCE // max(1, objects))
    for start in range(0, max(1, len(found.labels)), block):
        yield start, found.only(slice(start, start + block))


def joined(records: Sequence[Annotation] | Sequence[Detections], field: str) -> np.ndarray:
    return np.concatenate([getattr(one, field) for one in records])


def images_of(records: Sequence[Annotation] | Sequence[Detections]) -> Int[np.ndarray, "rows"]:
    return np.repeat(np.arange(len(records)), [len(one.labels) for one in records])


@dataclass(frozen=True)
class Judged:
    """All images' detections, one image after another."""

    hit: Bool[np.ndarray, "thresholds found"]
    ignored: Bool[np.ndarray, "thresholds found"]
    owed: Bool[np.ndarray, "objects"]


@dataclass(frozen=True)
class Matched(Judged):
    taken_by: Int[np.ndarray, "thresholds objects"]  # Each object's detection, or -1.


class Ranking:
    """Each class's detections over all images, best first."""

    def __init__(
        self, truths: Sequence[Annotation], found: Sequence[Detections], labels: Int[np.ndarray, "found"] | None = None
    ) -> None:
        """`labels` replace the detections' own."""
        labels = joined(found, "labels") if labels is None else labels
        self._order = np.lexsort((-joined(found, "scores"), labels))
        self._labels, self._images = labels[self._order], images_of(found)[self._order]
        self._truths = truths

    def by_class(self, judged: Judged, labels: Int[np.ndarray, "classes"] | None = None) -> Matches:
        """Of the sorted `labels`, which default to the classes that have objects to find."""
        object_labels, images = joined(self._truths, "labels")[judged.owed], images_of(self._truths)[judged.owed]
        labels = np.unique(object_labels) if labels is None else labels
        objects = count_by_class_and_image(labels.searchsorted(object_labels), images, (len(labels), len(self._truths)))
        is_listed = np.isin(self._labels, labels)
        hit, ignored = (flags.take(self._order[is_listed], 1) for flags in (judged.hit, judged.ignored))
        return Matches(
            labels, labels.searchsorted(self._labels[is_listed]), self._images[is_listed], hit, ignored, objects
        )


class Matcher:
    """Best first, a detection takes the most similar object that is free. It takes one that is not owed only if it
    can have no other, and a crowd is always free."""

    def __init__(
        self, truths: Sequence[Annotation], found: Sequence[Detections], similarity: Similarity, limit: int
    ) -> None:
        self.ranks = np.concatenate([_ranks_in_class(one) for one in found])
        self.beyond, self._crowd = self.ranks >= limit, joined(truths, "crowd")
        self._is_unverified = np.concatenate(
            [truth.get_unverified_mask(one.labels) for truth, one in zip(truths, found, strict=True)]
        )
        parts, detections, objects = [], 0, 0
        for truth, one in zip(truths, found, strict=True):
            pairs = close_pairs(truth, one, similarity, THRESHOLDS[0])
            parts += [(detections + own, objects + other, values) for own, other, values in pairs]
            detections, objects = detections + len(one.labels), objects + len(truth.labels)
        own, other, values = map(np.concatenate, zip(*parts, strict=True))

        # Detections of one rank are in different images or classes, so they all take their turn together.
        order = np.lexsort((other, values, own, self.ranks[own]))
        order = order[~self.beyond[own[order]]]
        turns = np.split(order, np.flatnonzero(np.diff(self.ranks[own[order]])) + 1)
        self._turns = [(own[turn], other[turn], values[turn]) for turn in turns if len(turn)]

    def judge(self, owed: Bool[np.ndarray, "objects"], excused: Bool[np.ndarray, "found"]) -> Matched:
        """An unmatched detection is ignored if it is `excused`, or if its class is not verified in its image."""
        taken_by = np.full((len(THRESHOLDS), len(owed)), -1)
        ignored = np.tile(excused | self.beyond | self._is_unverified, (len(THRESHOLDS), 1))
        hit = np.zeros_like(ignored)
        for own, other, values in self._turns:
            free = (values >= THRESHOLDS[:, None]) & ((taken_by[:, other] < 0) | self._crowd[other])
            merit = np.where(free, np.arange(len(own)) + len(own) * owed[other], -1)
            best = np.maximum.reduceat(merit, np.flatnonzero(np.diff(own, prepend=-1)), axis=1)
            threshold, pair = np.nonzero(best >= 0)[0], best[best >= 0] % len(own)
            taken_by[threshold, other[pair]] = own[pair]
            hit[threshold, own[pair]], ignored[threshold, own[pair]] = owed[other[pair]], ~owed[other[pair]]
        return Matched(hit, ignored, owed, taken_by)


def _ranks_in_class(found: Detections) -> Int[np.ndarray, "found"]:
    order = np.lexsort((-found.scores, found.labels))
    ranks = np.empty(len(order), int)
    ranks[order] = np.arange(len(order)) - np.searchsorted(found.labels[order], found.labels[order])
    return ranks
