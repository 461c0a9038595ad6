"""Each arm's difference from the baseline by error type, by object size and by class."""

from collections.abc import Sequence
from dataclasses import replace

from yolojax.metrics.names import ERRORS, SIZES
from yolojax.store.schemas import Summary
from yolojax.study.analysis.contrasts import ComparisonSettings
from yolojax.study.analysis.schemas import BreakdownRow, Interval
from yolojax.study.analysis.statistics import decide_verdict
from yolojax.study.results import ArmResult

MAX_EMPTY_RESAMPLE_FRACTION = 0.02  # A size that more of the resamples lack is in fewer than about four images.


def compute_breakdown(
    arms: Sequence[ArmResult], settings: ComparisonSettings, baseline: ArmResult | None
) -> list[BreakdownRow]:
    """Returns a row for each arm and category, positive if the arm is better. Each grouping has its own error rate."""
    candidates = [arm for arm in arms if arm is not baseline and arm.finished and not arm.diverged]
    if not (baseline and baseline.finished and candidates):
        return []
    summaries = [summary for arm in (baseline, *candidates) for summary in arm.summaries]
    classes = summaries[0]["metrics"]["per_class"] if len(baseline.data_sets) == 1 else ()
    settings = replace(settings, estimate_required_seeds=False, margin=None)
    groupings = {
        "error": {error_type: replace(settings, metric="errors", category=error_type) for error_type in ERRORS},
        "size": {size: replace(settings, metric=metric) for size, metric in SIZES.items()},
        "class": {name: replace(settings, metric="per_class", category=name) for name in classes},
    }
    rows, contrasts = list[BreakdownRow](), [[(arm, baseline)] for arm in candidates]
    for by, by_category in groupings.items():
        categories = [category for category in by_category if _has_resamples(by_category[category], summaries)]
        for category in categories:
            results = by_category[category].evaluate_contrasts(contrasts, len(contrasts) * len(categories))
            for arm, result in zip(candidates, results, strict=True):
                if difference := result["difference"]:
                    gain = _convert_to_gain(difference, lower_is_better=by == "error")
                    rows.append({"arm": arm.name, "by": by, "part": category, **gain, "verdict": decide_verdict(gain)})
    return rows


def _has_resamples(settings: ComparisonSettings, summaries: Sequence[Summary]) -> bool:
    by_run = (settings.read_metric(summary, "resampled") for summary in summaries)
    return all(values and values.count(None) <= MAX_EMPTY_RESAMPLE_FRACTION * len(values) for values in by_run)


def _convert_to_gain(interval: Interval, *, lower_is_better: bool) -> Interval:
    mean, low, high = interval["mean"], interval["low"], interval["high"]
    if lower_is_better:
        return Interval(mean=-mean, low=high and -high, high=low and -low)
    return Interval(mean=mean, low=low, high=high)
