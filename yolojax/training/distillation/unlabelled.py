"""Unlabelled images, and the pseudo-labels that a teacher gives them."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from yolojax.config.keys import DataConfig
from yolojax.data.clips import strip_directories
from yolojax.data.copies import find_copies
from yolojax.data.dataset import Dataset, Sample, Split, annotate
from yolojax.data.formats.entries import Entry, assemble
from yolojax.data.groups import assign_groups
from yolojax.data.looks import strip_extent
from yolojax.errors import InputError
from yolojax.inference.detector import build_detector
from yolojax.inference.input_files import list_input_files
from yolojax.models.loading import StoredModel

log = logging.getLogger(__name__)


def read_unlabelled_images(directory: str, options: DataConfig, train: Split, scored: Sequence[Split]) -> Split:
    """Returns the images in `directory`, without copies of those in `train` or `scored`, or in a group of `scored`."""
    files = list_input_files(directory, None)
    if files.video_paths:
        raise InputError(f"{min(files.video_paths)}: is a video, but only images can be used.")
    split = _probe_images(directory, tuple((path, os.stat(path).st_mtime_ns) for path in files.paths))
    if (problems := [*files.errors, *split.problems]) and not options.skip_bad:
        raise InputError(f"{problems[0]}\nSet data.skip_bad=true to leave out the {len(problems)} unreadable file(s).")
    labelled = [mark._replace(look=strip_extent(mark.look)) for known in (train, *scored) for mark in known.marks]
    excluded = set(find_copies(labelled, split.marks))
    scored_groups = {strip_directories(sample.group) for known in scored for sample in known.samples if sample.group}
    groups = [strip_directories(sample.group) for sample in assign_groups(split, options.group).samples]
    excluded |= {index for index, group in enumerate(groups) if group in scored_groups}
    samples = tuple(sample for index, sample in enumerate(split.samples) if index not in excluded)
    if not samples:
        raise InputError(f"{directory}: holds no images other than those of {train.name!r} and {scored[0].name!r}.")
    if excluded:
        log.info("%s: %d image(s) are left out as labelled, or in a group that is scored.", directory, len(excluded))
    return Split(split.name, samples)


@lru_cache(maxsize=2)  # Every trial of a sweep reads the same files.
def _probe_images(directory: str, files: tuple[tuple[str, int], ...]) -> Split:
    """`files` holds each path with its modification time."""
    return assemble("unlabelled", [Entry(path, label_file="") for path, _ in files], (), directory)


def add_pseudo_labels(teacher: StoredModel, samples: Sequence[Sample], dataset: Dataset, score: float) -> list[Sample]:
    """Detections with at least `score` become objects, and those with at least half of it become ignored objects."""
    detector = build_detector(teacher._replace(config=teacher.config.override({"eval.score": score / 2})))
    labels = np.array([dataset.classes.index(name) if name in dataset.classes else -1 for name in teacher.classes])
    labelled = []
    for sample, detections in zip(samples, detector.detect_split(samples, detector.room), strict=True):
        kept = detections.only(labels[detections.labels] >= 0)
        annotation = annotate(kept.boxes, labels[kept.labels], difficult=kept.scores < score)
        landmarks = np.zeros((len(kept.boxes), len(dataset.landmarks), 3), np.float32) if dataset.landmarks else None
        labelled.append(replace(sample, annotation=replace(annotation, landmarks=landmarks)))
    return labelled
