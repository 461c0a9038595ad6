"""One table of a study's chosen metrics and costs, on each of its scored splits, as LaTeX with booktabs rules."""

from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from yolojax.errors import InputError, make_unknown_name_error
from yolojax.reports.latex import format_booktabs_document
from yolojax.reports.rendering import write_files
from yolojax.study.analysis import tables
from yolojax.study.analysis.other_splits import list_other_splits, list_own_splits, select_split
from yolojax.study.analysis.statistics import compute_student_interval
from yolojax.study.analysis.timings import Latencies, compute_timings, read_latencies
from yolojax.study.results import ArmResult, Study

FILE_NAME = "paper-table.tex"
COST_HEADINGS = {"parameters": "Params (M)", "flops": "GFLOPs", "latency": "Latency (ms)"}
COST_UNITS = {"parameters": 1e6, "flops": 1e9}


class Column(NamedTuple):
    split: str  # Empty for a cost.
    heading: str
    format_cell: Callable[[str, str], str]  # Takes the names of an arm and of a data set.


def write_paper_table(study: Study, names: Sequence[str]) -> dict[str, str]:
    """Writes a row for each arm on each data set. `names` are metrics and keys of `COST_HEADINGS`."""
    summaries = [summary for arm in study.arms for summary in arm.summaries]
    if not summaries:
        raise InputError(f"{study.path}: has no finished seed to put in a table.")
    metrics = [
        name for summary in summaries for name, value in summary["metrics"].items() if not isinstance(value, dict)
    ]
    names, known = [name.strip() for name in names], dict.fromkeys([*metrics, *COST_HEADINGS])
    if unknown := [name for name in names if name not in known]:
        raise make_unknown_name_error("column", unknown[0], known)

    own_split = f"{folds} folds" if (folds := study.manifest["folds"]) else ", ".join(list_own_splits(study))
    by_split = {own_split: study} | {split: select_split(study, split) for split in list_other_splits(study)}
    columns = [
        _make_metric_column(results, split, name)
        for split, results in by_split.items()
        for name in names
        if name not in COST_HEADINGS
    ]
    latencies = read_latencies(study.path, study.arms)
    columns += [_make_cost_column(study, name, latencies) for name in names if name in COST_HEADINGS]

    data_sets, keys = study.arms[0].data_sets, list(study.arms[0].settings)
    labels = ["data"] * (len(data_sets) > 1) + (keys or ["arm"])
    row_groups = [
        [
            [data] * (len(data_sets) > 1)
            + (list(arm.settings.values()) or [arm.name])
            + [column.format_cell(arm.name, data) for column in columns]
            for arm in study.arms
        ]
        for data in data_sets
    ]
    splits = [""] * len(labels) + [column.split for column in columns]
    spans = [(split, len(list(group))) for split, group in groupby(splits)]
    header = labels + [column.heading for column in columns]
    document = format_booktabs_document(_format_caption(study), spans, header, row_groups, len(labels))
    return write_files(study.path, {"paper": (FILE_NAME, document)})


def _make_metric_column(study: Study, split: str, metric: str) -> Column:
    def format_cell(arm_name: str, data: str) -> str:
        arm = _select_arm(study, arm_name, data)
        scores = [[summary["metrics"].get(metric) for summary in summaries] for summaries in arm.finished.values()]
        by_seed = [np.mean(known) for by_fold in scores if (known := [score for score in by_fold if score is not None])]
        if arm.diverged or not by_seed:  # The finished seeds of a diverged arm have survivorship bias.
            return tables.MISSING
        interval = compute_student_interval(np.array(by_seed))
        return f"{interval['mean']:.3f}" + (
            "" if interval["high"] is None else f" ± {interval['high'] - interval['mean']:.3f}"
        )

    return Column(split, metric, format_cell)


def _make_cost_column(study: Study, name: str, latencies: Latencies | None) -> Column:
    def format_cell(arm_name: str, data: str) -> str:
        arm = _select_arm(study, arm_name, data)
        if name == "latency":
            timing = compute_timings(arm, None, latencies)["inference_ms"]
            return f"{timing['mean']:.2f}" if timing else tables.MISSING
        diagnostics: list[Mapping[str, Any]] = [summary["diagnostics"] for summary in arm.summaries]
        values = [entry[name] / COST_UNITS[name] for entry in diagnostics if entry.get(name)]
        return np.format_float_positional(np.mean(values), 3, fractional=False, trim="-") if values else tables.MISSING

    return Column("", COST_HEADINGS[name], format_cell)


def _select_arm(study: Study, name: str, data: str) -> ArmResult:
    return next(arm for arm in study.arms if arm.name == name).select_data_set(data)


def _format_caption(study: Study) -> str:
    counts = sorted({len(arm.select_data_set(data).finished) for arm in study.arms for data in arm.data_sets} - {0})
    seeds = str(counts[0]) if len(counts) == 1 else f"{counts[0]} to {counts[-1]}"
    is_synthetic = {record["data"]: record["synthetic"] for record in study.manifest["arms"]}
    data = ", ".join(name + f" ({tables.SYNTHETIC})" * flag for name, flag in is_synthetic.items())
    return f"Results on {data}: " + (
        "one seed." if counts == [1] else f"mean and 95% confidence interval over {seeds} seeds."
    )
