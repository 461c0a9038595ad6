"""Resolves the `category_id` values of a results file to the data's classes."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Int

from yolojax.data.dataset import Id, Split
from yolojax.data.formats.tfds import COCO_IDS
from yolojax.errors import InputError
from yolojax.inference.classes import pair_names
from yolojax.inference.results_evidence import Evidence, compute_evidence

DATA_IDS = "the data's ids"
ADVICE = "Write each class's name as its category_id"
# What it takes to call a numbering a permutation of the classes, and not a detector's confusion of some.
MIN_PAIR_COUNT, MIN_PAIR_PURITY, MIN_PERMUTED_COUNT, MIN_PERMUTED_FRACTION = 3, 0.7, 8, 0.25

Numbering = tuple[int, ...]
"""The label of each `category_id` that the file uses."""


def get_class_ids(split: Split, classes: Sequence[str]) -> list[Id | None]:
    return [split.class_ids.get(name) if split.class_ids else index for index, name in enumerate(classes)]


def resolve_class_names(names: Sequence[str], classes: Sequence[str]) -> Numbering | None:
    """The label of each of `names`, or None unless all are among `classes`."""
    pairs, labels = pair_names(list(dict.fromkeys(names)), classes), {name: label for label, name in enumerate(classes)}
    return tuple(labels[pairs[name]] for name in names) if pairs.keys() >= set(names) else None


def resolve_category_ids(
    category_ids: Sequence[str],
    matched_categories: Int[np.ndarray, "objects"],
    labels: Int[np.ndarray, "objects"],
    split: Split,
    classes: Sequence[str],
) -> tuple[Numbering, list[str]]:
    """Returns the numbering of `category_ids`, and a warning if it is not the data's own.

    For each sampled object, `labels` has its class, and `matched_categories` the index in `category_ids` of the best
    detection on it, or -1.
    """
    candidates = _list_numberings(category_ids, split, classes)
    is_matched = matched_categories >= 0
    predicted, actual = matched_categories[is_matched], labels[is_matched]
    frequencies = np.bincount(labels, minlength=len(classes)) / max(1, len(labels))

    def compare_numberings(rival: Numbering, default: Numbering) -> Evidence:
        """The `rival` must also beat chance, or a detector that always names one class would get the commonest."""
        rival_labels, default_labels = (np.array(numbering, int)[predicted] for numbering in (rival, default))
        is_disputed = rival_labels != default_labels
        chances, hits = frequencies[rival_labels[is_disputed]], rival_labels == actual
        excess, deviation = hits[is_disputed].sum() - chances.sum(), math.sqrt((chances * (1 - chances)).sum())
        # If all objects have one class, there is no variance, and the sign test alone decides.
        z_score = excess / deviation if deviation else math.inf
        above_chance = Evidence.DECISIVE if z_score >= 2.8 else Evidence.SUGGESTIVE if z_score >= 2 else Evidence.NONE
        return min(above_chance, compute_evidence(hits, default_labels == actual))

    def make_ambiguity_error(first: Numbering, second: Numbering) -> InputError:
        return InputError(
            f"its category_id is ambiguous: it may be {candidates[first]}, or {candidates[second]}. {ADVICE}"
        )

    hit_counts = {numbering: int((np.array(numbering, int)[predicted] == actual).sum()) for numbering in candidates}
    chosen, best = next(iter(candidates)), max(candidates, key=hit_counts.__getitem__)
    if candidates[chosen] == DATA_IDS:
        if (evidence := compare_numberings(best, chosen)) == Evidence.SUGGESTIVE:
            raise make_ambiguity_error(best, chosen)
        chosen = best if evidence == Evidence.DECISIVE else chosen
    else:  # No numbering is the default, so the best must lead every other that would match any object.
        chosen = best
        for other in candidates.keys() - {best}:
            best_hits, other_hits = (np.array(numbering, int)[predicted] == actual for numbering in (best, other))
            if other_hits.any() and not compute_evidence(best_hits, other_hits):
                raise make_ambiguity_error(best, other)

    if all(category_id.isdecimal() for category_id in category_ids):
        _check_not_permuted(category_ids, chosen, predicted, actual, classes)
    warning = f"Its category_id does not fit the data's ids, and is read as {candidates[chosen]}."
    return chosen, [] if candidates[chosen] == DATA_IDS else [warning]


def _list_numberings(category_ids: Sequence[str], split: Split, classes: Sequence[str]) -> dict[Numbering, str]:
    """The distinct numberings that have all of `category_ids`, with their descriptions. The data's own is first."""
    labels = {name: label for label, name in enumerate(classes)}
    data_ids = {str(class_id): labels[name] for class_id, name in split.class_aliases.items()}
    data_ids |= {str(one): label for label, one in enumerate(get_class_ids(split, classes)) if one is not None}
    numeric_ids = dict(sorted((int(key), label) for key, label in data_ids.items() if key.isdecimal()))
    annotated_labels = {label for sample in split.samples for label in sample.annotation.labels.tolist()}

    def number_from(start: int, ordered_labels: Iterable[int]) -> dict[str, int]:
        return {str(index): label for index, label in enumerate(ordered_labels, start)}

    tables = {DATA_IDS: data_ids}
    if named := resolve_class_names(category_ids, classes):
        tables["the classes' names"] = dict(zip(category_ids, named, strict=True))
    for start in (0, 1):
        tables[f"the classes' positions from {start}"] = number_from(start, range(len(classes)))
    for offset in (-1, 1):  # Ultralytics adds 1. Roboflow's COCO files have a parent category 0 that its others lack.
        tables[f"the data's ids {offset:+}"] = {str(key + offset): label for key, label in numeric_ids.items()}
    for start in (0, 1):
        tables[f"the positions from {start} in the order of the data's ids"] = number_from(start, numeric_ids.values())
        annotated = (label for label in numeric_ids.values() if label in annotated_labels)
        tables[f"the positions from {start} among the annotated classes"] = number_from(start, annotated)
    if len(classes) == len(COCO_IDS):
        tables["COCO's ids from 1 to 90"] = {str(coco_id): label for label, coco_id in enumerate(COCO_IDS)}

    candidates: dict[Numbering, str] = {}
    for description, table in tables.items():
        if table.keys() >= set(category_ids):
            candidates.setdefault(tuple(table[category_id] for category_id in category_ids), description)
    if not candidates:
        raise InputError(f"the data has no class with category_id {min(set(category_ids) - data_ids.keys())}")
    return candidates


def _check_not_permuted(
    category_ids: Sequence[str],
    numbering: Numbering,
    predicted: Int[np.ndarray, "matches"],
    actual: Int[np.ndarray, "matches"],
    classes: Sequence[str],
) -> None:
    """Raises if several ids each correspond one to one with another class than `numbering` gives them."""
    category_counts, label_counts = np.bincount(predicted), np.bincount(actual)
    permuted = [
        (count, category, label)
        for (category, label), count in Counter(zip(predicted.tolist(), actual.tolist(), strict=True)).items()
        if numbering[category] != label
        and count >= max(MIN_PAIR_COUNT, MIN_PAIR_PURITY * max(category_counts[category], label_counts[label]))
    ]
    permuted_count = sum(count for count, _, _ in permuted)
    if len(permuted) > 1 and permuted_count >= max(MIN_PERMUTED_COUNT, MIN_PERMUTED_FRACTION * len(actual)):
        count, category, label = max(permuted)
        raise InputError(
            f"its category_id numbers the classes in another order than the data: {count} of"
            f" {category_counts[category]} matched detections with category_id {category_ids[category]} are on"
            f" {classes[label]!r}, but that id is {classes[numbering[category]]!r}. {ADVICE}"
        )
