"""A comparison as tables of plain text, for the terminal, HTML, Markdown, LaTeX and W&B."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from yolojax.metrics.names import SIZES
from yolojax.study.analysis.schemas import ArmSummary, BreakdownRow, Comparison, ContrastResult, Difference, Interval
from yolojax.thresholds import NEGLIGIBLE_AP50

MISSING = "–"
SYNTHETIC = "synthetic data"

UNTRAINED_WARNING = (
    f"No arm reaches an AP50 of {NEGLIGIBLE_AP50}, so this compares detectors that have learnt almost nothing. Train"
    " for longer, or start from a pretrained backbone."
)


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""


def make_summary_tables(comparison: Comparison) -> list[Table]:
    """Returns the non-empty tables of verdicts, effects, diagnostics and timings."""
    tables = (make(comparison) for make in (_make_effects_table, _make_diagnostics_table, _make_timings_table))
    return make_verdict_tables(comparison) + [table for table in tables if table.rows]


def make_verdict_tables(comparison: Comparison) -> list[Table]:
    """Returns the table over all data sets, followed by one for each data set if there are several."""
    tables = [_make_verdict_table(comparison, _describe_coverage(comparison))]
    tables += [_make_verdict_table(result, "") for result in comparison["sets"]]
    if comparison["sets"]:
        tables[-1] = tables[-1]._replace(note="The tables of single sets are corrected for their number too.")
    return tables


def _make_verdict_table(comparison: Comparison, note: str) -> Table:
    metric, arms, folds = comparison["metric"], comparison["arms"], comparison["folds"]
    header = [format_keys(comparison), *arms[0]["tuned"], "seeds", f"{metric} [95%]"]
    rows = []
    for arm in arms:
        seeds = f"{sum(value is not None for value in arm['values'])}/{len(arm['values'])}"
        rows.append([format_arm_label(arm), *arm["tuned"].values(), seeds, format_interval(arm)])
    split = f"{folds} folds" if folds else f"split {comparison['split']}"
    title = f"{metric} on {format_data_label(comparison)}, {split}, {comparison['images']} images"
    return _add_result_columns(Table(title, header, rows, note), arms)


def _make_effects_table(comparison: Comparison) -> Table:
    effects, header = comparison["effects"], ["key", "value", "against", "pairs of arms"]
    rows = [[effect["key"], effect["value"], effect["against"], str(effect["pairs"])] for effect in effects]
    note = "Averaged over the other keys' values, without arms that diverged."
    return _add_result_columns(Table("Each key's effect", header, rows, note), effects)


def _add_result_columns(table: Table, results: Sequence[ContrastResult]) -> Table:
    """Appends each row's difference and verdict and, from three data sets on, its interval for a new data set."""
    columns = {
        "difference [95%]": [format_interval(result["difference"], signed=True) for result in results],
        "verdict": list(map(_format_verdict, results)),
    }
    if any(bounds := [format_new_set_bounds(result["difference"]) for result in results]):
        columns["on a new data set [95%]"] = [f"[{', '.join(pair)}]" if pair else MISSING for pair in bounds]
    rows = [row + cells for row, *cells in zip(table.rows, *columns.values(), strict=True)]
    return table._replace(header=[*table.header, *columns], rows=rows)


def _describe_coverage(comparison: Comparison) -> str:
    if comparison["seedless"]:
        return "An interval covers the choice of evaluation images, and is corrected for the number of arms."
    images = "training and evaluation" if comparison["folds"] else "evaluation"
    looks, margin = comparison["looks"], comparison["margin"]
    scope = "A difference and its verdict are about the mean over these data sets, and not about other data."
    return join_sentences(
        "An arm's interval covers its seeds.",
        f"A difference is paired by seed; its interval also covers the choice of {images} images, and is corrected for"
        " the number of arms" + (f", and for looking at {', '.join(map(str, looks))} seeds." if looks[1:] else "."),
        scope if comparison["sets"] else "",
        f"Equivalent means within ±{margin:g}." if margin else "",
    )


def make_breakdown_tables(comparison: Comparison) -> list[Table]:
    """Returns the non-empty tables by error type and by size over all data sets, and by class on each data set."""

    def make_table(result: Comparison, by: str, title: str, note: str) -> Table:
        cells = {(row["part"], row["arm"]): _format_gain(row) for row in result["breakdown"] if row["by"] == by}
        arms = [arm for arm in result["arms"] if any(name == arm["name"] for _, name in cells)]
        categories = dict.fromkeys(category for category, _ in cells)
        rows = [[category, *(cells.get((category, arm["name"]), MISSING) for arm in arms)] for category in categories]
        note = join_sentences(note, "The 95% intervals are corrected for all the cells of this table.")
        return Table(f"{title}, against {result['baseline']}", [by, *map(format_arm_label, arms)], rows, note)

    error_note = (
        "A positive figure means that the arm loses less AP50 to that kind. The kinds do not add up, and an arm that"
        " finds next to nothing loses little to any one."
    )
    class_note = "Classes with too few objects are left out."
    tables = [
        make_table(comparison, "error", "AP50 saved on each kind of error", error_note),
        make_table(comparison, "size", "AP gained on each size", ""),
    ]
    for result in comparison["sets"] or [comparison]:
        tables.append(make_table(result, "class", f"AP gained on each class of {result['data']}", class_note))
    return [table for table in tables if table.rows]


def _format_gain(row: BreakdownRow) -> str:
    if (row["high"] or 0) - (row["low"] or 0) > 2:  # Wider than the range of a difference of APs.
        return f"{format_number(row['mean'], signed=True)} (too few seeds)"
    return format_interval(row, signed=True) + f" {row['verdict']}" * (row["verdict"] != "undecided")


def _make_diagnostics_table(comparison: Comparison) -> Table:
    formatters = {
        "unreachable_share": "{:.1%}".format,
        "unassigned_share": "{:.1%}".format,
        "parameters": "{:,.0f}".format,
        "flops": lambda flops: f"{flops / 1e9:.3g}",
    }
    rows, arms = [], comparison["arms"]
    for arm in arms if any(arm["diagnostics"].get("flops") for arm in arms) else ():
        values = {key: arm["diagnostics"].get(key) for key in formatters}
        cells = [MISSING if value is None else formatters[key](value) for key, value in values.items()]
        rows.append([format_arm_label(arm), *cells])
    header = [format_keys(comparison), "unreachable", "no slot", "parameters", "GFLOPs"]
    note = (
        "A slot is one anchor in one cell. It is unreachable if the parameterization cannot describe its object's box"
        " from there. That does little harm while the object has one slot that can. An object with no slot is not"
        " learnt at all."
    )
    return Table("Assignment and cost", header, rows, note)


def _make_timings_table(comparison: Comparison) -> Table:
    arms = comparison["arms"]
    columns = {
        "ms/step [95%]": [arm["timings"]["step_ms"] for arm in arms],
        "ms/image [95%]": [arm["timings"]["inference_ms"] for arm in arms],
        "ratio to baseline [95%]": [arm["timings"]["inference_ratio"] for arm in arms],
    }
    cells = {heading: map(format_timing, timings) for heading, timings in columns.items() if any(timings)}
    rows = list(map(list, zip(map(format_arm_label, arms), *cells.values(), strict=True))) if cells else []
    note = (
        "Inference was timed on each arm's first seed, in alternation in one process. Steps were timed in each run."
        if any(arm["timings"]["alternated"] for arm in arms)
        else "Each run was timed by itself."
    ) + " Times of separate runs have intervals over the seeds, and also differ with the machine's load."
    return Table("Time", [format_keys(comparison), *cells], rows, note)


def make_detail_tables(comparison: Comparison) -> list[Table]:
    """Returns the non-empty tables of scores by seed, IoU threshold, error type, size, class and tuned value."""
    arms, tables = comparison["arms"], []

    def add_table(title: str, scores_by_arm: Sequence[Mapping[str, float | None]], note: str = "") -> None:
        if names := list(dict.fromkeys(name for scores in scores_by_arm for name in scores)):
            cells_by_arm = ([format_number(scores.get(name)) for name in names] for scores in scores_by_arm)
            rows = [[format_arm_label(arm), *cells] for arm, cells in zip(arms, cells_by_arm, strict=True)]
            tables.append(Table(title, [format_keys(comparison), *names], rows, note))

    seeds = [f"seed {seed}" for seed in comparison["seeds"]]
    add_table(f"{comparison['metric']} by seed", [dict(zip(seeds, arm["values"], strict=False)) for arm in arms])
    add_table("AP by IoU threshold", [arm["metrics"].get("per_threshold", {}) for arm in arms])
    add_table("AP50 lost to each kind of error", [arm["metrics"].get("errors", {}) for arm in arms])
    add_table("AP by size", [{name: arm["metrics"].get(key) for name, key in SIZES.items()} for arm in arms])
    for result in comparison["sets"] or [comparison]:
        add_table(f"AP by class on {result['data']}", [arm["metrics"].get("per_class", {}) for arm in result["arms"]])
    tuning_scores = defaultdict(lambda: [{} for _ in arms])
    for index, arm in enumerate(arms):
        for trial in arm["tuning"]:
            tuning_scores[trial["place"], trial.get("length_divisor", 1)][index][
                ", ".join(trial["settings"].values())
            ] = trial["AP"]
    title = f"Tuning {', '.join(arms[0]['tuned'])}"
    for (label, divisor), scores_by_arm in tuning_scores.items():
        qualifiers = f" in {label}" * bool(label) + f", at 1/{divisor} of the length" * (divisor > 1)
        add_table(title + qualifiers, scores_by_arm, "AP of one seed on the tuning split.")
    return tables


def list_warnings(comparison: Comparison) -> list[str]:
    """Returns a message for each failed run, followed by the warnings of `comparison`."""
    ap50s = [ap50 for arm in comparison["arms"] if (ap50 := arm["metrics"].get("AP50")) is not None]
    is_untrained = bool(ap50s) and max(ap50s) < NEGLIGIBLE_AP50
    return (
        [UNTRAINED_WARNING] * is_untrained
        + [
            f"{arm['name']}{f', {run["place"]}' if run['place'] else ''}, seed {run['seed']}: {run['status']}, and not"
            f" in the mean. {run['message']}".strip()
            for arm in comparison["arms"]
            for run in arm["failed"]
        ]
        + comparison["warnings"]
    )


def join_sentences(*sentences: str) -> str:
    return " ".join(filter(None, sentences))


def format_title(comparison: Comparison) -> str:
    return f"{format_keys(comparison)} on {format_data_label(comparison)}"


def format_data_label(comparison: Comparison) -> str:
    sets = comparison.get("sets") or [comparison]
    return ", ".join(result["data"] + f" ({SYNTHETIC})" * result["synthetic"] for result in sets)


def format_keys(comparison: Comparison) -> str:
    return ", ".join(comparison["arms"][0]["settings"]) or "arm"


def format_arm_label(arm: ArmSummary) -> str:
    """Returns the values of `arm` without their keys, for use under the heading from `format_keys`."""
    return ", ".join(arm["settings"].values()) or arm["name"]


def format_number(value: float | None, *, signed: bool = False) -> str:
    """Formats `value` with three decimals, or with four if three would round it to zero."""
    if value is None:
        return MISSING
    decimals = 3 if round(value, 3) else 4
    return f"{value:{'+' if signed else ''}.{decimals}f}" if round(value, 4) else "0.000"


def format_interval(interval: Interval | ArmSummary | None, *, signed: bool = False) -> str:
    if not interval:
        return MISSING
    mean, low, high = (format_number(interval[key], signed=signed) for key in ("mean", "low", "high"))
    return mean if interval["low"] is None else f"{mean} [{low}, {high}]"


def format_timing(timing: Interval | None) -> str:
    if not timing:
        return MISSING
    decimals = 2 if timing["mean"] < 10 else 1
    bounds = "" if timing["low"] is None else f" [{timing['low']:.{decimals}f}, {timing['high']:.{decimals}f}]"
    return f"{timing['mean']:.{decimals}f}{bounds}"


def format_new_set_bounds(difference: Difference | None) -> list[str]:
    """Returns the bounds of the interval for a new data set, or an empty list if `difference` has none."""
    bounds = (difference["new_set_low"], difference["new_set_high"]) if difference else ()
    return [format_number(bound, signed=True) for bound in bounds if bound is not None]


def _format_verdict(result: ContrastResult) -> str:
    difference = result["difference"]
    if result["verdict"] != "undecided":
        return result["verdict"]
    if difference and difference["tied"]:
        return "undecided: tied to four decimals"
    if difference and difference["needs_images"]:
        return "undecided: needs more images"
    if not difference or difference["low"] is None:
        return "undecided: too few seeds"
    return "undecided: " + (
        f"needs about {count} seeds" if (count := difference["seeds_needed"]) else "needs more seeds"
    )
