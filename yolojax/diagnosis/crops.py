"""Mistakes as crops of their images, with the labels around them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, zip_longest
from typing import NamedTuple

import numpy as np

from yolojax.data.images import encode_jpeg
from yolojax.data.pixel_range import to_bytes
from yolojax.diagnosis.findings import Findings
from yolojax.diagnosis.mistakes import CONFUSED, Miss
from yolojax.drawing import outline, resized
from yolojax.records import Annotation, Image

SIDE, CONTEXT, SMALLEST_VIEW = 256, 1.8, 64  # A crop shows that many times its box, and at least so many pixels.
MOST_CROPS, MOST_FROM_AN_IMAGE = 12, 2
LABEL, OTHER_LABEL, DETECTION = (40, 255, 80), (255, 255, 255), (255, 40, 200)

CAPTIONS = {
    "localization": "a poor box",
    "both": "a poor box of the wrong class",
    "duplicate": "a duplicate",
    "background": "no label here",
}


class Subject(NamedTuple):
    image: int
    label: list[float] | None
    found: list[float] | None
    caption: str


class Crop(NamedTuple):
    jpeg: bytes
    caption: str
    image_name: str


def galleries(findings: Findings) -> dict[str, list[Crop]]:
    """The most confident false positives and confusions, and each class's largest misses."""
    wrong = (
        Subject(
            one.image, None, one.found.corners, f"{one.found.class_name} {one.found.score:.2f}: {CAPTIONS[one.kind]}"
        )
        for one in findings.false_positives
        if one.kind in CAPTIONS
    )
    confused = (
        Subject(
            image, label.corners, found.corners, f"{label.class_name}: taken for {found.class_name} {found.score:.2f}"
        )
        for image, label, found in findings.confusions
    )
    subjects = {
        "false positives": _varied(wrong),
        "misses": _varied(map(_of_miss, _class_by_class([one for one in findings.misses if one.cause != CONFUSED]))),
        "confusions": _varied(confused),
    }
    by_image, crops = defaultdict(list), {}
    for gallery, own in subjects.items():
        for position, subject in enumerate(own):
            by_image[subject.image].append((gallery, position))
    for image, places in by_image.items():  # So that each is decoded once, and none is kept.
        sample = findings.evaluation.split.samples[image]
        pixels = to_bytes(sample.read(), findings.evaluation.detector.config.pixel_range)
        for gallery, position in places:
            subject = subjects[gallery][position]
            jpeg = encode_jpeg(_crop(pixels, sample.annotation, subject))
            crops[gallery, position] = Crop(jpeg, subject.caption, sample.name)
    return {gallery: [crops[gallery, position] for position in range(len(own))] for gallery, own in subjects.items()}


def _class_by_class(misses: Sequence[Miss]) -> Iterable[Miss]:
    """Each class's first, then each one's second, so that a class of small objects shows too."""
    by_class = defaultdict(list)
    for miss in misses:
        by_class[miss.label.class_name].append(miss)
    return filter(None, chain.from_iterable(zip_longest(*by_class.values())))


def _of_miss(miss: Miss) -> Subject:
    found, caption = miss.nearest, f"{miss.label.class_name}: {miss.cause}"
    if not found:
        return Subject(miss.image, miss.label.corners, None, caption)
    return Subject(miss.image, miss.label.corners, found.corners, f"{caption} ({found.score:.2f})")


def _varied(subjects: Iterable[Subject]) -> list[Subject]:
    """One crowded image must not fill a gallery."""
    chosen, uses = list[Subject](), Counter[int]()
    for subject in subjects:
        uses[subject.image] += 1
        if uses[subject.image] <= MOST_FROM_AN_IMAGE and len(chosen) < MOST_CROPS:
            chosen.append(subject)
    return chosen


def _crop(image: Image, truth: Annotation, subject: Subject) -> Image:
    corners = np.reshape([box for box in (subject.label, subject.found) if box], (-1, 2))
    size = np.array(image.shape[1::-1])
    view = np.minimum(max(SMALLEST_VIEW, int(CONTEXT * np.ptp(corners, axis=0).max())), size)
    left, top = start = ((corners.min(0) + corners.max(0) - view) / 2).clip(0, size - view).astype(int)
    crop, factor = resized(image[top : top + view[1], left : left + view[0]], SIDE)
    layers = (truth.boxes, OTHER_LABEL, 1), ([subject.label], LABEL, 2), ([subject.found], DETECTION, 2)
    for boxes, colour, line in layers:
        for box in (box for box in boxes if box is not None):
            outline(crop, (np.asarray(box) - np.tile(start, 2)) * factor, colour, line)
    return crop
