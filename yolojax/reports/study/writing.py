"""Writing a study's report into its folder."""

import json

from yolojax import filesystem
from yolojax.reports import text
from yolojax.reports.latex import latex_document
from yolojax.reports.rendering import render, write_files
from yolojax.reports.study.figures import draw_figures
from yolojax.reports.study.publishing import publish
from yolojax.reports.study.strips import draw_strips, read_pictures
from yolojax.study.analysis import tables
from yolojax.study.analysis.comparison import compare_study
from yolojax.study.analysis.recommendation import explain_verdicts, make_recommendation, summarize_verdicts
from yolojax.study.analysis.tables import Table
from yolojax.study.experiment import format_directory_name
from yolojax.study.results import Study, list_blocks
from yolojax.study.wandb_logger import Project


def report_study(
    results: Study, metric: str, baseline: str | None, margin: float | None, wandb: Project | None
) -> dict[str, str]:
    """Writes the page, the Markdown, the CSV and the LaTeX table. Those of another split get their own directory."""
    comparison, (pictures, about_pictures) = compare_study(results, metric, baseline, margin), read_pictures(results)
    directory = results.path
    if results.original:  # The stored images are of the sweep's split.
        directory, pictures = results.path / f"report-{format_directory_name({'split': comparison['split']})}", []
    strips, panels = draw_strips(results, pictures)
    figures = {f"figures/{name}.svg": svg for name, svg in draw_figures(results, comparison).items()} | panels
    for name, figure in figures.items():
        filesystem.write_bytes(directory / name, figure)

    content = {
        "title": tables.format_title(comparison),
        "answer": make_recommendation(comparison),
        "conclusion": summarize_verdicts(comparison),
        "figures": figures,
        "reasons": explain_verdicts(comparison),
        "breakdown": tables.make_breakdown_tables(comparison),
        "verdicts": (verdicts := tables.make_verdict_tables(comparison)),
        "remarks": tables.list_warnings(comparison),
        "tables": tables.make_summary_tables(comparison)[len(verdicts) :],
        "details": tables.make_detail_tables(comparison),
        "strips": strips,
        "about_pictures": about_pictures,
        "command": results.manifest["command"],
        "provenance": _provenance(results),
        "files": results.manifest["files"],
        "configs": _configs(results),
    }
    files = {
        "page": ("report.html", render("study/page.html.jinja", content)),
        "markdown": ("report.md", render("study/page.md.jinja", content)),
        "csv": ("results.csv", text.results_csv(results)),
        "latex": ("table.tex", latex_document(verdicts)),
    }
    places = write_files(directory, files)
    return places | ({"wandb": publish(results, comparison, pictures, wandb)} if wandb else {})


def _provenance(study: Study) -> Table:
    records = [run.directory.read_record() for _, run in study.started_runs]
    environments = [one for record in records for one in record["environments"]]
    facts = {
        "commit": [one["commit"] or "unknown" for one in environments],
        "versions": [", ".join(map(" ".join, one["versions"].items())) for one in environments],
        "device": [one["device"] for one in environments],
        "training data's fingerprint": [record["fingerprint"] for record in records],
        "evaluation data's fingerprint": [
            block.record["scoring"]["fingerprint"] for _, block in list_blocks(study.arms)
        ],
    }
    rows = [[name, value] for name, values in facts.items() for value in sorted(set(values))]
    return Table("Provenance", ["what", "value"], rows)


def _configs(study: Study) -> dict[str, str]:
    """Each arm's whole config, as its first seed recorded it, with any code that it names."""
    configs = {}
    for arm, run in study.started_runs:
        if arm.name not in configs:
            record = run.directory.read_record()
            settings = [f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in record["config"].items()]
            modules = [module for imported in record.get("modules", {}).values() for module in imported]
            texts = [*record["code"].values(), *(f"# {module['name']}\n{module['text']}" for module in modules)]
            configs[arm.name] = "\n".join([*settings, *(f"\n{text}" for text in dict.fromkeys(texts))])
    return configs
