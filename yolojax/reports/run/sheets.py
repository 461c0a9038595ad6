"""A run's findings as rows of plain values. The page, the CSV files and W&B all show these."""

import math
import statistics
from collections import defaultdict
from typing import Any, NamedTuple

from yolojax.diagnosis.findings import Findings
from yolojax.metrics.errors import MATCHING_IOU, NONE
from yolojax.metrics.operating import SCORES

CORNERS = ["x1", "y1", "x2", "y2"]


class Sheet(NamedTuple):
    header: list[str]
    rows: list[list[Any]]


def errors(findings: Findings) -> Sheet:
    rows = [[kind, gain, *findings.interval(kind)] for kind, gain in findings.gains.items()]
    return Sheet(["kind", "AP50 gained", "low", "high"], rows)


def classes(findings: Findings) -> Sheet:
    rows = findings.evaluation.scores.class_rows()
    return Sheet(list(rows[0]), [list(row.values()) for row in rows])


def thresholds(findings: Findings) -> Sheet:
    precision, recall, f1 = (curve.tolist() for curve in findings.evaluation.scores.operating.curves)
    rows = zip(SCORES.tolist(), [None if math.isnan(one) else one for one in precision], recall, f1, strict=True)
    return Sheet(["threshold", "precision", "recall", "F1"], list(map(list, rows)))


def confusions(findings: Findings) -> Sheet:
    """An empty name stands for no label, or for no detection."""
    names = dict(enumerate(findings.evaluation.dataset.classes)) | {NONE: None}
    counts = findings.evaluation.scores.operating.confusions().most_common()
    return Sheet(
        ["label", "detected as", "count"], [[names[label], names[said], count] for (label, said), count in counts]
    )


def unlabelled(findings: Findings) -> Sheet:
    samples = findings.evaluation.split.samples
    rows = [
        [samples[one.image].name, one.found.class_name, one.found.score, *one.found.corners, one.nearest_iou]
        for one in findings.false_positives
        if one.is_unlabelled
    ]
    return Sheet(["image", "class", "score", *CORNERS, "IoU with the nearest label"], rows)


def misses(findings: Findings) -> Sheet:
    samples = findings.evaluation.split.samples
    rows = [
        [
            *(samples[image].name, label.class_name, *label.corners, coverage.side),
            *(coverage.reach >= MATCHING_IOU, coverage.reach, coverage.slots > 0, coverage.slots, cause),
        ]
        for image, label, _, cause, coverage in findings.misses
    ]
    about_slots = ["reachable", "best IoU in reach", "assigned", "slots assigned"]
    return Sheet(["image", "class", *CORNERS, "side in the input", *about_slots, "cause"], rows)


def causes(findings: Findings) -> Sheet:
    sides = defaultdict(list)
    for miss in findings.misses:
        sides[miss.cause].append(miss.coverage.side)
    rows: list[list[Any]] = [[cause, len(own), round(statistics.median(own))] for cause, own in sides.items()]
    return Sheet(["cause", "objects", "median side in the input, px"], sorted(rows, key=lambda row: -row[1]))
