"""What the terminal shows. Results go to stdout; progress and messages go to stderr."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import rich.box
import rich.table
from rich.console import Console
from rich.filesize import decimal
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from yolojax.cli.inspection_tables import inspection_tables
from yolojax.config.keys import KEYS
from yolojax.config.schema import flatten_config
from yolojax.errors import Problem
from yolojax.metrics.names import PRECISIONS, RECALLS
from yolojax.progress import TRAINING_PHASE
from yolojax.store.run_directory import MetricsRow
from yolojax.study.analysis import tables
from yolojax.study.analysis.recommendation import explain_verdicts, make_recommendation, summarize_verdicts
from yolojax.study.analysis.schemas import Comparison
from yolojax.study.analysis.tables import Table, format_number
from yolojax.study.experiment import format_value
from yolojax.study.progress import format_duration
from yolojax.training.callbacks import Callback, TrainStartEvent

LOGGED_SHARE = 0.25  # Without a terminal, progress is a line for each such share of the run.


def _console(*, stderr: bool = False) -> Console:
    """Markup is off, so that names stay text. A file or a pipe gets whole lines."""
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)
    if not console.is_terminal:
        console.width = 10_000
    return console


messages = _console(stderr=True)


class Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if messages.is_terminal and getattr(record, "description", None) == TRAINING_PHASE:  # `ProgressBar` shows it.
            return
        messages.print(self.format(record), style="yellow" if record.levelno >= logging.WARNING else None)


class ProgressBar(Callback):
    observes_groups = True

    def on_start(self, start: TrainStartEvent) -> None:
        self._is_shown = start.group_size == 1  # The training loop logs the progress of several runs.
        columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), TextColumn("{task.description}")
        self._bar = Progress(
            *columns, console=messages, transient=True, disable=not (self._is_shown and messages.is_terminal)
        )
        self._task = self._bar.add_task("compiling", total=start.steps, completed=start.step)
        self._steps, self._printed = start.steps, start.step
        self._bar.start()

    def on_row(self, row: MetricsRow, state: Any) -> None:
        status = f"loss {row['loss']:.3f}"
        self._bar.update(self._task, completed=row["step"], description=status)
        due = not messages.is_terminal and row["step"] - self._printed >= LOGGED_SHARE * self._steps
        if self._is_shown and ("AP" in row or due):
            names = [name for name in ("AP", "AP50", "accuracy", "OKS_AP") if name in row]
            status += "".join(f"  {name} {format_number(row[name])}" for name in names)
            status += f"  {row['images_per_second']:.0f} images/s" if row["images_per_second"] else ""
            if left := round((self._steps - row["step"]) * (row["seconds_per_step"] or 0)):
                status += f"  ETA {left // 60}:{left % 60:02d}"
            messages.print(f"  step {row['step']}/{self._steps}  {status}")
            self._printed = row["step"]

    def on_end(self) -> None:
        if not self._bar.disable:  # Or it would print an empty line.
            self._bar.stop()


def add_next_steps(
    show_result: Callable[[Any], None], suggest_commands: Callable[[Any], Mapping[str, str]]
) -> Callable[[Any], None]:
    """Returns a function that calls `show_result`, and then prints each labelled command for that result."""

    def show_with_next_steps(result: Any) -> None:
        show_result(result)
        for label, command in suggest_commands(result).items():
            _console().print(f"{label}: {command}")

    return show_with_next_steps


def metrics(result: Mapping[str, Any]) -> None:
    def table(title: str, names: list[str]) -> Table:
        return Table(title, names, [[format_number(result[name]) for name in names]])

    where = f"Split {result['split']}, {result['images']} images" + (
        f" ({tables.SYNTHETIC})" if result["synthetic"] else ""
    )
    _print(table(where, list(PRECISIONS)))
    _print(table("", list(RECALLS)))
    if added := result["added_metrics"]:
        _print(table("", added))
    rows = [[name, format_number(value)] for name, value in result["per_class"].items() if value is not None]
    _print(Table("", ["class", "AP"], rows))
    if errors := result.get("errors"):
        cells = list(map(format_number, errors.values()))
        _print(Table("AP50 gained by fixing each kind of error", list(errors), [cells]))
    if (costs := result.get("diagnostics", {})).get("input_wait_share") is not None:
        _console().print(
            f"{costs['images_per_second']:.0f} images/s, waiting for input {costs['input_wait_share']:.1%} of the time."
        )


def comparison(result: Comparison) -> None:
    for table in tables.make_summary_tables(result):
        _print(table)
    for remark in tables.list_warnings(result):
        _console().print(remark, style="yellow")
    for sentence in filter(None, [summarize_verdicts(result), *explain_verdicts(result)]):
        _console().print(sentence, soft_wrap=False)
    _console().print(make_recommendation(result), style="bold", soft_wrap=False)


def outline(result: Mapping[str, Any]) -> None:
    rows = [[arm["name"], str(arm["trials"]), str(arm["to_run"])] for arm in result["arms"]]
    _print(Table(f"Arms of {result['workdir']}", ["arm", "trials", "to run"], rows))
    if (width := max(result["programs"], default=1)) > 1:
        _console().print(f"They train in {len(result['programs'])} groups of up to {width} at a time.")
    costs = {
        "The first round takes" if result["cost_at_most"] else "The missing trials take": result["cost"],
        "If no arm is settled early, the whole sweep takes": result["cost_at_most"],
    }
    for opening, cost in costs.items():
        if cost and cost["seconds"]:
            cached = f", and up to {decimal(cost['cache_bytes'])} of cached features" if cost["cache_bytes"] else ""
            _console().print(
                f"{opening} about {format_duration(cost['seconds'])} on {cost['device']}. Disk space:"
                f" {decimal(cost['bytes'])} of checkpoints{cached}."
            )


def machine(result: Mapping[str, Any]) -> None:
    _console().print(f"Devices: {result['device']}, training in {result['precision']}.")
    _console().print(f"Versions: {', '.join(map(' '.join, result['versions'].items()))}.", soft_wrap=False)
    rows = [
        [one["name"], f"{one['error']:.2g}", f"{one['tolerance']:.2g}", "ok" if one["passed"] else "MISMATCH"]
        for one in result["checks"]
    ]
    _print(Table("", ["check", "relative error", "allowed", "result"], rows))
    work = {
        "training": "training the default network at 288 px, batch 32",
        "inference": "detecting with it",
        "loading": "loading 640 px mosaics from JPEG files",
    }
    _print(
        Table(
            "",
            ["work", "images/s"],
            [[work[name], f"{rate:,.0f}"] for name, rate in result["images_per_second"].items()],
        )
    )
    failed = [one["name"] for one in result["checks"] if not one["passed"]]
    verdict = f"Do not trust results from this machine: {', '.join(failed)} failed." if failed else "All checks passed."
    _console().print(verdict, style="bold")


def config(result: Mapping[str, Any]) -> None:
    settings = flatten_config(result)
    rows = [[name, format_value(settings[name]), key.help.replace("`", "")] for name, key in KEYS.items()]
    _print(Table("", ["key", "value", "meaning"], rows))


def catalogue(result: Mapping[str, Any]) -> None:
    for kind, title in {"configs": "Configs, for --config", "experiments": "Experiments, for sweep"}.items():
        _print(Table(title, ["name", "about"], [list(item) for item in result[kind].items()]))
    rows = [
        [key, "\n".join(one["built_in"]) or tables.MISSING, one["base"]] for key, one in result["components"].items()
    ]
    _print(Table("Components, for --config.KEY", ["key", "built in", "for file.py:Name, extend"], rows))


def places(result: Mapping[str, Any]) -> None:
    if "cause" in result:
        _console().print(result["cause"], style="bold", soft_wrap=False)
        for sentence, command in zip(result["advice"], result["commands"], strict=True):
            _console().print(f"- {sentence}", soft_wrap=False)
            if command:
                _console().print(f"    {command}")  # Not wrapped: a newline would end the command.
    for kind, label in {
        "missed": "Missed objects",
        "unlabelled": "Labels to check",
        "csv": "CSV",
        "latex": "LaTeX",
        "paper": "Table for a paper",
        "markdown": "Markdown",
        "page": "Page",
        "wandb": "W&B",
    }.items():
        if kind in result:
            _console().print(f"{label}: {result[kind]}")


def detections(result: Mapping[str, list[dict[str, Any]]]) -> None:
    for path, found in result.items():
        counts = Counter(one["class_name"] for one in found).most_common()
        _console().print(f"{path}: {', '.join(f'{count} {name}' for name, count in counts) or 'nothing above --score'}")


def imported(result: Mapping[str, Any]) -> None:
    width, height = result["image_size"]
    _console().print(f"{result['parameters']:,} parameters, {len(result['classes'])} classes, {width}×{height} pixels.")


def exported(result: Mapping[str, Any]) -> None:
    given, resize = "×".join(map(str, result["input"]["shape"])), result["preprocessing"]["resize"]
    _console().print(
        f"{result['file']} takes {given} RGB values of {result['input']['dtype']} ({resize}), and gives"
        f" {', '.join(result['outputs'])} for up to {result['max_detections']} detections in each image."
    )


def inspection(result: Mapping[str, Any]) -> None:
    for table in inspection_tables(result):
        _print(table)
    for path, labels in result.get("labels", {}).items():
        boxes = [f"{one['class_name']} {[round(corner, 1) for corner in one['box']]}" for one in labels]
        _console().print(f"{path}: {'; '.join(boxes) or 'nothing'}")
    for problem in result["problems"]:
        _console().print(str(Problem(**problem)))
    if result["pixel_range"]:
        _console().print("Of the 16-bit values, {} becomes black and {} white.".format(*result["pixel_range"]))
    for warning in result["warnings"]:
        _console().print(warning, style="yellow")
    count = len(result["problems"])
    _console().print(f"{count} problem(s)." if count else "No bad files.", style="yellow" if count else "bold")
    if result["pictures"]:
        _console().print(f"Pictures: {', '.join(result['pictures'])}")


def _print(table: Table) -> None:
    shown = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in table.header:
        shown.add_column(heading, overflow="fold")
    for row in table.rows:
        shown.add_row(*row)
    console = _console()
    if table.title:
        console.print(table.title, style="bold")
    console.print(shown, soft_wrap=False)
    if table.note:
        console.print(table.note, style="dim", soft_wrap=False)
    console.print()
