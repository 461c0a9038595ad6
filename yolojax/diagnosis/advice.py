"""The main cause of a run's errors in a sentence, and what to try."""

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from yolojax.config.finetune_commands import could_train_backbone
from yolojax.data.cutting.sizing import LEAST_SIDE
from yolojax.diagnosis import commands
from yolojax.diagnosis.findings import Findings
from yolojax.diagnosis.mistakes import OF_THE_GRID, UNKNOWN, Miss
from yolojax.thresholds import NEGLIGIBLE_AP50

CAUSES = {
    "class": "objects that are taken for another class",
    "localization": "boxes that fit their objects poorly",
    "both": "boxes that both fit poorly and have the wrong class",
    "duplicate": "objects that are found twice",
    "background": "detections where nothing is labelled",
    "missed": "objects that are not detected at any score",
}
NOTHING_TO_TRY = "Tighter boxes are what is left to gain. Compare AP75 with AP50."
NEGLIGIBLE = 0.005  # Of AP50.
WEAK, MODEST = 0.3, 0.5  # Where the best fix leaves AP50 under these, the training matters more than the kind of error.
LOST_SHARE = 0.2  # A class with less than this share of the best class's AP50 is as good as lost.
MOST_NAMED = 5
MIN_CONFUSIONS = 3  # Fewer say nothing about a pair of classes.
NOTABLE_SHARE = 0.1  # Of the misses.
SMALL_SIDE = 2 * LEAST_SIDE
LARGER = 1.4  # Twice the pixels.


class Advice(NamedTuple):
    """One recommendation. Its first sentence is the action, and any others give the reason."""

    text: str
    command: str | None = None  # The shell command that carries it out.


def main_cause(findings: Findings) -> str:
    (kind, gain), (second, next_gain), *_ = findings.gains.items()
    score = findings.evaluation.scores.metrics["AP50"]
    if score < NEGLIGIBLE_AP50 and gain < NEGLIGIBLE_AP50:
        return f"The run finds next to nothing: AP50 is {score:.3f}."
    if _is_mostly_lost_classes(findings):
        lost, without = _lost_classes(findings)
        cause = f"The main cause of error is classes that are hardly ever found: {_listed(lost)}."
        return f"{cause} Without them, AP50 would be {without:.2f}, not {score:.2f}."
    if gain < NEGLIGIBLE:
        return f"AP50 is {score:.3f}, and no one kind of error costs much."
    sentence = (
        f"The main cause of error is {CAUSES[kind]}: without them, AP50 would be {score + gain:.2f}, not {score:.2f}."
    )
    if next_gain < NEGLIGIBLE or findings.is_larger(kind, second):
        return sentence
    return f"{sentence} On these images, {CAUSES[second]} may cost as much ({next_gain:.2f})."


def what_to_try(findings: Findings) -> list[Advice]:
    """The most promising first."""
    (kind, gain), (second, _), *_ = findings.gains.items()
    kinds = [] if gain < NEGLIGIBLE else [kind] if findings.is_larger(kind, second) else [kind, second]
    of_kinds = [remedy for error_type in kinds for remedy in REMEDIES[error_type](findings)]
    of_lost = list(_on_lost_classes(findings))
    advice = [*_on_training(findings), *_on_the_grid(findings)]
    advice += of_lost + of_kinds if _is_mostly_lost_classes(findings) else of_kinds + of_lost
    by_action = {remedy.text.partition(". ")[0]: remedy for remedy in reversed(advice)}  # Each with its first reason.
    return sorted(by_action.values(), key=advice.index) or [Advice(NOTHING_TO_TRY)]


def _on_training(findings: Findings) -> Iterator[Advice]:
    record = findings.folder.read_record()
    score = findings.evaluation.scores.metrics["AP50"] + max(findings.gains.values())
    # A run that sees the objects, and only calls them otherwise, has learnt well enough.
    score = max(score, len(findings.confusions) / findings.evaluation.scores.operating.outcomes.owed.sum())
    if unknown := sorted({miss.label.class_name for miss in findings.misses if miss.cause == UNKNOWN}):
        yield Advice(f"Train on these classes, which the run does not know: {_listed(unknown)}.")
    if (failure := findings.folder.read_failure()) and failure["status"] == "diverged":
        yield Advice(f"{failure['message']} This page is about the last checkpoint before that.")
    elif record["imported"]:
        yield Advice("Fine-tune it on this data. The rest is about that training.", commands.format_train(findings, {}))
    elif score < MODEST and not (record["trunk"] or record["init"]):
        yield Advice(
            "Start from a pretrained backbone. From scratch takes far more steps and images.",
            commands.format_finetune(findings),
        )
    elif score < WEAK:
        yield Advice(
            "This run has learnt little. Train for longer, and check the learning rate.",
            commands.format_tuning_sweep(findings),
        )
    if could_train_backbone(record):
        yield Advice("Train the backbone too, since this run had an accelerator.", commands.format_finetune(findings))


def _on_lost_classes(findings: Findings) -> Iterator[Advice]:
    lost = _lost_classes(findings)[0]
    if misses := [miss for miss in findings.misses if miss.label.class_name in lost and miss.cause != UNKNOWN]:
        names = list(dict.fromkeys(miss.label.class_name for miss in misses))
        yield from _on_size(findings, misses, f"the missed objects of {_listed(names)}")
        yield Advice(
            f"Check the labels of the classes that are hardly ever found, and add images of them: {_listed(names)}."
        )


def _is_mostly_lost_classes(findings: Findings) -> bool:
    """No one fix brings back a class that is lost, so the kinds of error do not show it."""
    cost = _lost_classes(findings)[1] - findings.evaluation.scores.metrics["AP50"]
    return cost > max(NEGLIGIBLE, 2 * max(findings.gains.values()))


def _lost_classes(findings: Findings) -> tuple[list[str], float]:
    """With the AP50 of the others."""
    scores = {row["class"]: row["AP50"] for row in findings.evaluation.scores.class_rows() if row["objects"]}
    least = LOST_SHARE * max(scores.values())
    others = statistics.mean(score for score in scores.values() if score >= least)
    return [name for name, score in scores.items() if score < least], others


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:MOST_NAMED]) + (f" and {len(names) - MOST_NAMED} more" if names[MOST_NAMED:] else "")


def _on_the_grid(findings: Findings) -> Iterator[Advice]:
    if (lost := sum(miss.cause in OF_THE_GRID for miss in findings.misses)) > NOTABLE_SHARE * len(findings.misses):
        yield Advice(
            f"Try a finer grid, or another assigner or parameterization. {lost} of the {len(findings.misses)} missed"
            " objects get no slot that can describe their box."
        )


def _on_size(findings: Findings, misses: Sequence[Miss] = (), called: str = "the missed objects") -> Iterator[Advice]:
    config, sides = findings.evaluation.detector.config, [miss.coverage.side for miss in misses or findings.misses]
    if sides and (side := statistics.median(sides)) < SMALL_SIDE:
        unit = max(32, findings.evaluation.detector.model.size_unit)
        width, height = (unit * max(round(LARGER * length / unit), length // unit + 1) for length in config.image_size)
        overrides = {"image_size": f"{width},{height}", "tile": config.tile and "{},{}".format(*config.tile)}
        yield Advice(
            f"Show the objects larger, in an input of {width}×{height} px (about twice the time). Half of {called}"
            f" are under {side:.0f} px in the network's input.",
            commands.format_train(findings, overrides),
        )


def _on_classes(findings: Findings) -> Iterator[Advice]:
    pairs = Counter((one.label.class_name, one.found.class_name) for one in findings.confusions)
    for (label, said), count in pairs.most_common(1 if pairs.total() >= MIN_CONFUSIONS else 0):
        yield Advice(
            f"Check the labels of {label} and {said}, and add images of both or merge them. {count} of the"
            f" {pairs.total()} confusions take the first for the second."
        )
    yield from _on_size(findings)
    yield Advice("Give the classes more weight, with a higher loss.class_gain.")


def _on_boxes(findings: Findings) -> Iterator[Advice]:
    yield from _on_size(findings)
    config = findings.evaluation.detector.config
    if not config.parameterization.startswith("dfl"):
        needs_cell_offsets = config.box_loss == "offset_cross_entropy"  # Which dfl does not predict.
        overrides = {"parameterization": "dfl", "box_loss": "giou" if needs_cell_offsets else None}
        yield Advice("Try another parameterization, such as dfl.", commands.format_train(findings, overrides))
    yield Advice("Train for longer, with more train.steps: tight boxes are learnt last.")


def _on_duplicates(findings: Findings) -> Iterator[Advice]:
    config = findings.evaluation.detector.config
    overrides = {"eval.iou": f"{0.75 * config.eval.iou:.2f}"} if config.nms == "greedy" else {"nms": "greedy"}
    yield Advice("Suppress more. It needs no training.", commands.format_evaluate(findings, overrides))


def _on_background(findings: Findings) -> Iterator[Advice]:
    if count := sum(one.is_unlabelled for one in findings.false_positives):
        yield Advice(f"Look through the {count} detections that have no label. If they are right, mend the labels.")
    yield Advice("Add training images of what it fires on, even with no objects in them.")
    yield from _on_size(findings)


def _on_misses(findings: Findings) -> Iterator[Advice]:
    yield from _on_size(findings)
    judged = [row for row in findings.evaluation.scores.class_rows() if row["objects"]]
    worst = min(judged, key=lambda row: (not row["enough_objects"], row["recall"]))
    yield Advice(f"Add training images of {worst['class']}, of which only {worst['recall']:.0%} are found.")


REMEDIES = {
    "class": _on_classes,
    "localization": _on_boxes,
    "both": _on_boxes,
    "duplicate": _on_duplicates,
    "background": _on_background,
    "missed": _on_misses,
}
