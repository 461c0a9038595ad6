"""Statistical tests of how a results file is meant: which labelled objects its detections find under each reading.

A weak detector finds some objects by chance under any reading. Another reading therefore counts only if its lead is
significant.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int

from yolojax.boxes import iou
from yolojax.data.dataset import Sample
from yolojax.data.formats.box_layouts import Boxes, BoxLayout, describe_layout_mismatch

MAX_PROBED_IMAGES, MAX_PROBED_PAIRS, MAX_PROBED_DETECTIONS_PER_IMAGE = 1000, 300_000, 30
MATCH_IOU = 0.5
LAYOUT_IOU = 0.7  # Stricter, since a large box overlaps itself in another layout.
INPUT_SIDES = (224, 256, 300, 320, 384, 416, 448, 512, 608, 640, 800, 1024, 1280)
RELATIVE_SCALES = (100, 1000)
MAX_OUTSIDE_FRACTION = 0.25
MAX_RELATIVE_SCORE_DROP = 0.75


class Evidence(IntEnum):
    NONE = 0
    SUGGESTIVE = 1
    DECISIVE = 2


def compute_evidence(rival_hits: Bool[np.ndarray, "trials"], default_hits: Bool[np.ndarray, "trials"]) -> Evidence:
    """A sign test of whether the rival reading is right in more trials than the default one."""
    wins, losses = int((rival_hits & ~default_hits).sum()), int((default_hits & ~rival_hits).sum())
    z_score, is_double = (wins - losses) / math.sqrt(max(1, wins + losses)), wins >= 2 * losses
    if z_score >= (2.4 if is_double else 5):  # At least 6 wins to none.
        return Evidence.DECISIVE
    return Evidence.SUGGESTIVE if z_score >= (1.7 if is_double else 3) else Evidence.NONE  # At least 3 to none.


@dataclass(frozen=True, eq=False)
class Probe:
    """The best detections in a bounded sample of images, each paired with every object of its image."""

    samples: Sequence[Sample]
    bboxes: Boxes  # Of all rows of the file, as written.
    image_rows: Sequence[Int[np.ndarray, "_"]]  # For each sample, the indices of its rows, best first.

    @cached_property
    def labels(self) -> Int[np.ndarray, "objects"]:
        return np.concatenate([sample.annotation.labels for sample in self.samples])

    @cached_property
    def _pairs(self) -> tuple[Int[np.ndarray, "pairs"], Int[np.ndarray, "pairs"], Boxes, Float[np.ndarray, "pairs 2"]]:
        """Each pair's row index, object index, object box and image size. An object's pairs are ordered by score."""
        object_counts = [len(sample.annotation.labels) for sample in self.samples]
        row_indices, object_indices, start = [], [], 0
        for rows, object_count in zip(self.image_rows, object_counts, strict=True):
            best_rows = rows[: min(2 * object_count, MAX_PROBED_DETECTIONS_PER_IMAGE)]
            row_indices.append(np.tile(best_rows, object_count))
            object_indices.append(np.arange(start, start + object_count).repeat(len(best_rows)))
            start += object_count
        objects = np.concatenate(object_indices)
        boxes = np.concatenate([sample.annotation.boxes for sample in self.samples]).astype(float)
        image_sizes = np.repeat([sample.size for sample in self.samples], object_counts, axis=0).astype(float)
        return np.concatenate(row_indices), objects, boxes[objects], image_sizes[objects]

    def match_rows(self) -> Int[np.ndarray, "objects"]:
        """For each object, the index of the best-scoring row that overlaps it, whatever its class, or -1."""
        rows, objects, boxes, _ = self._pairs
        overlaps = iou(BoxLayout.XYWH.convert_to_corners(self.bboxes[rows]), boxes) > MATCH_IOU
        matched_objects, first_pairs = np.unique(objects[overlaps], return_index=True)
        matched_rows = np.full(len(self.labels), -1)
        matched_rows[matched_objects] = rows[overlaps][first_pairs]
        return matched_rows

    def match_confident_rows(self, scores: Float[np.ndarray, "rows"]) -> Int[np.ndarray, "objects"]:
        """As `match_rows`, without the low `scores` at which detectors list every class on an object."""
        rows = self.match_rows()
        if (rows < 0).all():
            return rows
        high_score = np.quantile(scores[rows[rows >= 0]], 0.9)
        return np.where(scores[rows] >= high_score - MAX_RELATIVE_SCORE_DROP * abs(high_score), rows, -1)

    def describe_box_mismatch(self, default: Probe) -> str | None:
        """Names a reading of `bbox` that finds far more objects than COCO's does in the `default` probe."""
        _, default_hits = next(default._find_objects_by_reading())
        paired_count = len(np.unique(self._pairs[1]))
        if not paired_count or default_hits.sum() >= paired_count / 2:
            return None
        readings = list(self._find_objects_by_reading())[1:]
        index = int(np.argmax([hits.sum() for _, hits in readings]))
        description, hits = readings[index]
        wins, losses = (hits & ~default_hits).sum(), (default_hits & ~hits).sum()
        # Detections that ignore their image also find objects in other images.
        shift = (len(self.samples) + 1) // 2
        control = Probe(self.samples, self.bboxes, [*self.image_rows[shift:], *self.image_rows[:shift]])
        is_common = wins >= max(3, paired_count / 4) or wins == paired_count > 1
        if wins < 4 * losses or not (is_common or (wins >= 10 and hits.sum() >= 3 * control._count_hits(index + 1))):
            return None
        return (
            f"its detections match {default_hits.sum()} of {paired_count} sampled objects as they are, but {hits.sum()}"
            f" if {description}"
        )

    def describe_overflow(self) -> str | None:
        """For detections that find few objects under any reading, says why they cannot be boxes in these images."""
        rows, objects, _, image_sizes = self._pairs
        if (self.match_rows() >= 0).sum() >= len(np.unique(objects)) / 4:
            return None
        rows, first_pairs = np.unique(rows, return_index=True)
        values, image_sizes = self.bboxes[rows], image_sizes[first_pairs]
        if (outside_fraction := (values[:, :2] >= image_sizes).any(1).mean()) > MAX_OUTSIDE_FRACTION:
            return f"{outside_fraction:.0%} of its best detections lie entirely outside their images"
        return describe_layout_mismatch(values, image_sizes, BoxLayout.XYWH, rivals=[BoxLayout.CORNERS])

    def _count_hits(self, reading_index: int) -> int:
        return int(list(self._find_objects_by_reading())[reading_index][1].sum())

    def _find_objects_by_reading(self) -> Iterator[tuple[str, Bool[np.ndarray, "objects"]]]:
        rows, objects, boxes, image_sizes = self._pairs
        for description, corners in _generate_box_readings(self.bboxes[rows], image_sizes):
            yield description, np.bincount(objects[iou(corners, boxes) > LAYOUT_IOU], minlength=len(self.labels)) > 0


def choose_probed_images(samples: Sequence[Sample], candidate_indices: Sequence[int]) -> Sequence[int]:
    """An evenly spaced subset of `candidate_indices` that bounds the size of a `Probe`."""
    object_counts = np.array([len(samples[index].annotation.labels) for index in candidate_indices])
    pair_count = (object_counts * np.minimum(2 * object_counts, MAX_PROBED_DETECTIONS_PER_IMAGE)).sum()
    return candidate_indices[
        :: 1 + int(max(len(candidate_indices) // MAX_PROBED_IMAGES, pair_count // MAX_PROBED_PAIRS))
    ]


def _generate_box_readings(values: Boxes, image_sizes: Float[np.ndarray, "boxes 2"]) -> Iterator[tuple[str, Boxes]]:
    """Each reading of `values`, with the corners that it gives in the images' pixels. COCO's own is first."""
    for layout in BoxLayout:
        yield f"`bbox` is {layout}", layout.convert_to_corners(values)
    corners, extents = BoxLayout.XYWH.convert_to_corners(values), np.tile(image_sizes, 2)
    yield f"the data's labels are {BoxLayout.CENTRE}", corners + np.tile(values[:, 2:] / 2, 2)
    for scale in RELATIVE_SCALES:
        yield f"`bbox` is in 1/{scale} of the image's sides", corners * extents / scale
    longer_sides = image_sizes.max(1, keepdims=True)
    for side in INPUT_SIDES:
        yield f"`bbox` is in the pixels of a stretched {side}×{side} input", corners * extents / side
        resized = corners * longer_sides / side
        yield f"`bbox` is in the pixels of the image resized to {side} px", resized
        yield f"`bbox` is in the pixels of a letterboxed {side}×{side} input", resized - (longer_sides - extents) / 2
