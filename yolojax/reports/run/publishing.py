"""A run's findings in its W&B run, as tables and panels."""

import io
import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any

import PIL.Image

from yolojax.config.command_lines import format_command
from yolojax.diagnosis.crops import SIDE, Crop
from yolojax.diagnosis.findings import Findings
from yolojax.metrics.coco import RECALLS
from yolojax.reports.run import sheets
from yolojax.study.results import TRIAL_NAME_PATTERN
from yolojax.study.wandb_logger import WandbLogger
from yolojax.study.wandb_project import Project, import_wandb, wrap_publishing_errors

log = logging.getLogger(__name__)


def publish(findings: Findings, galleries: Mapping[str, Sequence[Crop]], opening: str, project: Project) -> str:
    """Returns the W&B run's URL, or offline the directory to sync."""
    folder = findings.folder
    mirror = WandbLogger(project, None if re.fullmatch(TRIAL_NAME_PATTERN, folder.path.name) else folder.path.name)
    with wrap_publishing_errors(project, folder.path):
        run = mirror.open(folder, folder.read_metrics())
        try:
            run.log({f"diagnosis/{name}": one for name, one in (_panels(findings) | _pictures(galleries)).items()})
            run.summary.update({"diagnosis/answer": opening, "diagnosis/split": findings.evaluation.split.name})
            if not run.offline:
                return run.url
            sync_directory = run.settings.wandb_dir.rstrip("/")  # Earlier offline logs hold the rows.
        finally:
            mirror.close(run, folder)
    sync_command = format_command("sync", sync_directory, program="wandb")
    log.info("W&B is offline. Upload the run with: WANDB_MODE=online %s", sync_command)
    return sync_directory


def _panels(findings: Findings) -> dict[str, Any]:
    wandb, classes = import_wandb(), findings.evaluation.dataset.classes

    def table(sheet: sheets.Sheet) -> Any:
        return wandb.Table(columns=sheet.header, data=sheet.rows)

    by_threshold, curves = sheets.thresholds(findings), findings.evaluation.scores.class_curves()
    thresholds, *rates = map(list, zip(*by_threshold.rows, strict=True))
    listed = sheets.classes, sheets.confusions, sheets.causes, sheets.misses, sheets.unlabelled
    return {one.__name__: table(one(findings)) for one in listed} | {
        "errors": wandb.plot.bar(table(sheets.errors(findings)), "kind", "AP50 gained", "Kinds of error"),
        "threshold": wandb.plot.line_series(thresholds, rates, by_threshold.header[1:], "By threshold", "threshold"),
        "precision": wandb.plot.line_series(
            RECALLS.tolist(),
            [curve.tolist() for curve in curves.values()],
            [classes[label] for label in curves],
            "Precision at IoU 0.5",
            "recall",
        ),
    }


def _pictures(galleries: Mapping[str, Sequence[Crop]]) -> dict[str, Any]:
    def picture(crop: Crop) -> Any:
        square = PIL.Image.open(io.BytesIO(crop.jpeg)).crop((0, 0, SIDE, SIDE))  # W&B wants one size for all.
        return import_wandb().Image(square, caption=f"{crop.caption}, in {crop.image_name}", file_type="jpg")

    return {f"worst_{name.replace(' ', '_')}": list(map(picture, own)) for name, own in galleries.items() if own}
