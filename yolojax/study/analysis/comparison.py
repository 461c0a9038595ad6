"""Compares the arms of a study, or runs and results files that belong to no study."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from yolojax import filesystem
from yolojax.config.loading import check_scoring_overrides
from yolojax.errors import InputError, make_unknown_name_error
from yolojax.inference import remarks
from yolojax.metrics.names import PRECISIONS
from yolojax.study.analysis import standalone_runs
from yolojax.study.analysis.breakdown import compute_breakdown
from yolojax.study.analysis.contrasts import ComparisonSettings, compare_to_baseline, find_baseline
from yolojax.study.analysis.other_splits import score_study
from yolojax.study.analysis.schemas import ArmRow, ArmSummary, Comparison, ContrastResult, Effect, Timings
from yolojax.study.analysis.statistics import compute_student_interval
from yolojax.study.analysis.timings import Latencies, compute_timings, read_latencies
from yolojax.study.experiment import format_block_label, validate_margin
from yolojax.study.results import (
    MANIFEST,
    ArmResult,
    BlockResult,
    Study,
    list_blocks,
    list_environment_warnings,
    read_study,
)

OUTDATED_SCORES_WARNING = (
    "Some runs were scored by yolojax 0.4 or earlier, which did not store how many photos hold each class. With rare"
    " classes, the intervals are then approximate. To score them anew, give `compare` the runs' directories and"
    " --split. For runs that 0.4 began, you can also delete their summary.json and run `sweep` or `train` again."
)


def compare(
    study: filesystem.PathLike | Sequence[filesystem.PathLike],
    metric: str = "AP",
    baseline: str | None = None,
    *,
    margin: float | None = None,
    data: filesystem.PathLike | None = None,
    split: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    trust_code: bool = False,
) -> Comparison:
    """Returns each arm's mean `metric` and its paired difference from `baseline`. docs/verdicts.md lists the keys.

    With `split`, the study's runs are scored on that split too, and compared on it.
    `study` may also be a list of runs and COCO results files, which are scored on `split` of `data`.
    The only key that `overrides` may then set is `data.skip_bad`.
    """
    overrides = check_scoring_overrides("compare", overrides)
    paths = [study] if isinstance(study, str | os.PathLike) else list(study)
    if len(paths) > 1:
        arms, warnings = standalone_runs.load_arms(paths, data, split, overrides, trust_code=trust_code)
        settings = ComparisonSettings(metric, validate_margin(margin), seedless=len(arms[0].seeds) == 1)
        return {**compare_arms(arms, settings, baseline), "warnings": warnings + _list_score_warnings(arms)}
    if not paths or not (filesystem.resolve_path(paths[0]) / MANIFEST).exists():
        raise InputError(f"{''.join(map(str, paths))}: is not a study. Give one, or two or more runs or results files.")
    results = score_study(read_study(paths[0]), split, data, overrides, trust_code=trust_code)
    return compare_study(results, metric, baseline, margin)


def compare_study(study: Study, metric: str, baseline: str | None, margin: float | None) -> Comparison:
    """Compares the arms of `study`, with its warnings. `margin` defaults to the study's `until`."""
    settings = ComparisonSettings(metric, validate_margin(margin) or study.manifest["until"], study.manifest["looks"])
    comparison = compare_arms(
        study.arms, settings, baseline, read_latencies(study.path, (study.original or study).arms)
    )
    return {**comparison, "warnings": _list_study_warnings(study) + _list_score_warnings(study.arms)}


def compare_arms(
    arms: Sequence[ArmResult],
    settings: ComparisonSettings,
    baseline: str | None = None,
    latencies: Latencies | None = None,
) -> Comparison:
    """Compares `arms` over all their data sets. With several data sets, `sets` has the comparison on each."""
    _check_metric(arms, settings.metric)
    baseline, data_sets = find_baseline(arms, baseline), arms[0].data_sets
    set_settings = replace(settings, table_count=len(data_sets))
    by_set = [[arm.select_data_set(name) for arm in arms] for name in data_sets] if len(data_sets) > 1 else []
    sets = [_build_comparison(set_arms, set_settings, baseline, latencies) for set_arms in by_set]
    return {**_build_comparison(arms, settings, baseline, latencies), "sets": sets}


def _build_comparison(
    arms: Sequence[ArmResult], settings: ComparisonSettings, baseline: str | None, latencies: Latencies | None
) -> Comparison:
    results, metric = compare_to_baseline(arms, settings, baseline), settings.metric
    baseline_arm = next((arm for arm in arms if arm.name == baseline), None)
    records, seeds = [block.record for block in arms[0].blocks], max((arm.seeds for arm in arms), key=len)
    splits = (record["scoring"]["data.eval_split"] for record in records if not record["fold"])
    timings = {arm.name: compute_timings(arm, baseline, latencies) for arm in arms}
    summaries = [_summarize_arm(arm, metric, timings[arm.name], results[arm.name]) for arm in arms]
    return {
        "metric": metric,
        "baseline": baseline,
        "margin": settings.margin,
        "data": ", ".join(arms[0].data_sets),
        "synthetic": any(record["synthetic"] for record in records),
        "split": ", ".join(dict.fromkeys(splits)) or "folds",
        "folds": records[-1]["fold"],
        "images": sum(record["scoring"]["images"] for record in records),
        "limit_per_class": max(record["scoring"]["limit_per_class"] for record in records),
        "seeds": seeds,
        "seedless": settings.seedless,
        "looks": [look["seeds"] for look in settings.looks if look["seeds"] < len(seeds)] + [len(seeds)],
        "arms": summaries,
        "rows": [_flatten_arm(arm, metric) for arm in summaries],
        "effects": _compute_effects(arms, settings, baseline_arm or arms[0]),
        "breakdown": compute_breakdown(arms, settings, baseline_arm),
    }


def _check_metric(arms: Sequence[ArmResult], metric: str) -> None:
    measured = [
        (arm.name, [name for name, values in summary["resampled"].items() if isinstance(values, list)])
        for arm in arms
        for summary in arm.summaries
    ]
    if metric not in (known := dict.fromkeys([*PRECISIONS, *(name for _, names in measured for name in names)])):
        error = make_unknown_name_error("metric", metric, known)
        raise InputError(f"{error} OKS needs landmarks; accuracy and IoU need one slot.")
    if arms_without_metric := [arm for arm, names in measured if metric not in names]:
        raise InputError(f"The arm {arms_without_metric[0]} has no {metric}.")
    if any(run.summary and run.summary["metrics"][metric] is None for arm in arms for run in arm.runs):
        raise InputError(f"{metric} is undefined here: the evaluation images hold no objects to measure it on.")


def _summarize_arm(arm: ArmResult, metric: str, timings: Timings, result: ContrastResult) -> ArmSummary:
    by_seed = (arm.finished.get(index, ()) for index in range(len(arm.seeds)))
    values = [_compute_mean([summary["metrics"][metric] for summary in summaries]) for summaries in by_seed]
    finished = np.array([value for value in values if value is not None])
    interval = compute_student_interval(finished) if len(finished) else None
    metrics = _compute_mean([summary["metrics"] for summary in arm.summaries]) or {}
    diagnostics = _compute_mean([summary["diagnostics"] for summary in arm.summaries]) or {}
    tuned = [block.record["tuned"] for block in arm.blocks]
    blocks = [(block, _format_label(arm, block)) for block in arm.blocks]
    return {
        "name": arm.name,
        "values": values,
        "mean": interval["mean"] if interval else None,
        "low": interval["low"] if interval else None,
        "high": interval["high"] if interval else None,
        "failed": [
            {"seed": run.seed, "status": run.status, "message": run.message, "place": label}
            for block, label in blocks
            for run in block.runs
            if not run.summary
        ],
        "settings": arm.settings,
        "tuned": {key: " / ".join(dict.fromkeys(choices[key] for choices in tuned)) for key in tuned[0]},
        "tuning": [trial | {"place": label} for block, label in blocks for trial in block.record["tuning"]],
        "metrics": metrics | ({"per_class": {}} if len(arm.data_sets) > 1 else {}),
        "diagnostics": diagnostics | {key: ms["mean"] for key in ("inference_ms", "step_ms") if (ms := timings[key])},
        "timings": timings,
        **result,
    }


def _flatten_arm(arm: ArmSummary, metric: str) -> ArmRow:
    difference, measurements = arm["difference"], arm["metrics"] | arm["diagnostics"]
    return {
        "arm": arm["name"],
        **arm["settings"],
        **arm["tuned"],
        "seeds": sum(value is not None for value in arm["values"]),
        metric: arm["mean"],
        "low": arm["low"],
        "high": arm["high"],
        "difference": difference["mean"] if difference else None,
        **{f"difference_{end}": difference[end] if difference else None for end in ("low", "high")},
        "verdict": arm["verdict"],
        **{name: value for name, value in measurements.items() if name != metric and not isinstance(value, dict)},
    }


def _format_label(arm: ArmResult, block: BlockResult) -> str:
    return format_block_label(block.record["data"] if len(arm.data_sets) > 1 else None, block.record["fold"])


def _compute_effects(arms: Sequence[ArmResult], settings: ComparisonSettings, baseline: ArmResult) -> list[Effect]:
    """If several keys vary, compares each value with that of `baseline`, averaged over the other keys' values."""
    axes = {key: list(dict.fromkeys(arm.settings[key] for arm in arms)) for key in arms[0].settings}
    if sum(len(axis) > 1 for axis in axes.values()) < 2:
        return []
    valid_arms = {tuple(arm.settings.items()): arm for arm in arms if not arm.diverged}
    comparison_count, effects = sum(len(axis) - 1 for axis in axes.values()), list[Effect]()
    for key, against in baseline.settings.items():
        contrasts = {value: [] for value in axes[key] if value != against}
        for arm in valid_arms.values():
            if (reference := valid_arms.get(tuple((arm.settings | {key: against}).items()))) and reference is not arm:
                contrasts[arm.settings[key]].append((arm, reference))
        results = settings.evaluate_contrasts(list(contrasts.values()), comparison_count)
        for (value, pairs), result in zip(contrasts.items(), results, strict=True):
            effects.append({"key": key, "value": value, "against": against, "pairs": len(pairs), **result})
    return effects


def _list_score_warnings(arms: Sequence[ArmResult]) -> list[str]:
    """Returns each warning about the scores of `arms` once, prefixed by its arms unless it applies to all."""
    arms_by_warning = defaultdict(list)
    for arm, block in list_blocks(arms):
        scoring, label = block.record["scoring"], _format_label(arm, block)
        counts = [run.summary["diagnostics"]["images_at_limit"] or 0 for run in block.runs if run.summary]
        limit_warnings = remarks.on_limit(scoring, max(counts, default=0))
        for warning in (*remarks.on_scoring(scoring), *block.record["cautions"], *limit_warnings):
            arms_by_warning[f"In {label}: {warning}" if label else warning].append(arm.name)
    is_outdated = len(arms) > 1 and any("class_terms" not in summary for arm in arms for summary in arm.summaries)
    return [
        warning if len(names) == len(arms) else f"{' and '.join(names)}: {warning}"
        for warning, names in arms_by_warning.items()
    ] + [OUTDATED_SCORES_WARNING] * is_outdated


def _list_study_warnings(study: Study) -> list[str]:
    warnings = list_environment_warnings([run.directory for _, run in study.started_runs])
    if excluded := study.manifest["left_out"]:
        listing = "; ".join(excluded[:3]) + ("; …" if len(excluded) > 3 else "")
        warnings.append(f"The last sweep leaves out {len(excluded)} earlier run(s), which are still stored: {listing}.")
    for arm in study.arms:
        failures = [trial["failure"] or {} for block in arm.blocks for trial in block.record["tuning"]]
        if crashed := sum(failure.get("status") == "crashed" for failure in failures):
            warnings.append(f"{arm.name} was tuned without {crashed} value(s) that crashed. Sweep again to retry them.")
    return warnings


def _compute_mean(values: Sequence[Any]) -> Any:
    """Returns the mean of `values`, which are numbers or nested dicts of numbers. None is ignored."""
    values = [value for value in values if value is not None]
    if values and isinstance(values[0], dict):
        return {key: _compute_mean([value.get(key) for value in values]) for key in values[0]}
    return float(np.mean(values)) if values else None
