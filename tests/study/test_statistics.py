import numpy as np
import pytest
import verdicts
from scipy import stats

from yolojax.study.analysis.alpha_spending import compute_significance_levels, plan_looks
from yolojax.study.analysis.statistics import (
    SET_DOF_EXPONENT,
    PairedDifferences,
    SignificanceLevels,
    compute_student_interval,
    decide_verdict,
    estimate_difference,
)

IMAGE_COUNT, RESAMPLE_COUNT = 60, 200
LEVELS = SignificanceLevels(comparison_count=1, seeds=0.05, next_seeds=0.05, data=0.05)
IMAGE_NOISE = np.random.default_rng(0).normal(size=RESAMPLE_COUNT)


def make_differences(by_seed, image_noise=0.0):
    by_seed = np.atleast_2d(by_seed)
    return PairedDifferences(by_seed, by_seed[..., None] + image_noise * IMAGE_NOISE, IMAGE_COUNT)


def test_student_interval_matches_scipy():
    values = np.array([0.51, 0.55, 0.52, 0.58])
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert compute_student_interval(values) == pytest.approx({"mean": 0.54, "low": expected.low, "high": expected.high})
    assert compute_student_interval(values[:1]) == {"mean": 0.51, "low": None, "high": None}


def test_difference_without_peers_or_image_noise_matches_bonferroni_paired_t_test():
    expected = stats.ttest_1samp([0.02, 0.05, 0.03], 0).confidence_interval(1 - 0.05 / 4)
    difference = estimate_difference(make_differences([0.02, 0.05, 0.03]), [], LEVELS._replace(comparison_count=4))
    assert (difference["low"], difference["high"]) == pytest.approx((expected.low, expected.high))


def test_difference_over_folds_with_one_seed_matches_nadeau_and_bengio():
    by_fold = np.array([0.02, 0.05, 0.03, 0.01, 0.04])
    margin = stats.t.ppf(0.975, 4) * np.sqrt((1 / 5 + 0.2 / 0.8) * by_fold.var(ddof=1))
    assert estimate_difference(make_differences(by_fold[:, None]), [], LEVELS)["high"] == pytest.approx(0.03 + margin)
    one_group_per_fold = make_differences(by_fold[:, None].repeat(2, 1))._replace(group_count=1)
    assert estimate_difference(one_group_per_fold, [], LEVELS)["high"] == pytest.approx(0.03 + margin)


@pytest.mark.slow
@pytest.mark.parametrize(("noise", "arm_count", "seed_counts", "until"), [
    *((noise, 7, [3], None) for noise in verdicts.NOISES),
    ("seeds", 2, [2], None),
    ("all three", 2, [3], None),
    ("seeds, the baseline's 3 times as much", 7, [5], None),
    ("seeds, the baseline's 3 times as much", 7, [10], None),
    ("seeds", 2, [3, 4, 6, 10], None),
    ("seeds", 2, [12], 1.0),
    ("seeds, the baseline's 10 times as much", 4, [8, 12], 1.0),
    ("3 folds, data alone", 2, [2], None),
    ("3 folds, mostly seeds", 2, [1], None),
])  # fmt: skip
def test_false_verdict_rate_of_equal_arms_is_at_most_5_percent(noise, arm_count, seed_counts, until):
    design = arm_count, seed_counts, until
    false_count = verdicts.count_false_verdicts((verdicts.NOISES | verdicts.FOLD_NOISES)[noise], design, 1000)
    assert stats.binomtest(false_count, 1000, 0.05, alternative="greater").pvalue > 0.01


@pytest.mark.slow
@pytest.mark.parametrize(("seeds", "max_ratio"), [(3, 0.6), (5, 0.75)])
def test_pooled_variance_narrows_the_seed_margin(seeds, max_ratio):
    assert verdicts.compute_margin_ratio(7, seeds, 1500) < max_ratio


def test_erratic_peer_does_not_leave_a_stable_arm_undecided():
    stable, erratic = (
        make_differences([0.050, 0.051, 0.049, 0.052, 0.048]),
        make_differences([0.3, -0.3, 0.1, -0.2, 0.0]),
    )
    difference = estimate_difference(stable, [erratic.by_seed], LEVELS._replace(comparison_count=2))
    assert decide_verdict(difference) == "better"


@pytest.mark.parametrize(("gain", "verdict"), [(8, "better"), (-8, "worse")])
def test_large_true_difference_gets_its_verdict_in_90_percent_of_studies(gain, verdict):
    rng, gains = np.random.default_rng(0), np.reshape([0, gain], (2, 1, 1, 1))
    differences = [verdicts.simulate_study(verdicts.NOISES["all three"](rng, 2, 5) + gains, [5])[0] for _ in range(100)]
    assert np.mean([decide_verdict(difference) == verdict for difference in differences]) > 0.9


@pytest.mark.parametrize(
    ("low", "high", "verdict"), [(-0.009, 0.009, "equivalent"), (-0.011, 0.002, "undecided"), (0.001, 0.004, "better")]
)
def test_verdict_is_equivalent_only_if_the_interval_is_within_the_margin(low, high, verdict):
    assert decide_verdict({"mean": (low + high) / 2, "low": low, "high": high}, 0.01) == verdict


def test_undecided_difference_estimates_the_required_seeds_or_images():
    # With a deviation of 0.01, the margin t × 0.01 / √n is 0.0105 for 6 seeds and 0.0092 for 7.
    assert estimate_difference(make_differences([0.0, 0.01, 0.02]), [], LEVELS)["seeds_needed"] == 7
    assert estimate_difference(make_differences([-0.01, 0.0, 0.01]), [], LEVELS, margin=0.01)["seeds_needed"] == 7
    assert estimate_difference(make_differences([0.0, 0.01, 0.02], 0.01), [], LEVELS)["needs_images"]
    assert decide_verdict(estimate_difference(make_differences([0.02]), [], LEVELS)) == "undecided"


def test_tied_difference_needs_neither_seeds_nor_images():
    for by_seed in ([0.0, 0.0, 0.0], [0.0, 1e-6, 2e-6]):
        tie = estimate_difference(make_differences(by_seed), [], LEVELS)
        assert tie["tied"]
        assert tie["seeds_needed"] is None
        assert not tie["needs_images"]
    assert not estimate_difference(make_differences([-0.01, 0.0, 0.01]), [], LEVELS)["tied"]


def test_plan_looks_keeps_taken_looks_and_spends_less_than_the_error_rate():
    rng = np.random.default_rng(0)
    for _ in range(200):
        looks = []
        for seeds in rng.integers(1, 30, 6).tolist():
            taken = [look for look in looks if look["taken"]]
            looks = plan_looks(looks, seeds, None, in_rounds=rng.random() < 0.5)
            assert [look for look in looks if look["taken"]] == taken
            assert sum(look["share"] for look in looks) < 1
            level = compute_significance_levels(looks, seeds, 1).seeds
            assert seeds == 1 or level in [look["share"] * 0.05 for look in looks]
            for look in looks[: rng.integers(len(looks) + 1)]:
                look["taken"] = True


def test_equally_noisy_data_sets_add_degrees_of_freedom():
    by_set = (
        np.array([[1, 0, -1], [0, -1, 1], [-1, 1, 0], [1, -1, 0]])[:, None] * 0.01
    )  # Each has a variance of 0.0001.
    paired = PairedDifferences(by_set, np.zeros((1, 3, RESAMPLE_COUNT)), IMAGE_COUNT)
    expected = stats.t.ppf(0.975, 2 * 4**SET_DOF_EXPONENT) * np.sqrt(0.0001 / 4 / 3)
    assert estimate_difference(paired, [], LEVELS)["seed_margin"] == pytest.approx(expected)


@pytest.mark.parametrize(("set_stds", "seed_count", "correlation", "max_ratio"), [
    ((1, 1, 1, 1), 3, 0, 0.9), ((1, 1, 1, 10), 3, 0, 1.05), ((1, 1, 1, 1), 10, 0.2, 1),
])  # fmt: skip
def test_variances_by_data_set_hold_the_error_rate_with_narrower_margins(set_stds, seed_count, correlation, max_ratio):
    false_rate, margin_ratio = verdicts.simulate_sets(set_stds, 2, seed_count, 600, correlation)
    assert false_rate <= stats.binom.ppf(0.99, 600, 0.05) / 600
    assert margin_ratio < max_ratio
