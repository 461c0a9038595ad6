"""Confidence intervals of paired differences. docs/verdicts.md gives the method and the simulations that check it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from yolojax.study.analysis.schemas import Difference, Interval

ERROR_RATE = 0.05
MAX_SEEDS = 1000
MIN_SETS_FOR_PREDICTION = 3
UNPOOLED_ALPHA_FRACTION = 0.05  # The fraction of the error rate for the interval without pooled variance.
NOISY_ARM_DOF_FACTOR = 2.2  # Chosen by simulation to hold ERROR_RATE. benchmarks/verdicts.py checks it.
SET_DOF_EXPONENT = 0.5  # Likewise. With 1, the degrees of freedom would be those of Welch and Satterthwaite.
TIE_TOLERANCE = 0.00005  # A smaller difference prints as zero.

BySeed = Float[np.ndarray, "*sets folds seeds"]  # The axis of data sets is optional.


class PairedDifferences(NamedTuple):
    """An arm's scores minus the baseline's. Without cross-validation, there is one fold."""

    by_seed: BySeed
    resampled: Float[np.ndarray, "folds seeds resamples"]  # Like `class_terms`, of the mean over the data sets.
    group_count: int  # The number of duplicate groups, which are the resampled units, in the smallest fold.
    class_terms: Float[np.ndarray, "folds seeds terms"] | None = None  # See metrics/class_terms.py.


class SignificanceLevels(NamedTuple):
    """The family-wise error rates of a table of `comparison_count` intervals."""

    comparison_count: int
    seeds: float  # For the seed margin at this look.
    next_seeds: float  # For the seed margin at a further look.
    data: float  # For the data margin. All looks use the same images, so a further look spends none of it.


def decide_verdict(interval: Interval | None, margin: float | None = None) -> str:
    """Returns the verdict on a difference with this `interval`. One that lies within ±`margin` is equivalent."""
    if not interval or (low := interval["low"]) is None or (high := interval["high"]) is None:
        return "undecided"
    if low > 0 or high < 0:
        return "better" if low > 0 else "worse"
    return "equivalent" if margin and max(-low, high) < margin else "undecided"


def compute_student_interval(values: Float[np.ndarray, "seeds"]) -> Interval:
    mean, count = float(values.mean()), len(values)
    if count < 2:
        return Interval(mean=mean, low=None, high=None)
    margin = float(_compute_t_quantile(count - 1, ERROR_RATE) * values.std(ddof=1) / np.sqrt(count))
    return Interval(mean=mean, low=mean - margin, high=mean + margin)


def estimate_difference(
    differences: PairedDifferences,
    peers: Sequence[BySeed],
    levels: SignificanceLevels,
    margin: float | None = None,
    *,
    seedless: bool = False,
    estimate_required_seeds: bool = True,
) -> Difference:
    """Returns the mean of `differences`, with an interval over both seeds and images.

    `peers` are the other arms' differences on the same seeds. A `seedless` interval is about the scored models, and
    covers only the images. `estimate_required_seeds` takes most of the time.
    """
    by_seed, *peers = (np.array(scores, ndmin=3) for scores in (differences.by_seed, *peers))
    differences, by_set = differences._replace(by_seed=by_seed), by_seed.mean((1, 2))
    (_, fold_count, seed_count), mean = by_seed.shape, float(by_seed.mean())
    data_alpha = levels.data / levels.comparison_count
    data_margin = _compute_data_margin(differences, data_alpha)
    result = Difference(
        mean=mean, low=None, high=None, seeds=seed_count, seed_margin=None, data_margin=None, seeds_needed=None,
        needs_images=data_margin is None, tied=False, new_set_low=None, new_set_high=None,
    )  # fmt: skip
    if data_margin is None or (fold_count * seed_count < 2 and not seedless):
        return result

    def compute_seed_margins(counts: Int[np.ndarray, "n"], level: float) -> Float[np.ndarray, "n"]:
        alpha = level / levels.comparison_count
        return _compute_seed_margins(by_seed, peers, counts, alpha) if seed_count > 1 else 0.0 * counts

    seed_margin = float(compute_seed_margins(np.array([seed_count]), levels.seeds)[0])
    total_margin = float(np.hypot(seed_margin, data_margin))
    result.update(low=mean - total_margin, high=mean + total_margin, seed_margin=seed_margin, data_margin=data_margin)
    result["tied"] = abs(mean) + total_margin < TIE_TOLERANCE
    if len(by_set) >= MIN_SETS_FOR_PREDICTION:
        # Student's prediction interval. Sets that agree by chance must not make it narrower than the measured interval.
        quantile = _compute_t_quantile(len(by_set) - 1, data_alpha)
        new_set_margin = max(total_margin, float(quantile * by_set.std(ddof=1) * np.sqrt(1 + 1 / len(by_set))))
        result.update(new_set_low=mean - new_set_margin, new_set_high=mean + new_set_margin)
    is_undecided = decide_verdict(result, margin) == "undecided" and not result["tied"]
    if estimate_required_seeds and is_undecided and (seed_count > 1 or seedless):
        counts, max_margin = np.arange(seed_count + 1, MAX_SEEDS + 1), max(abs(mean), (margin or 0) - abs(mean))
        sufficient = counts[np.hypot(compute_seed_margins(counts, levels.next_seeds), data_margin) < max_margin]
        result.update(seeds_needed=int(sufficient[0]) if len(sufficient) else None, needs_images=not len(sufficient))
    return result


def _compute_seed_margins(
    by_seed: BySeed, peers: Sequence[BySeed], seed_counts: Int[np.ndarray, "n"], alpha: float
) -> Float[np.ndarray, "n"]:
    """Returns the seed margin of `by_seed` for each of `seed_counts`, at the per-comparison level `alpha`.

    Pooling all variances would be wrong if only a few arms are noisy. So this assumes, for every j, that all the noise
    is in this difference and the j − 1 noisiest `peers`, pools those, and takes the widest margin that results.
    The other arms are measured against both arms of the pair, so the margin does not depend on which is the baseline.
    """
    both_orders = np.array([[by_seed, *peers], [-by_seed, *(peer - by_seed for peer in peers)]])
    variances, *peer_variances = _compute_seed_variances(both_orders).mean(0)
    fold_count, pool_sizes = by_seed.shape[1], np.arange(1, len(peers) + 2)[:, None]

    def compute_margins(variances: Float[np.ndarray, "*pools sets"], dof_factor: Any, alpha: Any) -> Any:
        dof = dof_factor * _count_effective_sets(variances) * fold_count * (seed_counts - 1)
        return _compute_t_quantile(dof, alpha) * np.sqrt(variances.sum(-1, keepdims=True))

    pooled_variances = np.cumsum([variances, *sorted(peer_variances, key=np.sum, reverse=True)], axis=0) / pool_sizes
    pooled_margins = compute_margins(pooled_variances, pool_sizes, alpha * len(pool_sizes) / pool_sizes).max(0)
    # A noisy arm of the pair is in all its differences, which are then almost, but not quite, one comparison.
    by_arm = _compute_seed_variances(both_orders.mean(1))
    noisy_arm_variances = by_arm[by_arm.sum(1).argmax()]
    noisy_arm_margins = np.maximum(
        compute_margins(noisy_arm_variances, 1, alpha * len(pool_sizes)),
        compute_margins(noisy_arm_variances, NOISY_ARM_DOF_FACTOR, alpha),
    )
    # One erratic arm must not leave all other arms undecided.
    unpooled_margins = compute_margins(variances, 1, UNPOOLED_ALPHA_FRACTION * alpha)
    return np.minimum(np.maximum(pooled_margins, noisy_arm_margins), unpooled_margins) / np.sqrt(
        fold_count * seed_counts
    )


def _compute_seed_variances(by_seed: Float[np.ndarray, "*arms sets folds seeds"]) -> Float[np.ndarray, "*arms sets"]:
    """Returns each data set's part of the variance of one seed's mean over the sets.

    A seed's runs on all sets have the same first weights. Any positive covariance between them scales all parts.
    """
    parts = by_seed.var(-1, ddof=1).mean(-1) / by_seed.shape[-3] ** 2
    covariance = by_seed.mean(-3).var(-1, ddof=1).mean(-1) - parts.sum(-1)
    return parts * (1 + covariance.clip(min=0) / parts.sum(-1).clip(min=np.finfo(float).tiny))[..., None]


def _count_effective_sets(variances: Float[np.ndarray, "*pools sets"]) -> Float[np.ndarray, "*pools 1"]:
    """Returns the factor by which the sum of `variances` has more degrees of freedom than each of them.

    With few seeds, Satterthwaite's factor is too high exactly when the noisiest set's variance is underestimated.
    """
    total, sum_of_squares = variances.sum(-1, keepdims=True), np.square(variances).sum(-1, keepdims=True)
    return np.divide(total**2, sum_of_squares, out=np.ones_like(total), where=sum_of_squares > 0) ** SET_DOF_EXPONENT


def _compute_data_margin(differences: PairedDifferences, alpha: float) -> float | None:
    (_, fold_count, seed_count), (variance, dof) = differences.by_seed.shape, _compute_image_variance(differences)
    if fold_count == 1:
        return float(_compute_t_quantile(dof, alpha) * np.sqrt(variance)) if dof else None

    # Where folds differ by more than their images and seeds explain, their training images are the cause.
    seed_variance = _compute_seed_variances(differences.by_seed).sum() / seed_count if seed_count > 1 else 0
    variance = max(variance, differences.by_seed.mean((0, 2)).var(ddof=1) - seed_variance)
    if seed_count == 1 or not dof:  # Some of the noise then shows only between the folds.
        dof = fold_count - 1
    overlap_factor = 1 / fold_count + 1 / (fold_count - 1)  # Nadeau and Bengio (2003): folds share training images.
    return float(_compute_t_quantile(dof, alpha) * np.sqrt(overlap_factor * variance))


def _compute_image_variance(differences: PairedDifferences) -> tuple[float, float]:
    """Returns the bootstrap variance of one fold's mean, and its degrees of freedom. Both are 0 for a single group."""
    resampled, group_count = differences.resampled, differences.group_count
    resampled = resampled[..., np.isfinite(resampled).all((0, 1))]  # A resample may have no object of some size.
    if min(resample_count := resampled.shape[-1], group_count) < 2:
        return 0, 0
    centered = resampled - resampled.mean(-1, keepdims=True)
    variance = _sum_squared_means(centered) / (resample_count - 1) * group_count / (group_count - 1)
    variance += 0 if differences.class_terms is None else _sum_squared_means(differences.class_terms)
    return max(0.0, variance), len(resampled) / (1 / (group_count - 1) + 1 / (resample_count - 1))


def _sum_squared_means(deviations: Float[np.ndarray, "folds seeds n"]) -> float:
    """Returns the sum of the squared means of `deviations` over seeds, averaged over folds.

    The interaction of seeds and images is already in the seed variance, so it is subtracted here.
    """
    seed_count = deviations.shape[1]
    interaction = deviations.var(1, ddof=1) / seed_count if seed_count > 1 else 0
    return float((np.square(deviations.mean(1)) - interaction).sum(-1).mean())


def _compute_t_quantile(dof: float | np.ndarray, alpha: float | np.ndarray) -> Any:
    """Returns the two-sided critical value of Student's t with `dof` degrees of freedom, at level `alpha`."""
    from scipy.special import stdtrit  # Imported here, so that `train` and `predict` start without SciPy.

    return stdtrit(dof, 1 - alpha / 2)
