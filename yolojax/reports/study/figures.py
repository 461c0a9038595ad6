"""The report's plots, as SVG."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from yolojax.plotting import STYLE
from yolojax.reports.rendering import GREY, as_svg
from yolojax.study.analysis import tables
from yolojax.study.analysis.schemas import ArmSummary, Comparison
from yolojax.study.results import ArmResult, Study

VERDICT_COLOURS = {"better": "#1a7f37", "worse": "#cf222e", "equivalent": "#0969da"}
WIDTH = 9
STEEP_SHARE = 0.1  # Of the steps.

Curves = Sequence[Sequence[tuple[float, Any]]]
"""For each seed, its (x, y) points."""


def draw_figures(study: Study, comparison: Comparison) -> dict[str, bytes]:
    with matplotlib.rc_context(STYLE):
        figures = {"differences": _svg(_differences(comparison), comparison)}
        for number, one in enumerate(comparison["sets"] or [comparison], start=1):
            arms = [arm.select_data_set(one["data"]) for arm in study.arms] if comparison["sets"] else study.arms
            drawn = {"cost": _cost(one), "learning": _learning(arms, one), "precision": _precision(arms, one)}
            ending = f"-{number}" if comparison["sets"] else ""
            figures |= {name + ending: _svg(figure, one) for name, figure in drawn.items()}
        return figures


def _differences(comparison: Comparison) -> Figure:
    arms, sets = comparison["arms"], comparison["sets"]
    figure = Figure((WIDTH, 1.2 + len(arms) * (0.3 + 0.08 * len(sets))), layout="constrained")
    own, paired = figure.subplots(1, 2, sharey=True)
    for position, arm in enumerate(arms):
        values = [value for value in arm["values"] if value is not None]
        own.plot(values, [position] * len(values), "o", color=GREY, alpha=0.55, markersize=4)
        if not arm["difference"]:
            paired.annotate(arm["verdict"], (0, position), (5, 0), textcoords="offset points", va="center", color=GREY)
        _bar(paired, arm, position, "o", weight=2)
        for index, one in enumerate(sets):
            _bar(paired, one["arms"][position], position + 0.65 * (index + 1) / (len(sets) + 1), _marker(index), 0.8)
    for axes in (own, paired):
        axes.locator_params("x", nbins=5)  # More labels of four decimals would overlap.
    paired.axvline(0, color="black", linewidth=0.8)
    if margin := comparison["margin"]:
        paired.axvspan(-margin, margin, color=VERDICT_COLOURS["equivalent"], alpha=0.08, linewidth=0)
    if sets:
        marks = [Line2D([], [], color=GREY, marker=one, linewidth=0) for one in ["o", *map(_marker, range(len(sets)))]]
        figure.legend(marks, ["all", *(one["data"] for one in sets)], loc="outside right center", frameon=False)
    own.set_yticks(range(len(arms)), [tables.format_arm_label(arm) for arm in arms])
    own.set(
        ylim=(len(arms) - 0.35, -0.5),
        ylabel=tables.format_keys(comparison),
        xlabel=f"{comparison['metric']} of each seed",
    )
    paired.set_xlabel("difference from the baseline, with its 95% interval")
    return figure


def _bar(axes: Axes, arm: ArmSummary, height: float, marker: str, weight: float) -> None:
    if difference := arm["difference"]:
        colour = VERDICT_COLOURS.get(arm["verdict"], GREY)
        axes.plot(difference["mean"], height, marker, color=colour, markersize=2 + 2 * weight)
        if difference["low"] is not None and difference["high"] is not None:
            axes.hlines(height, difference["low"], difference["high"], color=colour, linewidth=weight)


def _marker(index: int) -> str:
    return "s^vD<>"[index % 6]


def _cost(comparison: Comparison) -> Figure:
    figure, (axes,) = _with_room_for_a_legend(comparison)
    marks, arms = [], []
    for index, arm in enumerate(comparison["arms"]):
        if (score := arm["mean"]) is not None and (latency := arm["timings"]["inference_ms"]):
            error_bars = _compute_error_bar(score, arm["low"], arm["high"]), _compute_error_bar(**latency)
            style: dict[str, Any] = {"marker": "osD^"[index // 10 % 4], "color": f"C{index % 10}", "linewidth": 0.8}
            marks.append(axes.errorbar(latency["mean"], score, *error_bars, **style))
            arms.append(arm)
    axes.set(xlabel="ms for each image, with its 95% interval", ylabel=f"{comparison['metric']}, with its 95% interval")
    axes.set_xlim(0, 1.1 * axes.get_xlim()[1])  # From zero, so that the noise of a timing looks small.
    _legend(figure, comparison, marks, arms)
    return figure


def _compute_error_bar(mean: float, low: float | None, high: float | None) -> list[list[float]] | None:
    """Returns the distances from `mean` to `low` and `high`, as matplotlib takes them."""
    return None if low is None or high is None else [[mean - low], [high - mean]]


def _learning(arms: Sequence[ArmResult], comparison: Comparison) -> Figure:
    metric, rows = comparison["metric"], [[run.directory.read_metrics() for run in arm.runs] for arm in arms]

    def curves(name: str) -> list[Curves]:
        return [[[(row["step"], row[name]) for row in run if row.get(name) is not None] for run in arm] for arm in rows]

    # Scoring a finished run on another split leaves its curve as it was.
    splits = sorted({row["split"] for arm in rows for run in arm for row in run if "split" in row})
    scored = f"{metric} on {'the folds' if comparison['folds'] else ', '.join(splits)}"
    figure = _panels(comparison, "step", {"training loss": curves("loss"), scored: curves(metric)})
    # The first steps' loss, and that of an arm that diverges, would flatten all the rest.
    sound = [run for arm, own in zip(arms, curves("loss"), strict=True) if not arm.diverged for run in own]
    later = [loss for run in sound for _, loss in run[math.ceil(STEEP_SHARE * len(run)) :]]
    if len(set(later)) > 1:
        figure.axes[0].set_ylim(min(later) - 0.05 * np.ptp(later), max(later) + 0.2 * np.ptp(later))
    return figure


def _precision(arms: Sequence[ArmResult], comparison: Comparison) -> Figure:
    def curves(name: str) -> list[Curves]:
        by_arm = [[summary["precision_curves"][name] for summary in arm.summaries] for arm in arms]
        return [[list(zip(np.linspace(0, 1, len(curve)), curve, strict=True)) for curve in arm] for arm in by_arm]

    return _panels(comparison, "recall", {f"precision at IoU 0.{n}": curves(f"AP{n}") for n in (50, 75)})


def _panels(comparison: Comparison, across: str, panels: dict[str, list[Curves]]) -> Figure:
    figure, all_axes = _with_room_for_a_legend(comparison, len(panels))
    lines = []
    for axes, (up, arms) in zip(all_axes, panels.items(), strict=True):
        lines = [_band(axes, curves, index) for index, curves in enumerate(arms)]
        axes.set(xlabel=across, ylabel=up)
    _legend(figure, comparison, lines, comparison["arms"])
    return figure


def _with_room_for_a_legend(comparison: Comparison, panels: int = 1) -> tuple[Figure, Sequence[Axes]]:
    figure = Figure((WIDTH, max(3.2, 0.6 + 0.2 * len(comparison["arms"]))), layout="constrained")
    return figure, list(figure.subplots(1, panels, squeeze=False)[0])


def _legend(figure: Figure, comparison: Comparison, marks: Sequence[Any], arms: Sequence[ArmSummary]) -> None:
    labels, title = list(map(tables.format_arm_label, arms)), tables.format_keys(comparison)
    figure.legend(marks, labels, loc="outside right center", frameon=False, title=title)


def _band(axes: Axes, curves: Curves, index: int) -> Any:
    """The mean over seeds, in a band from the lowest seed to the highest."""
    by_x = defaultdict(list)
    for x, y in (point for curve in curves for point in curve):
        by_x[x].append(y)
    xs = sorted(by_x)
    low, mean, high = ([summarise(by_x[x]) for x in xs] for summarise in (np.min, np.mean, np.max))
    colour, dashes = f"C{index % 10}", ("-", "--", ":", "-.")[index // 10 % 4]
    axes.fill_between(xs, low, high, color=colour, alpha=0.15, linewidth=0)
    return axes.plot(xs, mean, color=colour, linestyle=dashes, linewidth=1.3, marker="." if len(xs) < 12 else "")[0]


def _svg(figure: Figure, comparison: Comparison) -> bytes:
    figure.suptitle(tables.format_data_label(comparison), x=0.01, ha="left", color=GREY)
    return as_svg(figure)
