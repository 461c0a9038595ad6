"""Markdown and CSV, in which users' names stay text."""

import csv
import io
import re
from collections.abc import Sequence
from typing import Any

from yolojax.study.analysis.tables import Table
from yolojax.study.results import Study, list_blocks


def markdown_text(text: object) -> str:
    # Brackets before a space or the end make no link, and an underscore inside a word makes no emphasis.
    special = r"[\\`*<>|#$~&!]|\[(?![-+\d][^\]]*\](?: |$))|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(special, r"\\\g<0>", " ".join(str(text).split()))


def markdown_code(text: str) -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}\n{text}\n{fence}"


def markdown_table(table: Table) -> str:
    header, *rows = ([markdown_text(cell) for cell in row] for row in [table.header, *table.rows])
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def results_csv(study: Study) -> str:
    """A row for each run, the failed ones too."""
    rows = []
    for arm, part in list_blocks(study.arms):
        for run in part.runs:
            row: dict[str, Any] = {
                "arm": arm.name,
                **arm.settings,
                **part.record["tuned"],
                "seed": run.seed,
                "status": run.status,
            }
            row |= {"data": part.record["data"], "synthetic": part.record["synthetic"]}
            row |= {"fold": fold} if (fold := part.record["fold"]) else {}
            if run.summary:
                metrics = run.summary["metrics"]
                row |= {name: value for name, value in metrics.items() if not isinstance(value, dict)}
                row |= {f"AP of {name}": value for name, value in metrics["per_class"].items()}
                row |= {f"{kind} errors": gain for kind, gain in metrics.get("errors", {}).items()}
                row |= run.summary["diagnostics"] | {"weights_sha256": run.summary["weights_sha256"]}
            rows.append(row)
    header = list(dict.fromkeys(name for row in rows for name in row))
    return csv_text([header, *([row.get(name) for name in header] for row in rows)])


def csv_text(rows: Sequence[Sequence[Any]]) -> str:
    def cell(value: Any) -> Any:
        if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
            return f"'{value}"  # A spreadsheet would run it as a formula.
        return f"{value:.6g}" if isinstance(value, float) else value

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([map(cell, row) for row in rows])
    return text.getvalue()
