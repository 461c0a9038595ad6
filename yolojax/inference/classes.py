"""Matching a run's classes with those of other data, by name."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from yolojax.errors import InputError
from yolojax.records import Detections

log = logging.getLogger(__name__)

# VOC's names, which Darknet also gives to COCO's classes.
SYNONYMS = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}


class Matching(NamedTuple):
    numbers: Int[np.ndarray, "classes"]  # The data's number for each of the run's classes, or -1.
    only_detected: list[str]
    only_labelled: list[str]

    def renumber(self, found: Detections) -> Detections:
        labels = self.numbers[found.labels]
        return replace(found, labels=labels).only(labels >= 0)

    def inverse(self, labelled: int) -> Int[np.ndarray, "labelled"]:
        """The run's number for each of the data's classes, or -1."""
        numbers, known = np.full(labelled, -1), self.numbers >= 0
        numbers[self.numbers[known]] = np.flatnonzero(known)
        return numbers


def pair_names(ours: Sequence[str], theirs: Sequence[str]) -> dict[str, str]:
    """Equal names first. Of the rest, those that differ only in case, spacing or a known synonym. Says what it did."""
    known = set(theirs)
    pairs = {name: name for name in ours if name in known}
    own, other = (_by_spelling([name for name in names if name not in pairs]) for names in (ours, theirs))
    if alike := {name: other[spelling] for spelling, name in own.items() if spelling in other}:
        log.info("Taken as one class: %s.", ", ".join(f"{one!r} and {two!r}" for one, two in alike.items()))
    return pairs | alike


def match_classes(detected: Sequence[str], labelled: Sequence[str]) -> Matching:
    position, pairs = {name: index for index, name in enumerate(labelled)}, pair_names(detected, labelled)
    if not pairs:
        raise InputError(f"The run detects {list(detected)}, and the data labels none of them: {list(labelled)}.")

    matched = set(pairs.values())
    matching = Matching(
        np.array([position[pairs[name]] if name in pairs else -1 for name in detected]),
        [name for name in detected if name not in pairs],
        [name for name in labelled if name not in matched],
    )
    if matching.only_detected:
        log.warning("The data has no labels for %s, so those detections are not scored.", matching.only_detected)
    if matching.only_labelled:
        log.warning("The run does not detect %s, so those classes score 0.", matching.only_labelled)
    return matching


def _by_spelling(names: Sequence[str]) -> dict[str, str]:
    """Without the names that only their spelling tells apart."""
    plain = [re.sub(r"[\s_-]+", "", name.casefold()) for name in names]
    spellings = [SYNONYMS.get(one, one) for one in plain]
    counts = Counter(spellings)
    return {spelling: name for spelling, name in zip(spellings, names, strict=True) if counts[spelling] == 1}
