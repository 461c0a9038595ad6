"""The plots of a run's page, as SVG. Each is narrow enough for a phone."""

from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from yolojax.diagnosis.findings import Findings
from yolojax.metrics.coco import RECALLS
from yolojax.metrics.operating import SCORES, OperatingPoint
from yolojax.plotting import STYLE
from yolojax.reports.rendering import GREY, as_svg
from yolojax.store.run_directory import MetricsRow

SIZE = 4.6, 2.9


def draw_figures(findings: Findings) -> dict[str, bytes]:
    rows, point = findings.folder.read_metrics(), findings.evaluation.scores.operating
    with matplotlib.rc_context(STYLE):
        figures = {"errors": _errors(findings), "threshold": _threshold(point), "precision": _precision(findings)}
        figures |= {"loss": _loss(rows)} if rows else {}
        figures |= {"learning": _learning(scored)} if len(scored := [row for row in rows if "AP" in row]) > 1 else {}
        return {name: as_svg(figure) for name, figure in figures.items()}


def _new() -> tuple[Figure, Axes]:
    figure = Figure(SIZE, layout="constrained")
    return figure, figure.subplots()


def _errors(findings: Findings) -> Figure:
    figure, axes = _new()
    kinds = list(findings.gains)
    axes.barh(kinds, list(findings.gains.values()), 0.6)
    axes.hlines(kinds, *np.transpose(list(map(findings.interval, kinds))), color="black", linewidth=1)
    axes.set(xlabel="AP50 gained by fixing that kind alone", xlim=(0, None))
    axes.invert_yaxis()
    return figure


def _threshold(point: OperatingPoint) -> Figure:
    figure, axes = _new()
    for name, curve in zip(("precision", "recall", "F1"), point.curves, strict=True):
        axes.plot(SCORES, curve, label=name)
    axes.axvline(point.threshold, color=GREY, linestyle=":", label=f"use {point.threshold:g}")
    highest = max(point.outcomes.score.max(initial=0), point.threshold)  # A weak detector's scores are all low.
    axes.set(xlabel="score threshold", xlim=(0, min(1, 1.2 * highest)), ylim=(0, 1.02))
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    return figure


def _precision(findings: Findings) -> Figure:
    figure, axes = _new()
    for name, curve in findings.evaluation.scores.precision_curves().items():
        axes.plot(RECALLS, np.array(curve, float), label=f"at IoU 0.{name.removeprefix('AP')}")
    axes.set(xlabel="recall", ylabel="precision, mean over the classes", xlim=(0, 1), ylim=(0, 1.02))
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure


def _loss(rows: Sequence[MetricsRow]) -> Figure:
    figure, axes = _new()
    for name in (name for name in rows[0] if name.startswith("loss") and any(row.get(name) for row in rows)):
        _curve(axes, rows, name, name.removeprefix("loss_") if name != "loss" else "total")
    axes.set(xlabel="step", ylabel="training loss", ylim=(0, None))
    figure.legend(loc="outside upper center", ncols=4, frameon=False, columnspacing=1, handlelength=1)
    return figure


def _learning(rows: Sequence[MetricsRow]) -> Figure:
    figure, axes = _new()
    for name in ("AP50", "AP"):
        _curve(axes, rows, name, name, marker="o")
    axes.set(
        xlabel="step", ylabel=f"on {rows[-1].get('split', 'the evaluation split')}", xlim=(0, None), ylim=(0, None)
    )
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure


def _curve(axes: Axes, rows: Sequence[MetricsRow], name: str, label: str, marker: str = "") -> None:
    values = np.array([row.get(name) for row in rows], float)
    axes.plot([row["step"] for row in rows], values, label=label, marker=marker, markersize=3, clip_on=False)
