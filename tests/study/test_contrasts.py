"""Comparisons of arms whose summaries are given: the order of a pair, several data sets, and timings."""

from itertools import combinations, product

import numpy as np
import pytest
import rare_classes
import verdicts
from scipy import stats

from yolojax.study.analysis import tables
from yolojax.study.analysis.comparison import compare_arms
from yolojax.study.analysis.contrasts import ComparisonSettings
from yolojax.study.analysis.recommendation import make_recommendation
from yolojax.study.results import RunResult
from yolojax.timing import time_in_alternation


def make_summary(score, milliseconds=1.0):
    return {
        "metrics": {"AP": score, "per_class": {}},
        "resampled": {"AP": [score] * 200},
        "class_terms": {},
        "diagnostics": {"flops": 1e9, "inference_ms": milliseconds, "step_ms": milliseconds},
    }


def make_arm(name, scores_by_set, settings=None, milliseconds=1.0):
    summaries = [[make_summary(score, milliseconds) for score in scores] for scores in scores_by_set]
    arm = rare_classes.make_arm(name, *summaries, settings=settings or {"arm": name})
    for block in arm.blocks:
        block.record.update(fold=None, synthetic=False, tuned={}, tuning=[])
        block.record["scoring"].update({"data.eval_split": "val", "images": 40, "limit_per_class": 100})
    return arm


def get_difference(comparison, name):
    return next(arm["difference"] for arm in comparison["arms"] if arm["name"] == name)


def assert_mirrored(first, second):
    assert (first["low"], first["high"]) == pytest.approx((-second["high"], -second["low"]))
    assert first["seeds_needed"] == second["seeds_needed"]


@pytest.mark.parametrize("data_seed", range(5))
def test_swapping_the_baseline_mirrors_a_pairs_interval(data_seed):
    rng = np.random.default_rng(data_seed)
    seed_counts = rng.integers(3, 6, 5)
    arms = [
        make_arm(str(index), rng.normal(0.4, rng.uniform(0.002, 0.03), (1, count)))
        for index, count in enumerate(seed_counts)
    ]
    by_baseline = {arm.name: compare_arms(arms, ComparisonSettings(), arm.name) for arm in arms}
    for first, second in combinations(by_baseline, 2):
        assert_mirrored(get_difference(by_baseline[first], second), get_difference(by_baseline[second], first))


def test_swapping_the_baseline_mirrors_an_effect_when_an_arm_diverged():
    rng = np.random.default_rng(0)
    arms = [
        make_arm(f"{grid},{neck}", rng.normal(0.4, 0.01, (1, 3)), {"grid": grid, "neck": neck})
        for grid, neck in product("abcd", "xyz")
    ]
    arms[1].blocks[0].runs[0] = RunResult(0, "a,y", None, "diverged")

    def get_effect(value, baseline):
        effects = compare_arms(arms, ComparisonSettings(), baseline)["effects"]
        return next(effect["difference"] for effect in effects if effect["value"] == value)

    assert_mirrored(get_effect("b", "a,x"), get_effect("a", "b,x"))


def compare_on_sets(gains):
    """The arm `new` gains one entry of `gains` on each data set."""
    baseline = np.tile([0.400, 0.401, 0.402], (len(gains), 1))
    candidate = baseline + np.array(gains)[:, None] + [0.001, -0.001, 0]
    return compare_arms([make_arm("old", baseline), make_arm("new", candidate)], ComparisonSettings())


def test_new_set_interval_is_students_prediction_interval():
    gains = np.array([0.01, 0.05, 0.02, 0.04])
    margin = stats.t.ppf(1 - 0.85 * 0.05 / 2, 3) * gains.std(ddof=1) * np.sqrt(1 + 1 / 4)
    comparison = compare_on_sets(gains)
    difference = get_difference(comparison, "new")
    assert (difference["new_set_low"], difference["new_set_high"]) == pytest.approx((0.03 - margin, 0.03 + margin))
    assert "the mean over these 4 data sets. On a new data set like them" in make_recommendation(comparison)
    assert "between -0.039 and +0.099" in make_recommendation(comparison)
    assert tables.make_verdict_tables(comparison)[0].rows[1][-2:] == ["better", "[-0.039, +0.099]"]


def test_new_set_interval_is_no_narrower_than_that_of_the_measured_sets():
    difference = get_difference(compare_on_sets([0.03] * 3), "new")
    assert difference["new_set_low"] == difference["low"]


def test_two_sets_give_no_new_set_interval_and_the_recommendation_names_its_scope():
    comparison = compare_on_sets([0.03, 0.05])
    assert get_difference(comparison, "new")["new_set_low"] is None
    assert "the mean over these 2 data sets, and not for other data" in make_recommendation(comparison)


@pytest.mark.parametrize("set_spread", [0, 10])
def test_intervals_over_sets_have_95_percent_coverage(set_spread):
    for miss_count in verdicts.count_set_misses(3, set_spread, 1000):
        assert stats.binomtest(int(miss_count), 1000, 0.05, alternative="greater").pvalue > 0.01


def compare_timed_arms(cost_ratio):
    """The machine slows to half its speed during the measurements, and each has 5% of noise."""
    rng, loads = np.random.default_rng(0), iter(np.linspace(0.001, 0.002, 60))
    workloads = {"old": lambda: 1.0, "new": lambda: cost_ratio}
    seconds = time_in_alternation(workloads, lambda work: work() * next(loads) * rng.lognormal(0, 0.05))
    arms = [make_arm("old", [[0.400, 0.401, 0.402]], milliseconds=2.76)]
    arms.append(make_arm("new", [[0.501, 0.500, 0.502]], milliseconds=4.15))
    latencies = {"set0": {name: [1000 * time for time in times] for name, times in seconds.items()}}
    return compare_arms(arms, ComparisonSettings(), latencies=latencies), compare_arms(arms, ComparisonSettings())


def test_equal_networks_under_changing_load_are_not_shown_to_differ():
    comparison, _ = compare_timed_arms(1.0)
    assert "its time for an image was not shown to differ" in make_recommendation(comparison)
    old, new = (arm["diagnostics"]["inference_ms"] for arm in comparison["arms"])
    assert new == pytest.approx(old, rel=0.03)


def test_slower_network_under_changing_load_has_its_ratio_in_the_interval():
    comparison, _ = compare_timed_arms(1.2)
    ratio = comparison["arms"][1]["timings"]["inference_ratio"]
    assert 1.1 < ratio["low"] < 1.2 < ratio["high"] < 1.3
    assert "times as long" in make_recommendation(comparison)


def test_separately_timed_runs_give_no_inference_ratio():
    _, comparison = compare_timed_arms(1.0)
    assert comparison["arms"][1]["timings"]["inference_ratio"] is None
    assert make_recommendation(comparison).endswith("It needs 1.00 times the computation.")
