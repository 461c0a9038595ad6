"""The values that an arm is tuned with: those of a range, and extrapolated values beyond a best value at its edge."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from yolojax.config.keys import validate_setting
from yolojax.config.schema import LENGTH_KEYS
from yolojax.config.validators import is_number, parse_literal
from yolojax.data.cutting.sizing import UNIT
from yolojax.errors import InputError
from yolojax.study.experiment import Axis

MAX_STEP_FACTOR = math.sqrt(10)  # Between adjacent values of a range.
MAX_EXTENSION_FACTOR = 4
MAX_EXTENSIONS = 3

TuningScores = Sequence[tuple[Mapping[str, str], float | None]]
"""Each combination of tuned values that was tried, with its AP, or None if it failed."""


def expand_range(key: str, axis: Axis) -> Axis:
    """Returns `axis` with each LOW..HIGH replaced by valid values of `key` in that range."""
    return [value for entry in list_entries(key, axis) for value in _expand_entry(key, entry)]


def list_entries(key: str, axis: Axis) -> Sequence[Any]:
    """Returns the values and the ranges of the tuned `axis`."""
    entries = [axis] if isinstance(axis, str) and ".." in axis else axis
    if isinstance(entries, str) or not isinstance(entries, Sequence) or not entries:
        raise InputError(f"The tuned axis {key} needs a list of values or a range, not {axis!r}.")
    return entries


def parse_range(entry: Any) -> tuple[float, float] | None:
    """Returns the bounds of an `entry` of the form LOW..HIGH, or None for any other."""
    bounds = [parse_literal(bound) for bound in entry.split("..")] if isinstance(entry, str) else []
    return (min(bounds), max(bounds)) if len(bounds) == 2 and all(map(is_number, bounds)) else None


def find_best_edges(scores: TuningScores) -> Iterator[tuple[str, float, float]]:
    """Yields each numeric key whose best value in `scores` is its minimum or maximum, that value and its neighbor."""
    (best, best_score), *runners_up = sorted(scores, key=lambda trial: 1 if trial[1] is None else -trial[1])
    if best_score is None or any(score == best_score for _, score in runners_up):
        return
    for key in best:
        edge, values = parse_literal(best[key]), [parse_literal(settings[key]) for settings, _ in scores]
        if all(map(is_number, values)) and edge in (min(values), max(values)) and len(set(values)) > 1:
            yield key, edge, min(set(values) - {edge}, key=lambda value: abs(value - edge))


def extrapolate_value(key: str, edge: float, neighbor: float) -> float | None:
    """Returns the value one step beyond `edge`, away from `neighbor`, or None if it is invalid for `key`."""
    if min(edge, neighbor) <= 0:
        return round_to_valid(key, 2 * edge - neighbor)
    value = round_to_valid(key, edge * np.clip(edge / neighbor, 1 / MAX_EXTENSION_FACTOR, MAX_EXTENSION_FACTOR))
    return value if value is not None and (value - edge) * (edge - neighbor) > 0 else None


def is_extensible(key: str, value: float) -> bool:
    """Returns False if `key` is a length or a size: a larger `value` nearly always wins, at an unrequested cost."""
    return key not in LENGTH_KEYS and isinstance(validate_setting(key, value), float)


def _expand_entry(key: str, entry: Any) -> list[Any]:
    if not (bounds := parse_range(entry)):
        return [entry]
    low, high = bounds
    if low > 0:
        inner = np.geomspace(low, high, max(3, 1 + math.ceil(round(math.log(high / low, MAX_STEP_FACTOR), 6))))[1:-1]
    else:
        inner = [(low + high) / 2]
    rounded = (round_to_valid(key, value) for value in inner)
    return sorted({low, high, *(value for value in rounded if value is not None and low < value < high)})


def round_to_valid(key: str, value: float) -> float | None:
    if key in ("image_size", "auto_side"):
        return UNIT * max(1, round(value / UNIT))
    with suppress(InputError):
        if not isinstance(validate_setting(key, round(value)), float):  # The key takes integers.
            return round(value)
    with suppress(InputError):
        return validate_setting(key, float(f"{value:.2g}"))
    return None
