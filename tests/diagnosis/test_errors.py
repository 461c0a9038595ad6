"""Kinds of error, the best threshold and the confusion matrix."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from support.sloppy import sloppy_case
from yolojax.data.dataset import annotate
from yolojax.metrics.errors import NONE
from yolojax.metrics.names import ERRORS
from yolojax.metrics.operating import SCORES
from yolojax.metrics.scores import Scores, resample_counts
from yolojax.records import Detections
from yolojax.reports.run.matrix import confusion_matrix

TIDECV = json.loads(Path(__file__).with_name("tidecv.json").read_text())


def scores_of(case):
    truths = [annotate(boxes, labels, crowd=crowd) for (boxes, labels, crowd), _ in case]
    return Scores(truths, [Detections(*found) for _, found in case], "abcd")


@pytest.mark.parametrize("seed", range(len(TIDECV)))
def test_the_gains_are_tidecvs(seed, monkeypatch):
    assert scores_of(sloppy_case(seed)).metrics["errors"] == pytest.approx(TIDECV[seed], abs=0.005)
    # All that differs is the rounding of its 101 recalls, which is not that of pycocotools.
    monkeypatch.setattr("yolojax.metrics.errors.RECALLS", np.arange(101) / 100)
    assert scores_of(sloppy_case(seed)).metrics["errors"] == pytest.approx(TIDECV[seed], abs=1e-6)


def test_a_resample_scores_as_the_set_of_its_images():
    case = sloppy_case(1)
    summary = scores_of(case).summary([[image] for image in range(len(case))])["resampled"]
    drawn = scores_of([case[image] for image in np.repeat(range(len(case)), resample_counts(len(case))[7].astype(int))])
    for table in ("errors", "per_class"):
        assert {name: values[7] for name, values in summary[table].items()} == pytest.approx(
            drawn.metrics[table], abs=1e-6
        )


def test_each_kind_by_hand():
    objects = [[0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10], [60, 0, 70, 10]]
    guesses = {
        None: ([0, 0, 10, 10], 0),
        "duplicate": ([0, 0, 10, 9], 0),
        "localization": ([20, 0, 30, 3], 0),
        "class": ([40, 0, 50, 10], 0),
        "both": ([40, 0, 50, 3], 0),
        "background": ([0, 50, 10, 60], 1),
    }
    boxes, labels = map(np.array, zip(*guesses.values(), strict=True))
    found = Detections(boxes.astype(float), np.full(6, 0.9), labels)
    point = Scores([annotate(objects, [0, 0, 1, 1])], [found], "ab").operating
    assert [None if kind == NONE else ERRORS[kind] for kind in point.outcomes.kind] == list(guesses)
    assert point.confusions() == {(0, 0): 1, (0, NONE): 1, (1, 0): 1, (1, NONE): 1, (NONE, 0): 3, (NONE, 1): 1}
    assert point.mistakes(1) == [5 + 3]


@pytest.mark.parametrize("seed", range(3))
def test_the_curves_are_those_of_scoring_again_above_each_threshold(seed):
    case = sloppy_case(seed)
    point = scores_of(case).operating
    for position in (0, 120, point.position, 170):
        cut = [(objects, [field[found[1] > SCORES[position]] for field in found]) for objects, found in case]
        again = scores_of(cut).operating.outcomes
        precision, recall = again.hit.sum() / (~again.ignored).sum(), again.hit.sum() / again.owed.sum()
        expected = precision, recall, 2 * precision * recall / (precision + recall)
        assert [curve[position] for curve in point.curves] == pytest.approx(expected)
    assert point.curves.f1[point.position] == point.curves.f1.max()

    counts = point.confusions()
    assert sum(count for (label, _), count in counts.items() if label != NONE) == point.outcomes.owed.sum()
    assert (
        sum(count for (_, said), count in counts.items() if said != NONE)
        == (point.kept & ~point.outcomes.ignored).sum()
    )


def test_a_rare_class_is_flagged_and_gets_no_resamples():
    box = [0, 0, 10, 10]
    truths = [annotate([box] * 4 + [box] * 30 * (image == 0), [0] * 4 + [1] * 30 * (image == 0)) for image in range(5)]
    scores = Scores(
        truths, [Detections(np.float32([box]), np.ones(1), np.zeros(1, int))] * 5, ["common", "in one", "absent"]
    )
    rows = [(row["objects"], row["enough_objects"], row["precision"], row["recall"]) for row in scores.class_rows()]
    assert rows == [(20, True, 1, 0.25), (30, False, None, 0), (0, False, None, None)]
    assert list(scores.summary([[image] for image in range(5)])["resampled"]["per_class"]) == ["common"]


def test_a_matrix_of_eighty_classes_names_the_confused_ones_and_loses_no_count():
    counts = Counter({(label, label): 100 - label for label in range(80)} | {(79, 78): 3, (NONE, 50): 7, (60, NONE): 2})
    matrix = confusion_matrix(counts, [f"c{label}" for label in range(80)])
    assert len(matrix.rows) == len(matrix.columns) == 22 and matrix.columns[-4:] == [
        "c78",
        "c79",
        "60 others",
        "missed",
    ]
    assert sum(cell.objects for _, cells in matrix.rows for cell in cells) == counts.total()


def test_a_class_with_no_objects_can_still_be_the_wrong_answer():
    box = np.float32([[0, 0, 10, 10]])
    found = [Detections(box, np.ones(1), np.array([said])) for said in (0, 1)]
    errors = Scores([annotate(box, [0])] * 2, found, ["dog", "wolf"]).metrics["errors"]
    assert (errors["class"], errors["missed"]) == pytest.approx((0.5, 0), abs=0.01)


def test_the_threshold_is_never_far_under_the_scores_that_were_asked_for():
    box = np.float32([[0, 0, 10, 10]])
    found = [Detections(box, np.array([score]), np.zeros(1, int)) for score in (0.505, 0.9)]
    assert Scores([annotate(box, [0])] * 2, found, "a").operating.threshold == 0.5
