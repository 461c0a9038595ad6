"""The image variance of classes that are in few duplicate groups, with the real matching and AP."""

import numpy as np
import pytest
import rare_classes
from rare_classes import make_arm

from yolojax.data.dataset import annotate
from yolojax.diagnosis.findings import resample_gains
from yolojax.metrics.scores import Scores
from yolojax.records import Detections
from yolojax.study.analysis.contrasts import ComparisonSettings, compare_to_baseline

BOX = [10, 10, 60, 60]
LONG_TAIL = 60, 30, 2, 1, 1, 1


def score_detections(labels, is_detected, unused_class_count=0):
    """Image i holds one object of `labels[i]`, which is detected exactly if `is_detected[i]`."""
    annotations = [annotate([BOX], [label]) for label in labels]
    detections = [
        Detections(np.array([BOX], float), np.ones(1), np.array([label])).only(np.array([detected], bool))
        for label, detected in zip(labels, is_detected, strict=True)
    ]
    return Scores(annotations, detections, [f"class{label}" for label in range(max(labels) + 1 + unused_class_count)])


def summarize_detections(labels, is_detected, groups=None, unused_class_count=0):
    return score_detections(labels, is_detected, unused_class_count).summary(
        groups or [[index] for index in range(len(labels))]
    )


def compare_summaries(baseline, candidate, metric="AP"):
    arms = [make_arm("baseline", [baseline]), make_arm("candidate", [candidate])]
    return compare_to_baseline(arms, ComparisonSettings(metric, seedless=True), "baseline")["candidate"]


@pytest.fixture(scope="module")
def singleton_class_summaries():
    """Two detectors that differ only on the single objects of four classes. A sign test gives p = 1/8."""
    labels = [0] * 36 + [1, 2, 3, 4]
    return summarize_detections(labels, [True] * 36 + [False] * 4), summarize_detections(labels, [True] * 40)


@pytest.mark.parametrize("metric", ["AP", "AP50", "AP75", "APm", "VOC07", "VOC12"])
def test_four_single_objects_give_no_verdict(singleton_class_summaries, metric):
    result = compare_summaries(*singleton_class_summaries, metric)
    assert result["difference"]["mean"] == pytest.approx(4 / 5)
    assert result["verdict"] == "undecided"


def test_bootstrap_alone_gives_four_single_objects_a_verdict(singleton_class_summaries):
    assert compare_summaries(*map(rare_classes.remove_class_terms, singleton_class_summaries))["verdict"] == "better"


def test_format_4_summaries_give_four_single_objects_no_verdict(singleton_class_summaries):
    summaries = [
        {key: value for key, value in summary.items() if key != "class_terms"} for summary in singleton_class_summaries
    ]
    assert compare_summaries(*summaries)["verdict"] == "undecided"


def test_class_without_objects_does_not_change_the_interval(singleton_class_summaries):
    extended = summarize_detections([0] * 36 + [1, 2, 3, 4], [True] * 40, unused_class_count=1)
    assert compare_summaries(singleton_class_summaries[0], extended) == compare_summaries(*singleton_class_summaries)


def test_class_terms_scale_each_class_by_its_duplicate_group_count():
    # Class 0 is in 4 of 5 duplicate groups, and class 1 has two images of the fifth. Class 0's recall is 1/2.
    summary = summarize_detections([0, 0, 0, 0, 1, 1], [1, 1, 0, 0, 1, 1], groups=[[0], [1], [2], [3], [4, 5]])
    expected = [0.5 * (1 / 4 - 1 / 5) ** 0.5 / 2, (1 - 1 / 5) ** 0.5 / 2]
    assert summary["class_terms"]["VOC12"] == pytest.approx(expected, abs=1e-6)
    assert summary["class_terms"]["per_class"]["class1"] == pytest.approx([2 * expected[1]], abs=1e-5)
    assert summary["class_terms"]["errors"]["missed"] == pytest.approx([expected[0] * 50 / 50.5, 0], abs=1e-6)


def test_resampled_gain_has_the_variance_of_two_single_objects():
    labels, groups = [0, 1, 2, 3, 4, 5] * 10 + [6, 7], [[index] for index in range(62)]
    gains = resample_gains(score_detections(labels, [True] * 60 + [False] * 2), groups)["missed"]
    # Each of the two adds (1/8)² to the variance, of which clipping at 0 removes a little.
    assert gains.std() > 0.8 * np.sqrt(2) / 8


@pytest.mark.slow
def test_false_verdict_rate_on_long_tailed_classes_is_at_most_5_percent():
    rates = [rare_classes.simulate_data_set(LONG_TAIL, [(2, 1, "AP")], seed, pool_size=6)[0] for seed in range(5)]
    corrected, bootstrap_alone = np.mean(rates, axis=0)
    assert corrected <= 0.05
    assert bootstrap_alone > 0.05


@pytest.mark.slow
def test_clear_gain_on_long_tailed_classes_gets_a_verdict():
    rng, class_counts = np.random.default_rng(0), rare_classes.CLASS_COUNTS["20 classes, 60/rank"]
    annotations = rare_classes.draw_annotations(rng, class_counts)
    summaries = [rare_classes.score_arm(rng, annotations, len(class_counts), 1, gain)[0] for gain in (0, 1)]
    assert compare_summaries(*summaries)["verdict"] == "better"
