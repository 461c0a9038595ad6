"""`yolojax.report`: for a study, or for one run."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from yolojax import filesystem
from yolojax.config.command_lines import format_command, format_flags, format_path_argument
from yolojax.config.loading import check_scoring_overrides
from yolojax.errors import InputError
from yolojax.reports.study.paper_table import write_paper_table
from yolojax.reports.study.writing import report_study
from yolojax.store.run_directory import RunDirectory
from yolojax.store.wandb_artifacts import is_online
from yolojax.study.analysis.other_splits import score_study
from yolojax.study.results import MANIFEST, read_study
from yolojax.study.wandb_project import Project

log = logging.getLogger(__name__)


def report(
    study: filesystem.PathLike,
    metric: str = "AP",
    baseline: str | None = None,
    wandb: Project | str | None = None,
    *,
    margin: float | None = None,
    data: filesystem.PathLike | None = None,
    split: str | None = None,
    columns: Sequence[str] = (),
    overrides: Mapping[str, Any] | None = None,
    trust_code: bool = False,
) -> dict[str, Any]:
    """Writes the report of a study or of a run into its folder, sends it to `wandb` if given, and says where it is.

    A run is scored anew, by default on its own evaluation split. `data` may also be what `make_dataset` gives.
    A study is also scored on `split`, if given. With `columns`, it gets a table of those for a paper.
    The only key that `overrides` may set is `data.skip_bad`.
    """
    overrides = check_scoring_overrides("report", overrides)
    project = Project(wandb) if isinstance(wandb, str) else wandb
    if RunDirectory(study).record_file.exists():
        if metric != "AP" or baseline or margin or columns:
            raise InputError(f"{study}: is one run. --metric, --baseline, --margin and --columns are for a study.")
        from yolojax.reports.run.writing import report_run  # Here, so that a study's report needs no JAX.

        return report_run(study, data, split, project, overrides=overrides, trust_code=trust_code)
    if not (filesystem.resolve_path(study) / MANIFEST).exists():
        raise InputError(f"{study}: is not a study or a run. It has no {MANIFEST} and no config.json.")
    if split and project:
        raise InputError("A W&B Report shows the scores that the runs logged. Give --split and --wandb separately.")
    results = score_study(read_study(study), split, data, overrides, trust_code=trust_code)
    columns = columns.split(",") if isinstance(columns, str) else columns
    paths = write_paper_table(results.original or results, columns) if columns else {}
    if project is None or is_online():
        return report_study(results, metric, baseline, margin, project) | paths

    paths = report_study(results, metric, baseline, margin, None) | paths
    flags = {"metric": metric, "baseline": baseline, "margin": margin}
    flags |= {"wandb": project.path, "wandb-models": project.models}
    log.warning(
        "The local report is written. W&B is offline, and a W&B Report needs the server. Publish it with: %s",
        f"WANDB_MODE=online {format_command('report', format_path_argument(study), *format_flags(flags))}",
    )
    return paths
