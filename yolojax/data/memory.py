"""A data set that is already in memory. Its boxes are checked as those of files are."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from yolojax.data.dataset import Dataset, Sample, Split
from yolojax.data.formats.entries import Entry, Row, check_pixels, make_annotation, make_sample
from yolojax.data.images import checked_pixels, header_of
from yolojax.errors import InputError, Problem

SOURCE = "<memory>"

Example = tuple[ArrayLike, ArrayLike, Sequence[int | str]]


def make_dataset(classes: Sequence[str], **splits: Iterable[Example]) -> Dataset:
    """Each split, such as `train` and `val`, is of (image, boxes, labels).

    An image is an RGB array, which is copied. Boxes are (x1, y1, x2, y2) in its pixels. Labels are numbers or names.
    """
    names = tuple(classes)
    if isinstance(classes, str) or not all(isinstance(one, str) for one in names) or len(set(names)) < len(names):
        raise InputError(f"classes must be a list of different names, not {classes!r}.")
    read = {name: _read_split(name, examples, names) for name, examples in splits.items()}
    return Dataset(SOURCE, "in memory", names, {name: partial(read.__getitem__, name) for name in read})


def _read_split(name: str, examples: Iterable[Example], classes: tuple[str, ...]) -> Split:
    samples: list[Sample] = []
    problems: list[Problem] = []
    numbers = {known: number for number, known in enumerate(classes)}
    for index, example in enumerate(examples):
        entry = Entry(f"{name}[{index}]")
        try:
            image, boxes, labels = example
            pixels, entry.rows = checked_pixels(image).copy(), _rows(boxes, labels, classes)
        except (ValueError, TypeError) as error:
            raise InputError(f"{entry.image}: is not a sound (image, boxes, labels). {error}") from None
        header = header_of(pixels, pixels.tobytes())
        if annotation := make_annotation(entry, header, numbers):
            samples.append(make_sample(entry, f"{name}/{index}", header, annotation, partial(np.asarray, pixels)))
        problems += entry.problems
    return Split(name, samples, problems)


def _rows(boxes: ArrayLike, labels: Any, classes: tuple[str, ...]) -> list[Row]:
    corners, labels = np.asarray(boxes, float), np.asarray(labels).tolist()
    if (corners.size or labels) and corners.shape != (len(labels), 4):
        raise ValueError(f"Its boxes have the shape {corners.shape}, and it has {len(labels)} labels.")
    rows = []
    for number, (box, label) in enumerate(zip(corners.tolist(), labels, strict=True)):
        if label not in classes and label not in range(len(classes)):
            raise ValueError(f"The label {label!r} is none of its {len(classes)} classes.")
        check_pixels(box)
        rows.append(Row(label if label in classes else classes[int(label)], box, where=f"box {number}"))
    return rows
