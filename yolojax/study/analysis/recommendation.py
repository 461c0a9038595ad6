"""A comparison in sentences: which arm to use, with what confidence, and at what cost."""

from collections.abc import Iterable

from yolojax.study.analysis import tables
from yolojax.study.analysis.schemas import ArmSummary, Comparison, Difference
from yolojax.study.analysis.tables import format_number, format_timing

MAX_LISTED_CATEGORIES = 3
MAX_FLOPS_RATIO = 0.9  # Relative to the baseline. An equivalent arm that saves less is not recommended.


def make_recommendation(comparison: Comparison) -> str:
    """Recommends the best arm, else a cheaper equivalent arm, else a better value of one key, else the baseline."""
    arms, metric = comparison["arms"], comparison["metric"]
    if not (baseline := next(iter(_select_arms(comparison, "baseline")), None)):
        return "There is no answer, since every arm diverged. Try a lower train.learning_rate."
    if len(arms) == 1:
        advice = f"Use {_format_tuned(baseline)}. " if baseline["tuned"] else ""
        score = tables.format_interval(baseline)
        return f"{advice}It scores {metric} {score} on {tables.format_data_label(comparison)}."
    if not any(arm["difference"] and arm["difference"]["low"] is not None for arm in arms):
        return "There is no answer yet: a verdict needs two finished seeds of two arms, and two different photos."

    equivalent = _select_differences(comparison, "equivalent")
    if better := _select_differences(comparison, "better"):
        best, difference = max(better, key=lambda pair: pair[1]["mean"])
        finding = f"It gains {format_number(difference['mean'])} {metric} over {baseline['name']}"
    elif cheaper := [pair for pair in equivalent if (_compute_flops_ratio(pair[0], baseline) or 1) < MAX_FLOPS_RATIO]:
        best, difference = min(cheaper, key=lambda pair: pair[0]["diagnostics"]["flops"])
        finding = f"It is cheaper than {baseline['name']}, and within {comparison['margin']:g} {metric} of it"
    elif effects := _describe_effects(comparison):
        return f"{effects} No single arm was shown to beat the baseline, {_format_arm(baseline)}."
    else:
        latency = baseline["timings"]["inference_ms"]
        return tables.join_sentences(
            f"Keep {_format_arm(baseline)}, the baseline.",
            _describe_other_arms(comparison),
            _describe_scope(comparison),
            f"The baseline takes {format_timing(latency)} ms for an image." if latency else "",
        )

    index = arms.index(best)
    worse_sets = [result["data"] for result in comparison["sets"] if result["arms"][index]["verdict"] == "worse"]
    return tables.join_sentences(
        f"Use {_format_arm(best)}. {finding}: {_describe_bounds(difference)}.",
        _describe_scope(comparison, difference),
        _describe_cost(best, baseline),
        f"On {' and '.join(worse_sets)}, however, it is worse." if worse_sets else "",
        "It was not shown to beat the other better arms: `compare --baseline` tests that." if better[1:] else "",
    )


def summarize_verdicts(comparison: Comparison) -> str:
    """Returns all verdicts of `comparison` in one sentence, or an empty string if no arm is compared."""
    if comparison["baseline"] is None or len(comparison["arms"]) == 1:
        return ""
    findings = []
    for verdict, phrase in {"better": "did better", "worse": "did worse", "equivalent": "did equally well"}.items():
        if pairs := _select_differences(comparison, verdict):
            gains = _format_values(((arm["name"], difference["mean"]) for arm, difference in pairs), signed=True)
            findings.append(f"{gains} {phrase}")
    if not findings:
        findings.append("no arm was shown to differ")
    elif undecided := _select_arms(comparison, "undecided"):
        findings.append(f"{len(undecided)} other{'s are' if len(undecided) > 1 else ' is'} undecided")
    if diverged := [arm["name"] for arm in _select_arms(comparison, "diverged")]:
        findings.append(f"{' and '.join(diverged)} diverged")
    scope = ("average over " if comparison["sets"] else "") + tables.format_data_label(comparison)
    return f"On {scope}, by {comparison['metric']}, against {comparison['baseline']}: {'; '.join(findings)}."


def explain_verdicts(comparison: Comparison) -> list[str]:
    """Describes, for each better or worse arm, the error types, sizes and classes that have the same verdict."""
    sentences = []
    for arm in _select_arms(comparison, "better") + _select_arms(comparison, "worse"):
        rows = [row for row in comparison["breakdown"] if row["arm"] == arm["name"]]
        agreeing = sorted((row for row in rows if row["verdict"] == arm["verdict"]), key=lambda row: -abs(row["mean"]))
        comparative, verb = ("less", "gains") if arm["verdict"] == "better" else ("more", "loses")
        templates = {
            "error": f"loses {comparative} AP50 to {{}} errors",
            "size": f"{verb} AP on {{}} objects",
            "class": f"{verb} most among the classes on {{}}",
        }
        findings = [
            template.format(_format_values(values[:MAX_LISTED_CATEGORIES]))
            for by, template in templates.items()
            if (values := [(row["part"], abs(row["mean"])) for row in agreeing if row["by"] == by])
        ]
        if findings:
            sentences.append(f"{arm['name']} {'. It '.join(findings)}.")
        elif rows:
            groupings = " or by ".join(dict.fromkeys(row["by"] for row in rows))
            sentences.append(f"{arm['name']} is {arm['verdict']}, but no split by {groupings} settles where.")
    return sentences


def _describe_scope(comparison: Comparison, difference: Difference | None = None) -> str:
    """With several data sets, says that the result is about those, and what `difference` may be on a new data set."""
    if not (set_count := len(comparison["sets"])):
        return ""
    scope = f"That is for the mean over these {set_count} data sets"
    if bounds := tables.format_new_set_bounds(difference):
        return f"{scope}. On a new data set like them, the difference may lie between {' and '.join(bounds)}."
    return f"{scope}, and not for other data."


def _describe_effects(comparison: Comparison) -> str:
    """Describes the values that are better on average over the other keys, which no single arm may show.

    A value whose arms are all decided is omitted: it only helps where the other keys' values do harm.
    """
    undecided = {setting for arm in _select_arms(comparison, "undecided") for setting in arm["settings"].items()}
    return " ".join(
        f"Averaged over the other keys, {effect['key']}={effect['value']} gains {format_number(difference['mean'])}"
        f" {comparison['metric']} over {effect['key']}={effect['against']}: {_describe_bounds(difference)}."
        f" {_describe_scope(comparison, difference)}".rstrip()
        for effect in comparison["effects"]
        if effect["verdict"] == "better" and (effect["key"], effect["value"]) in undecided
        if (difference := effect["difference"])
    )


def _describe_bounds(difference: Difference) -> str:
    low, high = (format_number(difference[end], signed=True) for end in ("low", "high"))
    return f"with 95% confidence, the difference lies between {low} and {high}"


def _describe_other_arms(comparison: Comparison) -> str:
    """Describes the arms of a `comparison` in which none is better than the baseline."""
    undecided = _select_arms(comparison, "undecided")
    if all(arm["difference"] and arm["difference"]["tied"] for arm in undecided):
        equivalence = f", or within {comparison['margin']:g} of it" if _select_arms(comparison, "equivalent") else ""
        tie = ", or tied with it to four decimals" if undecided else ""
        return f"With 95% confidence, every arm that was compared with it is worse{equivalence or tie}."
    pairs = _select_differences(comparison, "undecided")
    if not (bounded := [pair for pair in pairs if pair[1]["high"] is not None and not pair[1]["tied"]]):
        return "No other arm was shown to be better, but some have too few seeds to tell."
    arm, difference = max(bounded, key=lambda pair: pair[1]["high"] or 0)
    if difference["needs_images"]:
        remedy = "More evaluation images, not more seeds, are needed to tell"
    else:
        remedy = f"{f'About {count}' if (count := difference['seeds_needed']) else 'More'} seeds in all would tell"
    max_gain = f"{format_number(difference['high'])} {comparison['metric']}"
    return f"No other arm was shown to be better, though {arm['name']} may gain up to {max_gain}. {remedy}."


def _describe_cost(arm: ArmSummary, baseline: ArmSummary) -> str:
    if not (flops_ratio := _compute_flops_ratio(arm, baseline)):
        return ""
    computation = f"It needs {flops_ratio:{'.2f' if flops_ratio >= 0.1 else '.2g'}} times the computation"
    if not (time_ratio := arm["timings"]["inference_ratio"]):
        return f"{computation}."
    if (time_ratio["low"] or 1) <= 1 <= (time_ratio["high"] or 1):
        return f"{computation}, and its time for an image was not shown to differ."
    return f"{computation}, and an image takes {format_timing(time_ratio)} times as long."


def _compute_flops_ratio(arm: ArmSummary, baseline: ArmSummary) -> float | None:
    flops, baseline_flops = arm["diagnostics"].get("flops"), baseline["diagnostics"].get("flops")
    return flops / baseline_flops if flops and baseline_flops else None


def _select_arms(comparison: Comparison, verdict: str) -> list[ArmSummary]:
    return [arm for arm in comparison["arms"] if arm["verdict"] == verdict]


def _select_differences(comparison: Comparison, verdict: str) -> list[tuple[ArmSummary, Difference]]:
    return [(arm, arm["difference"]) for arm in _select_arms(comparison, verdict) if arm["difference"]]


def _format_values(values: Iterable[tuple[str, float]], *, signed: bool = False) -> str:
    return " and ".join(f"{name} ({format_number(value, signed=signed)})" for name, value in values)


def _format_arm(arm: ArmSummary) -> str:
    return f"{arm['name']}, with {_format_tuned(arm)}" if arm["tuned"] else arm["name"]


def _format_tuned(arm: ArmSummary) -> str:
    return " and ".join(f"{key}={value}" for key, value in arm["tuned"].items())
