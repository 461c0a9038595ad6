"""A search of the tuned keys: quasi-random samples, and successive halving (Jamieson and Talwalkar, 2016)."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from yolojax.config.keys import validate_setting
from yolojax.study.experiment import Axes
from yolojax.study.tuning import list_entries, parse_range, round_to_valid

REDUCTION_FACTOR = 3  # Each rung has a third of the previous one's trials, and three times their length.
LAST_LENGTH_DIVISOR = 2  # The winner then trains for the whole length, with every seed.
MAX_RUNG_COUNT = 3  # A still shorter schedule says little about the whole one.
MAX_DRAWS_PER_TRIAL = 20  # Rounding and short lists make some draws equal.


class Rung(NamedTuple):
    """One round of a search, in which each trial has a complete schedule of its arm's length over `length_divisor`."""

    trial_count: int
    length_divisor: int


def plan_rungs(trial_count: int) -> list[Rung]:
    counts = [trial_count]
    while len(counts) < MAX_RUNG_COUNT and counts[-1] >= (3 if len(counts) == 1 else REDUCTION_FACTOR**2):
        counts.append(max(2, counts[-1] // REDUCTION_FACTOR))
    return [Rung(count, LAST_LENGTH_DIVISOR * REDUCTION_FACTOR**power) for power, count in enumerate(counts[::-1])][
        ::-1
    ]


def sample_combinations(axes: Axes, count: int) -> list[dict[str, Any]]:
    """Returns the first `count` distinct points of a Halton sequence in `axes`, or all if there are fewer.

    The sequence is not scrambled, so that the same command gives the same points under every release of SciPy.
    """
    from scipy.stats import qmc  # Imported here, since it takes a second.

    entries = {key: list_entries(key, axis) for key, axis in axes.items()}
    combinations: dict[str, dict[str, Any]] = {}
    for point in qmc.Halton(len(axes), scramble=False).random(MAX_DRAWS_PER_TRIAL * count)[1:].tolist():
        settings = {key: _select_value(key, entries[key], quantile) for key, quantile in zip(axes, point, strict=True)}
        combinations.setdefault(repr(settings), settings)
        if len(combinations) == count:
            break
    return list(combinations.values())


def _select_value(key: str, entries: Sequence[Any], quantile: float) -> Any:
    """Each of `entries` is equally likely. A range is uniform in the logarithm, unless it includes zero."""
    fraction, index = math.modf(quantile * len(entries))
    if not (bounds := parse_range(entry := entries[int(index)])):
        return validate_setting(key, entry)
    low, high = bounds
    value = round_to_valid(key, low * (high / low) ** fraction if low > 0 else low + (high - low) * fraction)
    for bound in bounds:
        validate_setting(key, bound)
    return validate_setting(key, low if value is None else min(max(value, low), high))
