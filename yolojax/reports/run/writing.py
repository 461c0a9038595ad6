"""Writing a run's page and its lists into its folder."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from yolojax import filesystem
from yolojax.diagnosis.advice import CAUSES, main_cause, what_to_try
from yolojax.diagnosis.crops import galleries
from yolojax.diagnosis.findings import Findings, diagnose
from yolojax.errors import InputError
from yolojax.metrics.names import PRECISIONS
from yolojax.reports.rendering import render, write_files
from yolojax.reports.run import sheets
from yolojax.reports.run.figures import draw_figures
from yolojax.reports.run.matrix import confusion_matrix
from yolojax.reports.run.publishing import publish
from yolojax.reports.text import csv_text
from yolojax.store.run_directory import RunDirectory
from yolojax.study.analysis.tables import SYNTHETIC, Table, format_number
from yolojax.study.wandb_logger import Project
from yolojax.thresholds import ENOUGH_IMAGES, ENOUGH_OBJECTS

PAGE = "report.html"
LISTS = {"unlabelled": sheets.unlabelled, "missed": sheets.misses, "confusions": sheets.confusions}
MOST_PAIRS, MOST_LISTED = 10, 200  # On the page. The CSV files hold them all.


def report_run(
    run: filesystem.PathLike,
    data: filesystem.PathLike | None,
    split: str | None,
    wandb: Project | None,
    *,
    overrides: Mapping[str, Any],
    trust_code: bool,
) -> dict[str, Any]:
    """Writes the page and the CSV files of `run`, and returns their paths, its main cause of error and the advice."""
    folder = RunDirectory(run)
    if wandb and not (folder.is_complete() or folder.read_failure()):
        raise InputError(f"{run}: has not finished, and may still be sending to W&B. Leave --wandb out until it has.")
    findings = diagnose(run, data, split, overrides=overrides, trust_code=trust_code)
    crops = galleries(findings)
    advice, commands = map(list, zip(*what_to_try(findings), strict=True))
    opening = {"cause": main_cause(findings), "advice": advice, "commands": commands}
    files = {"page": (PAGE, render("run/page.html.jinja", _content(findings) | opening | {"galleries": crops}))}
    for name, sheet in ((name, of(findings)) for name, of in LISTS.items()):
        files[name] = f"{name}.csv", csv_text([sheet.header, *sheet.rows])
    places = write_files(folder.path, files)
    return opening | places | ({"wandb": publish(findings, crops, main_cause(findings), wandb)} if wandb else {})


def _content(findings: Findings) -> dict[str, Any]:
    evaluation, scores = findings.evaluation, findings.evaluation.scores
    dataset, point, curves = evaluation.dataset, scores.operating, scores.class_curves()
    data = filesystem.get_data_name(dataset.source) + (f" ({SYNTHETIC})" if dataset.synthetic else "")
    scored = f"Split {evaluation.split.name}, {len(evaluation.split.samples)} images"
    errors = [
        [kind, f"{format_number(gain)} [{format_number(low)}, {format_number(high)}]", CAUSES[kind]]
        for kind, gain, low, high in sheets.errors(findings).rows
    ]
    pairs = [row for row in sheets.confusions(findings).rows if None not in row and row[0] != row[1]]
    unlabelled, misses = sheets.unlabelled(findings), sheets.misses(findings)
    return {
        "title": f"{findings.folder.path.name} on {data}",
        "remarks": evaluation.warnings + _on_the_run(findings),
        "scores": Table(scored, list(PRECISIONS), [[format_number(scores.metrics[name]) for name in PRECISIONS]]),
        "errors": Table("", ["kind", "AP50 gained [95%]", "meaning"], errors),
        "figures": draw_figures(findings),
        "threshold": f"{point.threshold:g}",
        "has_hits": bool(point.curves.f1.max()),
        "iou": f"{evaluation.detector.config.eval.iou:g}",
        "rates": [
            format_number(None if np.isnan(one[point.position]) else one[point.position]) for one in point.curves
        ],
        "classes": [
            row
            | {key: format_number(row[key]) for key in ("AP", "AP50", "precision", "recall")}
            | {"curve": curves.get(label)}
            for label, row in enumerate(scores.class_rows())
            if row["objects"] or row["precision"] is not None
        ],
        "enough": (ENOUGH_OBJECTS, ENOUGH_IMAGES),
        "matrix": confusion_matrix(point.confusions(), dataset.classes),
        "pairs": _shown(sheets.Sheet(sheets.confusions(findings).header, pairs), MOST_PAIRS),
        "causes": _shown(sheets.causes(findings)),
        "misses": _shown(misses, MOST_LISTED),
        "unlabelled": _shown(unlabelled, MOST_LISTED),
        "counts": {
            "objects": int(point.outcomes.owed.sum()),
            "misses": len(misses.rows),
            "reachable": sum(row[misses.header.index("reachable")] for row in misses.rows),
            "assigned": sum(miss.coverage.slots > 0 for miss in findings.misses),
            "unlabelled": len(unlabelled.rows),
        },
    }


def _on_the_run(findings: Findings) -> list[str]:
    of_crops = findings.evaluation.detector.config.data.crops
    remarks = {
        "The run has not finished. This page is about its last checkpoint.": not findings.folder.is_complete(),
        "An image here is a crop, called IMAGE#N, and boxes are in its pixels.": of_crops,
    }
    return [remark for remark, applies in remarks.items() if applies]


def _shown(sheet: sheets.Sheet, most: int | None = None) -> Table:
    def text(name: str, value: Any) -> str:
        if isinstance(value, bool):
            return "yes" if value else "no"
        in_pixels = name in sheets.CORNERS or name.startswith("side")
        return f"{value:.{0 if in_pixels else 2}f}" if isinstance(value, float) else str(value)

    return Table("", sheet.header, [list(map(text, sheet.header, row, strict=True)) for row in sheet.rows[:most]])
