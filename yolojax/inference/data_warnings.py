"""The data warnings of a stored run, for whichever split it is scored on."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from yolojax.data.cautions import find_cautions
from yolojax.data.cutting.crops import as_crops
from yolojax.data.dataset import Dataset, Sample, Split, annotate
from yolojax.data.formats import tfds
from yolojax.data.groups import grouped
from yolojax.data.sources import open_dataset
from yolojax.data.splits import named_split, remove_slices
from yolojax.errors import InputError
from yolojax.inference.classes import pair_names
from yolojax.inference.detector import Detector
from yolojax.models.builders import build_canvas
from yolojax.store.run_directory import RunDirectory


def compute_data_warnings(run: RunDirectory, detector: Detector, dataset: Dataset, scored: Split) -> list[str]:
    """Compares `scored`, a split of `dataset`, with the images that `run` trained on."""
    record, config = run.read_record(), detector.config
    labels = {name: label for label, name in enumerate(dataset.classes)}
    run_labels = {name: labels[paired] for name, paired in pair_names(detector.classes, dataset.classes).items()}
    options, warnings = record["config"]["data"], list[str]()
    if train := None if record["imported"] else _read_training_split(run, options, config.data.group, dataset):
        split, classes = train
        split = _renumber(split, [run_labels.get(name, -1) for name in classes])
        split = as_crops(split) if options["crops"] else split
    else:
        split = _make_placeholder_split(run, options, config.data.group, list(run_labels.values()))
        if not record["imported"]:
            warnings.append(
                f"The run's training images are not available at {options['source']}, so it is not checked that each of"
                " its classes had training objects."
            )
    cautions = find_cautions(dataset.classes, split, scored, build_canvas(config), config.tile)
    return list(dict.fromkeys([*cautions, *warnings]))


def list_recorded_images(run: RunDirectory, split_name: str | None, *, has_crops: bool) -> list[str]:
    """The names of the whole images that `run` recorded for `split_name`."""
    names = run.read_digests().get(split_name or "", {})
    return list(dict.fromkeys(name.rpartition("#")[0] if has_crops else name for name in names))


def _read_training_split(
    run: RunDirectory, options: Mapping[str, Any], group_pattern: str | None, scored_dataset: Dataset
) -> tuple[Split, Sequence[str]] | None:
    """The recorded training images and their class names, from the run's source or, if that moved, the scored data."""
    name, source = options["train_split"], options["source"]
    image_names = list_recorded_images(run, name, has_crops=options["crops"])
    checksums = run.read_images()["checksums"].get(name, {})
    # Opening a `tfds:` source that is no longer prepared would download it.
    is_other = source != scored_dataset.source and not source.startswith(tfds.PREFIX)
    for candidate in [source, scored_dataset] if is_other else [scored_dataset]:
        try:
            dataset = grouped(open_dataset(candidate), group_pattern)
            split = named_split(dataset, remove_slices(name))
        except InputError:
            continue
        samples = {one.name: one for one in split.samples if checksums.get(one.name, one.checksum) == one.checksum}
        if image_names and samples.keys() >= set(image_names):
            return replace(split, name=name, samples=[samples[image] for image in image_names]), dataset.classes
    return None


def _renumber(split: Split, new_labels: Sequence[int]) -> Split:
    """Gives each object its class's entry in `new_labels`, and drops it if that is -1."""
    if list(new_labels) == list(range(len(new_labels))):
        return split
    table, samples = np.array(new_labels, np.int32), []
    for sample in split.samples:
        labels = table[sample.annotation.labels]
        samples.append(replace(sample, annotation=replace(sample.annotation, labels=labels).only(labels >= 0)))
    return replace(split, samples=samples)


def _make_placeholder_split(
    run: RunDirectory, options: Mapping[str, Any], group_pattern: str | None, labels: Sequence[int]
) -> Split:
    """A training split of what the run's record proves: the images' names, and one large object of each of `labels`."""
    name, pixels = options["train_split"] or "train", np.zeros((1, 1, 3), np.uint8)
    with_objects = Sample("", (1, 1), annotate([(0, 0, 1, 1)] * len(labels), labels), pixels.view, 0, "")
    empty = replace(with_objects, annotation=annotate([], []))
    names = list_recorded_images(run, name, has_crops=options["crops"]) or [""]
    split = Split(name, [replace(empty if index else with_objects, name=image) for index, image in enumerate(names)])
    return grouped(Dataset("", "", (), {name: lambda: split}), group_pattern).readers[name]()
