"""The result of a comparison, as JSON-serializable dicts. docs/verdicts.md describes the keys."""

from typing import Any, NotRequired, TypedDict

ArmRow = dict[str, str | float | None]  # For a data frame. Its keys depend on the varied keys and the metrics.


class Interval(TypedDict):
    mean: float
    low: float | None  # None for a single seed.
    high: float | None


class Difference(Interval):
    seeds: int
    seed_margin: float | None
    data_margin: float | None  # For the choice of images. More seeds do not narrow it.
    seeds_needed: int | None  # The total seed count that would decide a difference of this size.
    needs_images: bool  # No seed count would decide it.
    tied: bool  # The whole interval rounds to zero.
    new_set_low: float | None  # The prediction interval for a data set that is not in the study.
    new_set_high: float | None


class ContrastResult(TypedDict):
    difference: Difference | None
    verdict: str  # better, worse, equivalent, undecided, diverged or baseline


class Effect(ContrastResult):
    key: str
    value: str
    against: str
    pairs: int


class BreakdownRow(Interval):
    arm: str
    by: str
    part: str
    verdict: str


class Timings(TypedDict):
    inference_ms: Interval | None
    step_ms: Interval | None
    inference_ratio: Interval | None
    alternated: bool


class ArmSummary(ContrastResult):
    name: str
    values: list[float | None]
    mean: float | None
    low: float | None
    high: float | None
    failed: list[dict[str, str | int]]
    settings: dict[str, str]
    tuned: dict[str, str]
    tuning: list[dict[str, Any]]  # These three extend fields of `ArmRecord` and `Summary`.
    metrics: dict[str, Any]
    diagnostics: dict[str, Any]
    timings: Timings


class Comparison(TypedDict):
    metric: str
    baseline: str | None
    margin: float | None
    data: str
    synthetic: bool
    split: str
    folds: int | None
    images: int
    limit_per_class: int
    seeds: list[int]
    seedless: bool
    looks: list[int]
    arms: list[ArmSummary]
    rows: list[ArmRow]
    effects: list[Effect]
    breakdown: list[BreakdownRow]
    sets: NotRequired[list[Comparison]]  # The entries of `sets` have neither of these two keys.
    warnings: NotRequired[list[str]]
