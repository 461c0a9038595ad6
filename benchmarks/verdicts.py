"""Simulated studies of equal arms: how often any gets a verdict, and how wide the intervals are.

python benchmarks/verdicts.py [STUDIES]. The tests run smaller numbers of the same studies.
"""

import sys
from collections.abc import Callable, Sequence
from itertools import product

import numpy as np
from scipy import stats

from yolojax.study.analysis.alpha_spending import compute_significance_levels, plan_looks
from yolojax.study.analysis.schemas import Difference
from yolojax.study.analysis.statistics import PairedDifferences, decide_verdict, estimate_difference

IMAGE_COUNT, RESAMPLE_COUNT = 60, 200
DRAW_COUNTS = np.random.default_rng(0).multinomial(IMAGE_COUNT, [1 / IMAGE_COUNT] * IMAGE_COUNT, RESAMPLE_COUNT)
RESAMPLE_WEIGHTS = DRAW_COUNTS / IMAGE_COUNT

Noise = Callable[[np.random.Generator, int, int], np.ndarray]
"""Draws each image's score, as arms × folds × seeds × images, for an arm count and a seed count."""
Design = tuple[int, Sequence[int], float | None]  # The arm count, each sweep's seed count, and `until`.


def make_normal_noise(
    seed_std: float = 0, arm_std: float = 0, run_std: float = 0, scales: dict[int, float] | None = None
) -> Noise:
    """Sums the effects of a seed, of an arm on each image and of a run on each. `scales` scales `seed_std` by arm."""

    def draw_scores(rng: np.random.Generator, arm_count: int, seed_count: int) -> np.ndarray:
        scale = np.array([(scales or {}).get(arm, 1) for arm in range(arm_count)])[:, None, None, None]
        by_image = arm_std * rng.normal(size=(arm_count, 1, 1, IMAGE_COUNT))
        by_image = by_image + run_std * rng.normal(size=(arm_count, 1, seed_count, IMAGE_COUNT))
        return seed_std * scale * rng.normal(size=(arm_count, 1, seed_count, 1)) + by_image * IMAGE_COUNT**0.5

    return draw_scores


def draw_heavy_tailed_scores(rng: np.random.Generator, arm_count: int, seed_count: int) -> np.ndarray:
    return rng.standard_t(3, size=(arm_count, 1, seed_count, 1)).repeat(IMAGE_COUNT, -1)


def make_cross_validation_noise(fold_count: int, seed_std: float, feature_count: int = 40) -> Noise:
    """Each arm fits a linear regression on the other folds, to its own features. All arms' are equally predictive."""

    def draw_scores(rng: np.random.Generator, arm_count: int, seed_count: int) -> np.ndarray:
        inputs = rng.normal(size=(arm_count, fold_count, IMAGE_COUNT, feature_count))
        targets = inputs[..., 0].sum(0) / arm_count**0.5 * 0.5 + rng.normal(size=(fold_count, IMAGE_COUNT))
        grams, moments = inputs.swapaxes(2, 3) @ inputs, inputs.swapaxes(2, 3) @ targets[..., None]
        weights = np.linalg.solve(grams.sum(1, keepdims=True) - grams, moments.sum(1, keepdims=True) - moments)
        errors = ((inputs @ weights)[..., 0] - targets) ** 2
        return seed_std * rng.normal(size=(arm_count, fold_count, seed_count, 1)) - errors[:, :, None]

    return draw_scores


NOISES = {
    "seeds": make_normal_noise(1),
    "seeds, with heavy tails": draw_heavy_tailed_scores,
    "seeds, the baseline's 3 times as much": make_normal_noise(1, scales={0: 3}),
    "seeds, the baseline's 10 times as much": make_normal_noise(1, scales={0: 10}),
    "seeds, one arm's 10 times as much": make_normal_noise(1, scales={1: 10}),
    "seeds, three arms' 5 times as much": make_normal_noise(1, scales={1: 5, 2: 5, 3: 5}),
    "mostly an arm's luck with the images": make_normal_noise(0.1, 1, 0.1),
    "each run's luck with the images": make_normal_noise(0, 0, 1),
    "all three": make_normal_noise(1, 1, 1),
}
FOLD_NOISES = {
    f"{fold_count} folds, {name}": make_cross_validation_noise(fold_count, seed_std)
    for fold_count in (2, 3, 5)
    for name, seed_std in {"data alone": 0, "data and seeds": 0.1, "mostly seeds": 1}.items()
}
DESIGNS = {
    "2 arms, 3 seeds": (2, [3], None),
    "7 × 3": (7, [3], None),
    "7 × 5": (7, [5], None),
    "4 × 10": (4, [10], None),
    "4 arms, by hand to 3, 5 and 10": (4, [3, 5, 10], None),
    "4 arms, `--until` to 12": (4, [12], 1.0),
}
SET_NOISES = [
    ((1, 1), 0),
    ((1, 3), 0),
    ((1, 1, 1, 1), 0),
    ((1, 1, 1, 5), 0),
    ((1, 1, 1, 10), 0),
    ((1, 1, 1, 1), 0.2),
    ((1, 1, 1, 1), 0.5),
]
FOLD_DESIGNS = {
    "2 arms, 1 seed": (2, [1], None),
    "2 × 2": (2, [2], None),
    "4 × 3": (4, [3], None),
    "4 arms, `--until` to 5": (4, [5], 0.01),
}


def simulate_study(scores: np.ndarray, seed_counts: Sequence[int], until: float | None = None) -> list[Difference]:
    """Returns the differences from arm 0 at every look of successive sweeps with `seed_counts` seeds."""
    by_image, fold_count = scores[1:] - scores[0], scores.shape[1]
    by_seed, resampled = by_image.mean(-1), by_image @ RESAMPLE_WEIGHTS.T
    looks, differences, undecided = [], [], range(len(by_image))
    for seed_count in seed_counts:
        looks = plan_looks(looks, seed_count, fold_count if fold_count > 1 else None, in_rounds=bool(until))
        for look in (look for look in looks if not look["taken"]):
            look["taken"], count, results = True, look["seeds"], {}
            levels = compute_significance_levels(looks, count, len(by_image))
            for arm in undecided:
                paired = PairedDifferences(by_seed[arm, :, :count], resampled[arm, :, :count], IMAGE_COUNT)
                peers = [by_seed[peer, :, :count] for peer in undecided if peer != arm]
                results[arm] = estimate_difference(paired, peers, levels, estimate_required_seeds=False)
            undecided = [arm for arm in results if not until or decide_verdict(results[arm], until) == "undecided"]
            differences += results.values()
    return differences


def count_false_verdicts(noise: Noise, design: Design, study_count: int) -> int:
    rng, (arm_count, seed_counts, until) = np.random.default_rng(0), design
    studies = (simulate_study(noise(rng, arm_count, seed_counts[-1]), seed_counts, until) for _ in range(study_count))
    return sum(any(decide_verdict(difference) != "undecided" for difference in study) for study in studies)


def compute_margin_ratio(arm_count: int, seed_count: int, study_count: int) -> float:
    """Returns the mean seed margin, as a fraction of that of paired t-tests with the Bonferroni correction."""
    rng, margin_sum, std_sum = np.random.default_rng(0), 0.0, 0.0
    for scores in (NOISES["seeds"](rng, arm_count, seed_count) for _ in range(study_count)):
        margin_sum += sum(difference["seed_margin"] for difference in simulate_study(scores, [seed_count]))
        std_sum += (scores[1:] - scores[0])[:, 0, :, 0].std(1, ddof=1).sum()
    return margin_sum / (std_sum * stats.t.ppf(1 - 0.025 / (arm_count - 1), seed_count - 1) / seed_count**0.5)


def count_set_misses(set_count: int, set_spread: float, study_count: int) -> np.ndarray:
    """Counts how often the intervals of 2 arms and 3 seeds miss the true mean of the study's sets, and of a new set.

    The true difference on a data set is normal about 0 with deviation `set_spread`, in units of each source of noise.
    """
    rng, misses = np.random.default_rng(0), np.zeros(2, int)
    levels = compute_significance_levels(plan_looks([], 3, None, in_rounds=False), 3, comparison_count=1)
    for _ in range(study_count):
        new_set_effect, *effects = set_spread * rng.normal(size=1 + set_count)
        scores = np.array([effect + np.subtract(*NOISES["all three"](rng, 2, 3)) for effect in effects])
        paired = PairedDifferences(scores.mean(-1), scores.mean(0) @ RESAMPLE_WEIGHTS.T, IMAGE_COUNT)
        difference = estimate_difference(paired, [], levels, estimate_required_seeds=False)
        misses[0] += not difference["low"] <= np.mean(effects) <= difference["high"]
        misses[1] += not difference["new_set_low"] <= new_set_effect <= difference["new_set_high"]
    return misses


def simulate_sets(
    set_stds: Sequence[float], arm_count: int, seed_count: int, study_count: int, correlation: float = 0
) -> tuple[float, float]:
    """Returns the rate of false verdicts when all noise is the seeds', with `set_stds` on the data sets.

    The second result is the mean margin, as a fraction of that from each seed's mean over the sets.
    `correlation` is between the runs of one arm and seed on different sets.
    """
    rng, false_count, margins = np.random.default_rng(0), 0, np.zeros(2)
    looks = plan_looks([], seed_count, None, in_rounds=False)
    levels = compute_significance_levels(looks, seed_count, arm_count - 1)
    for _ in range(study_count):
        shared, own = (rng.normal(size=(arm_count, count, 1, seed_count)) for count in (1, len(set_stds)))
        scores = (correlation**0.5 * shared + (1 - correlation) ** 0.5 * own) * np.reshape(set_stds, (-1, 1, 1))
        by_set, is_decided = scores[1:] - scores[0], False
        for arm in range(arm_count - 1):
            resampled = by_set[arm].mean(0)[..., None].repeat(2, -1)
            for index, by_seed in enumerate((by_set, by_set.mean(1))):
                paired, peers = PairedDifferences(by_seed[arm], resampled, IMAGE_COUNT), np.delete(by_seed, arm, 0)
                difference = estimate_difference(paired, list(peers), levels, estimate_required_seeds=False)
                margins[index] += difference["seed_margin"]
                is_decided |= index == 0 and decide_verdict(difference) != "undecided"
        false_count += is_decided
    return false_count / study_count, margins[0] / margins[1]


def print_set_table(study_count: int) -> None:
    designs = [(2, 3), (4, 3), (4, 10)]
    print("| The seeds' spread on each set | " + " | ".join(f"{arms} × {seeds}" for arms, seeds in designs) + " |")
    for set_stds, correlation in SET_NOISES:
        results = [simulate_sets(set_stds, *design, study_count, correlation) for design in designs]
        cells = " | ".join(f"{rate:.1%}, {ratio:.2f}" for rate, ratio in results)
        print(f"| {set_stds}, correlation {correlation} | {cells} |", flush=True)


def print_table(title: str, noises: dict[str, Noise], designs: dict[str, Design], study_count: int) -> None:
    print(f"| {' | '.join([title, *designs])} |\n{'|---' * (1 + len(designs))}|")
    for name, noise in noises.items():
        rates = [f"{count_false_verdicts(noise, design, study_count) / study_count:.1%}" for design in designs.values()]
        print(f"| {' | '.join([name, *rates])} |", flush=True)
    print()


def main(study_count: int) -> None:
    print_table("The noise comes from", NOISES, DESIGNS, study_count)
    print_table("Cross-validation", FOLD_NOISES, FOLD_DESIGNS, study_count)
    print_set_table(study_count)
    for set_count, spread in product((3, 4, 8), (0, 3, 10)):
        mean_rate, new_rate = count_set_misses(set_count, spread, study_count) / study_count
        print(f"{set_count} sets, spread {spread}: missed their mean in {mean_rate:.1%}, a new set in {new_rate:.1%}")
    for arm_count, seed_count in ((4, 3), (7, 3), (7, 5), (14, 5)):
        ratio = compute_margin_ratio(arm_count, seed_count, study_count)
        print(f"{arm_count} arms, {seed_count} seeds: the seeds' margin is {ratio:.3f} of the plain one")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 4000)
