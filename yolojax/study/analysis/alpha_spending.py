"""Alpha spending: divides a study's error rate among its interim analyses (looks), so more seeds do not raise it."""

import math
from collections.abc import Sequence
from itertools import pairwise

from yolojax.store.schemas import InterimAnalysis
from yolojax.study.analysis.schemas import Difference
from yolojax.study.analysis.statistics import ERROR_RATE, SignificanceLevels

SPENDING_FRACTION = 0.85  # Each sweep that adds seeds spends this fraction of the remaining error rate.
SEED_GROWTH_FACTOR = 1.5  # From one look to the next.


def plan_looks(
    previous: Sequence[InterimAnalysis], seed_count: int, folds: int | None, *, in_rounds: bool
) -> list[InterimAnalysis]:
    """Keeps the taken looks of `previous`, and adds looks up to `seed_count` that spend by the seeds each adds."""
    taken = [look.copy() for look in previous if look["taken"]]
    if taken and seed_count <= (previous if in_rounds else taken)[-1]["seeds"]:
        return [look.copy() for look in previous]
    if seed_count == 1 and not folds:  # One run for each arm gives no verdict.
        return []
    counts = [taken[-1]["seeds"] if taken else 0]
    while counts[-1] < seed_count:
        next_count = max(2 if folds else 3, math.ceil(SEED_GROWTH_FACTOR * counts[-1]))
        counts.append(min(next_count, seed_count) if in_rounds else seed_count)
    per_seed = _compute_next_fraction(taken) / (seed_count - counts[0])
    return taken + [
        InterimAnalysis(seeds=end, share=per_seed * (end - start), for_all=not (in_rounds and start), taken=False)
        for start, end in pairwise(counts)
    ]


def find_look(looks: Sequence[InterimAnalysis], seed_count: int) -> InterimAnalysis | None:
    """Returns the first of `looks` that covers `seed_count` seeds."""
    return next((look for look in looks if look["seeds"] >= seed_count), None)


def compute_significance_levels(
    looks: Sequence[InterimAnalysis], seed_count: int, comparison_count: int, table_count: int = 1
) -> SignificanceLevels:
    """Returns the levels at `seed_count` seeds. `table_count` tables of `comparison_count` share one error rate."""
    fraction = look["share"] if (look := find_look(looks, seed_count)) else SPENDING_FRACTION
    alpha, next_fraction = ERROR_RATE / table_count, _compute_next_fraction(looks)
    return SignificanceLevels(comparison_count, fraction * alpha, next_fraction * alpha, SPENDING_FRACTION * alpha)


def is_worth_more_seeds(difference: Difference) -> bool:
    """Returns whether seeds may decide `difference`. While their margin is the larger, its mean may still move."""
    return not difference["needs_images"] or (difference["seed_margin"] or 0) > (difference["data_margin"] or 0)


def _compute_next_fraction(looks: Sequence[InterimAnalysis]) -> float:
    return SPENDING_FRACTION * (1 - sum(look["share"] for look in looks))
