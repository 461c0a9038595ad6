"""Finds the images of a split that a model was trained on, in its own run or in the runs that it started from."""

import base64
from collections.abc import Sequence
from functools import lru_cache

from yolojax.data.copies import Mark, find_copies
from yolojax.data.dataset import Split
from yolojax.store.run_directory import RunDirectory


@lru_cache(maxsize=8)  # Every trial of a sweep passes the same arguments.
def count_trained_on(training_images: tuple[Mark, ...], split: Split) -> int:
    # Up to format 3, a run kept only digests of lengths and labels, which say little of an image with no objects.
    names = {image.name for image in training_images}
    by_digest = [
        Mark(sample.name, digest if len(sample.annotation.boxes) or sample.name in names else "")
        for sample, digest in zip(split.samples, split.digests.values(), strict=True)
    ]
    return len({index % len(by_digest) for index in find_copies(training_images, [*split.marks, *by_digest])})


def read_training_images(run: RunDirectory) -> tuple[Mark, ...]:
    if (rows := run.read_images()["trained_on"]) is not None:
        return tuple(Mark(name, checksum, base64.b64decode(signature)) for name, checksum, signature in rows)
    digests = run.read_digests().get(run.read_record()["config"]["data"]["train_split"], {})
    return tuple(Mark(name, digest) for name, digest in digests.items())


def serialize_images(training_images: Sequence[Mark]) -> list[tuple[str, str, str]]:
    return [(name, checksum, base64.b64encode(signature).decode()) for name, checksum, signature in training_images]
