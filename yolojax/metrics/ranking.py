"""Average precision from matched detections, for all classes and any number of resamples of the images at once."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

ImageCounts = Float[np.ndarray, "resamples images"]
"""How often each resample holds each image. A row of ones is the set itself."""

Recalls = Float[np.ndarray, "points"]
"""Evenly spaced from 0 to 1, apart from rounding."""

VALUES_AT_ONCE = 2**19


@dataclass(frozen=True)
class Matches:
    """The detections of the classes `labels`, by class and then best first, each judged at one or more thresholds."""

    labels: Int[np.ndarray, "classes"]
    class_index: Int[np.ndarray, "found"]  # In `labels`.
    image: Int[np.ndarray, "found"]
    hit: Bool[np.ndarray, "thresholds found"]
    ignored: Bool[np.ndarray, "thresholds found"]
    objects: Any  # A sparse array of classes × images, with the number of objects to find.


class _Hits(NamedTuple):
    """The hits at one threshold, by class and then best first. A curve's precision peaks only at these."""

    class_index: Int[np.ndarray, "hits"]
    class_starts: Int[np.ndarray, "_"]  # The index of the first hit of each class that has any.
    recall: Float[np.ndarray, "hits resamples"]
    precision: Float[np.ndarray, "hits resamples"]


def count_by_class_and_image(
    class_indices: Int[np.ndarray, "rows"], images: Int[np.ndarray, "rows"], shape: tuple[int, int]
) -> Any:
    """Returns a sparse array of `shape` that counts the rows of each class in each image."""
    from scipy.sparse import csr_array  # Here, so that `predict` starts without SciPy.

    return csr_array((np.ones(len(images)), (class_indices, images)), shape)


def mean_average_precision(
    matches: Matches, counts: ImageCounts, recalls: Recalls | None
) -> Float[np.ndarray, "resamples thresholds"]:
    """Over the classes that have objects in a resample."""
    return mean_over_classes(average_precision(matches, counts, recalls))


def average_precision(
    matches: Matches, counts: ImageCounts, recalls: Recalls | None
) -> Float[np.ndarray, "classes resamples thresholds"]:
    """Precision averaged at `recalls`, or over the whole curve for None. NaN where a resample holds no object."""
    parts = np.array_split(counts, min(len(counts), 1 + len(counts) * int(matches.objects.sum()) // VALUES_AT_ONCE))
    table = np.concatenate([_integrate_precision(matches, part, recalls) for part in parts], axis=1)
    return np.where((matches.objects @ counts.T > 0)[..., None], table, np.nan)


def mean_over_classes(table: Float[np.ndarray, "classes resamples _"]) -> Float[np.ndarray, "resamples _"]:
    """NaN is left out."""
    class_counts = (~np.isnan(table)).sum(0)
    return np.nansum(table, axis=0) / np.where(class_counts > 0, class_counts, np.nan)


def precision_curves(matches: Matches, recalls: Recalls) -> Float[np.ndarray, "classes thresholds points"]:
    """The best precision at or beyond each of `recalls`, without resampling."""
    peaks = np.zeros((len(matches.labels), len(matches.hit), len(recalls)))
    for threshold, hits in enumerate(_iterate_hits(matches, np.ones((1, matches.objects.shape[1])))):
        last_points = _count_reached_points(recalls, hits.recall[:, 0]) - 1
        np.maximum.at(peaks[:, threshold], (hits.class_index, last_points), hits.precision[:, 0])
    return np.maximum.accumulate(peaks[..., ::-1], axis=-1)[..., ::-1]


def _integrate_precision(
    matches: Matches, counts: ImageCounts, recalls: Recalls | None
) -> Float[np.ndarray, "classes resamples thresholds"]:
    """Weights each hit's precision by the part of the recall axis, or of `recalls`, that it reaches first."""
    table = np.zeros((len(matches.labels), len(counts), len(matches.hit)))
    for threshold, (class_index, class_starts, recall, precision) in enumerate(_iterate_hits(matches, counts)):
        reached, total = (recall, 1) if recalls is None else (_count_reached_points(recalls, recall), len(recalls))
        widths = np.diff(reached, axis=0, prepend=0)
        widths[class_starts] = reached[class_starts]
        # The offsets keep the running maximum of one class out of the class before it.
        offsets = class_index[:, None]
        envelope = np.maximum.accumulate((precision - offsets)[::-1], axis=0)[::-1] + offsets
        table[..., threshold] = _sum_by_class(envelope * widths, class_index, len(table)) / total
    return table


def _iterate_hits(matches: Matches, counts: ImageCounts) -> Iterator[_Hits]:
    """Yields the hits of each threshold."""
    from scipy.sparse import csr_array

    by_image = np.ascontiguousarray(counts.T, np.float32)
    object_counts = (matches.objects @ by_image).clip(min=1)
    for is_hit, is_ignored in zip(matches.hit & ~matches.ignored, matches.ignored, strict=True):
        class_index, last_hits = matches.class_index[is_hit], np.full(len(matches.labels), -1)
        np.maximum.at(last_hits, class_index, np.flatnonzero(is_hit))
        is_counted = ~is_ignored & (np.arange(len(is_hit)) <= last_hits[matches.class_index])
        images, hits = matches.image[is_counted], np.flatnonzero(is_hit[is_counted])
        # A row for each hit lists the images of the detections since the last.
        intervals = csr_array(
            (np.ones(len(images), np.float32), images, np.append(0, hits + 1)), (len(hits), len(by_image))
        )
        class_starts = np.flatnonzero(np.diff(class_index, prepend=-1))
        hit_counts, detection_counts = (
            _accumulate_by_class(rows, class_index, class_starts)
            for rows in (by_image[images[hits]], intervals @ by_image)
        )
        yield _Hits(
            class_index,
            class_starts,
            hit_counts / object_counts[class_index],
            hit_counts / detection_counts.clip(min=1),
        )


def _accumulate_by_class(
    rows: Float[np.ndarray, "hits resamples"], class_index: Int[np.ndarray, "hits"], class_starts: Int[np.ndarray, "_"]
) -> Float[np.ndarray, "hits resamples"]:
    """Returns running sums that restart at each of `class_starts`. It modifies `rows`, which hold integers."""
    totals = _sum_by_class(rows, class_index, int(class_index.max(initial=0)) + 1)
    rows[class_starts[1:]] -= totals[class_index[class_starts[:-1]]]
    return rows.cumsum(0, float)


def _sum_by_class(
    rows: Float[np.ndarray, "hits resamples"], class_index: Int[np.ndarray, "hits"], class_count: int
) -> Float[np.ndarray, "classes resamples"]:
    return count_by_class_and_image(class_index, np.arange(len(rows)), (class_count, len(rows))) @ rows


def _count_reached_points(recalls: Recalls, values: Float[np.ndarray, "*shape"]) -> Int[np.ndarray, "*shape"]:
    """Returns how many of `recalls` are at most each of `values`. It is several times as fast as `searchsorted`."""
    nearest = (values * (len(recalls) - 1) + 0.5).astype(int)
    return nearest + (recalls[nearest] <= values)
