"""A study as a W&B Report."""

import copy
import json
import logging
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from yolojax import filesystem
from yolojax.config.keys import KEYS
from yolojax.metrics.names import ERRORS
from yolojax.reports.study.strips import open_picture
from yolojax.reports.text import markdown_table
from yolojax.store.run_directory import RunDirectory
from yolojax.store.schemas import ExampleImage
from yolojax.store.wandb_artifacts import import_wandb
from yolojax.study import wandb_logger
from yolojax.study.analysis import tables
from yolojax.study.analysis.recommendation import explain_verdicts, make_recommendation, summarize_verdicts
from yolojax.study.analysis.schemas import Comparison
from yolojax.study.results import RunResult, Study, list_blocks
from yolojax.study.wandb_logger import StudyMetadata, WandbLogger, compute_digest, get_wandb_run_id
from yolojax.study.wandb_project import Project, wrap_publishing_errors

log = logging.getLogger(__name__)

PUBLISHED = "wandb.json"  # By project: the Report's id, and digests of what was published and what the server stored.


def publish(study: Study, comparison: Comparison, pictures: Sequence[ExampleImage], project: Project) -> str:
    """Uploads the runs that `project` lacks, saves the study's Report, and returns its URL.

    Saving replaces all of a Report. One that was edited in W&B is therefore kept, and new results go into a new one.
    """
    path = study.path / PUBLISHED
    publications = filesystem.read_json(path) if path.exists() else {}
    previous = publications.get(project.path)
    if not isinstance(previous, dict):  # Up to format 4 only the id was stored, so edits cannot be ruled out.
        previous = {"id": previous, "content_digest": None, "view_digest": None}
    with wrap_publishing_errors(project, study.path):
        _upload_missing(study, pictures, project)
        report = _build_report(study, comparison, project)
        content_digest = compute_digest(repr(report))
        view_digest = previous["id"] and _fetch_view_digest(previous["id"])
        if view_digest and content_digest == previous["content_digest"]:
            return _format_url(report, previous["id"])
        if view_digest and view_digest == previous["view_digest"]:
            report.id = previous["id"]
        elif view_digest:
            log.warning(
                "The new results go into a new W&B Report, so that any edits to the last one are kept: %s",
                _format_url(report, previous["id"]),
            )
        report.save()
        saved = {"id": report.id, "content_digest": content_digest, "view_digest": _fetch_view_digest(report.id)}
        filesystem.write_json(path, publications | {project.path: saved})
        return _format_url(report, report.id)


def _fetch_view_digest(report_id: str) -> str | None:
    """Returns a digest of all that saving would replace in the Report `report_id`, or None if it was deleted."""
    # `Report.from_url` drops the fields that it has no model for, and so would miss edits to them.
    from wandb_workspaces.reports.v2 import gql, interface

    view = interface.execute_graphql(import_wandb().Api(), gql.view_report, {"reportId": report_id})["view"]
    return view and compute_digest([view["displayName"], view["description"], json.loads(view["spec"])])


def _format_url(report: Any, report_id: str) -> str:
    """Returns the URL of `report` under `report_id`. `Report.url` escapes only the spaces of the title."""
    linked_report = copy.copy(report)
    linked_report.id, linked_report.title = report_id, re.sub(r"[^0-9A-Za-z]+", "-", report.title).strip("-")
    return quote(linked_report.url, safe=":/=")


def _upload_missing(study: Study, pictures: Sequence[ExampleImage], project: Project) -> None:
    """An arm's first run on a data set also gets the study's pictures, with that arm's boxes."""
    api, (entity, name) = import_wandb().Api(), project.address.values()
    exists = any(known.name == name for known in api.projects(entity))
    there = api.runs(project.path, filters={"config.study": study.manifest["id"]}, lazy=False) if exists else []
    server_summaries = {run.id: run.summary_metrics for run in there}
    firsts: dict[tuple[str, str], RunResult] = {}
    for place, run in _placed_runs(study) + _list_tuning_runs(study):
        is_first = run.summary and firsts.setdefault((place.arm, place.data), run) is run
        own = [one for one in pictures if is_first and one["data"] == place.data and place.arm in one["found"]]
        server_summary = server_summaries.get(get_wandb_run_id(run.directory, project), {})
        pictures_digest = compute_digest(own) if own else None
        has_pictures = server_summary.get("pictures_stamp") == pictures_digest
        if not (has_pictures and wandb_logger.is_up_to_date(run.directory, project, server_summary)):
            log.info("Uploading %s", run.name)
            logger = WandbLogger(project, run.name, place)
            opened = logger.open(run.directory, run.directory.read_metrics())
            if shown := [(open_picture(study, one), {**one, "found": one["found"][place.arm]}) for one in own]:
                opened.log({"differences": wandb_logger.make_wandb_images(shown, run.directory)})
            opened.summary.update({"pictures_stamp": pictures_digest})
            logger.close(opened, run.directory)


def _placed_runs(study: Study) -> list[tuple[StudyMetadata, RunResult]]:
    """Those that have begun."""
    return [
        (StudyMetadata(study.path.name, study.manifest["id"], arm.name, part.record["data"], part.record["fold"]), run)
        for arm, part in list_blocks(study.arms)
        for run in part.runs
        if run.directory.record_file.exists()
    ]


def _list_tuning_runs(study: Study) -> list[tuple[StudyMetadata, RunResult]]:
    """Returns the finished tuning trials. Their `summary` is None, since it is not among the study's results."""
    return [
        (
            StudyMetadata(study.path.name, study.manifest["id"], arm.name, block.record["data"], block.record["fold"]),
            RunResult(entry["seed"], entry["name"], directory, "finished"),
        )
        for arm, block in list_blocks(study.arms)
        for trial in block.record["tuning"]
        if (entry := trial.get("run"))
        and (directory := RunDirectory(study.path / entry["folder"])).summary_file.exists()
    ]


def _build_report(study: Study, comparison: Comparison, project: Project) -> Any:
    import wandb_workspaces.reports.v2 as wr

    recommendation, conclusion = make_recommendation(comparison), summarize_verdicts(comparison)
    sentences = recommendation, conclusion, *explain_verdicts(comparison), *tables.list_warnings(comparison)
    blocks: list[Any] = [wr.P(sentence) for sentence in sentences if sentence]
    for table in tables.make_summary_tables(comparison) + tables.make_breakdown_tables(comparison):
        blocks += [wr.H2(table.title), wr.MarkdownBlock(markdown_table(table)), wr.P(table.note)]
    for data in study.arms[0].data_sets:
        arms = [arm.select_data_set(data) for arm in study.arms]
        # The seeds that the tables average. W&B's summary of any other run holds a value from before its end.
        scored_runs = [part.runs[index] for arm, part in list_blocks(arms) for index in arm.finished]
        scored_ids = [get_wandb_run_id(run.directory, project) for run in scored_runs]
        started_runs = [run for metadata, run in _placed_runs(study) if metadata.data == data]
        started_ids = [get_wandb_run_id(run.directory, project) for run in started_runs]
        if scored_ids:
            panels = _build_curves(comparison["metric"], len(scored_ids))
            panels += _build_final_panels(comparison["metric"], len(scored_ids))
            panels += [_build_parallel_coordinates(study, comparison["metric"])]
            blocks += [wr.H2(f"Runs on {data}"), _build_grid(study, scored_ids, panels, project)]
        if other_ids := [run_id for run_id in started_ids if run_id not in scored_ids]:
            grid = _build_grid(study, other_ids, _build_curves(comparison["metric"], len(other_ids)), project)
            blocks += [wr.H2(f"Diverged and incomplete seeds on {data}"), grid]
        tuning_runs = [run for metadata, run in _list_tuning_runs(study) if metadata.data == data]
        if tuning_ids := [get_wandb_run_id(run.directory, project) for run in tuning_runs]:
            panel = _build_parallel_coordinates(study, "AP", with_steps=bool(study.manifest.get("trials")))
            blocks += [wr.H2(f"Tuning on {data}"), _build_grid(study, tuning_ids, [panel], project, is_grouped=False)]
    title = wandb_logger.shorten_name(tables.format_title(comparison))
    return wr.Report(**project.address, title=title, description=conclusion or recommendation, blocks=blocks)


def _build_grid(
    study: Study, run_ids: list[str], panels: list[Any], project: Project, *, is_grouped: bool = True
) -> Any:
    """Returns a grid of `panels` over the runs with `run_ids`, by default grouped by arm."""
    import wandb_workspaces.reports.v2 as wr
    from wandb_workspaces import expr

    filters = [expr.Config("study") == study.manifest["id"], expr.Metric("ID").isin(run_ids)]
    runs = wr.Runset(**project.address, name=study.path.name, filters=filters, groupby=["config.arm"] * is_grouped)
    return wr.PanelGrid(runsets=[runs], panels=panels)


def _build_parallel_coordinates(study: Study, metric: str, *, with_steps: bool = False) -> Any:
    """Returns a plot with an axis for each varied and tuned key. An axis of named groups shows the arm's name."""
    import wandb_workspaces.reports.v2 as wr

    arm = study.arms[0]
    keys = dict.fromkeys(key if key in KEYS else "arm" for key in (*arm.settings, *arm.blocks[0].record["tuned"]))
    axes = {key: wr.Config(key) for key in keys} | {
        name: wr.SummaryMetric(name) for name in ["step"] * with_steps + [metric]
    }
    columns = [wr.ParallelCoordinatesPlotColumn(metric=axis, display_name=name) for name, axis in axes.items()]
    return wr.ParallelCoordinatesPlot(title=f"{metric} by setting", columns=columns)


def _build_curves(metric: str, run_count: int) -> list[Any]:
    """Returns the line plots of `metric` and the loss. Without `max_runs_to_show`, W&B draws only ten groups."""
    import wandb_workspaces.reports.v2 as wr

    options: dict[str, Any] = {"x": "step", "groupby_aggfunc": "mean", "groupby_rangefunc": "minmax"}
    return [
        wr.LinePlot(title=metric, y=[metric], max_runs_to_show=run_count, **options),
        wr.LinePlot(title="Loss", y=["loss"], log_y=True, max_runs_to_show=run_count, **options),
    ]


def _build_final_panels(metric: str, run_count: int) -> list[Any]:
    """Returns the panels of final values, with limits that admit `run_count` runs."""
    import wandb_workspaces.reports.v2 as wr

    def build_bar_plot(title: str, metrics: list[Any]) -> Any:
        bar_count = run_count * len(metrics)
        return wr.BarPlot(title=title, metrics=metrics, max_runs_to_show=run_count, max_bars_to_show=bar_count)

    return [
        build_bar_plot(f"Final {metric}", [metric]),
        wr.ScatterPlot(title=f"{metric} against inference time", x="inference_ms", y=metric),
        build_bar_plot("Unreachable positives, and objects with no slot", ["unreachable_share", "unassigned_share"]),
        build_bar_plot("AP50 lost to each kind of error", [f"errors.{error_type}" for error_type in ERRORS]),
        wr.MediaBrowser(media_keys=["differences"]),
    ]
