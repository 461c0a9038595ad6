"""From what `--data=` says to a data set."""

import os
from dataclasses import replace
from functools import cache, partial

from yolojax.data import memory
from yolojax.data.dataset import Dataset
from yolojax.data.formats import coco, cvat, tfds, unread, voc, yolo
from yolojax.data.formats.files import Files
from yolojax.data.formats.per_image import LABELME, VOC, find_named
from yolojax.data.limits import MOST_CLASSES
from yolojax.data.splits import with_roles
from yolojax.data.synthetic import streets
from yolojax.errors import InputError
from yolojax.filesystem import PathLike

BY_INDEX_FILE = {
    ".json": coco.read_file,
    ".yaml": yolo.read_yaml,
    ".yml": yolo.read_yaml,
    ".data": yolo.read_darknet,
    ".xml": cvat.read_file,
}

# A folder may hold its labels in two forms. One that says more about splits and classes comes first.
BY_CONTENT = (
    *(voc.find_devkit, tfds.find, yolo.find_index, coco.find),
    *(partial(find_named, VOC), cvat.find, yolo.find_loose, partial(find_named, LABELME)),
)


def open_dataset(source: PathLike | Dataset) -> Dataset:
    if isinstance(source, Dataset):
        return source
    source = str(source)
    if source == memory.SOURCE:
        raise InputError("The run's data was in memory. Give it again: from Python as data=, or with --data.")
    if source == streets.NAME:
        return streets.make_streets()
    if source.startswith(tfds.PREFIX):
        return tfds.open_named(source)
    given, files = os.path.abspath(os.path.expanduser(source)), Files()
    folder, name = (given, "") if os.path.isdir(given) else os.path.split(given)  # An index file may be a link.
    path = os.path.normpath(os.path.join(os.path.realpath(folder), name))
    if not os.path.exists(path):
        raise InputError(f"{source}: no such folder or file. The data is a path, tfds:NAME, or {streets.NAME!r}.")
    if os.path.basename(path) == tfds.INFO:
        path = os.path.dirname(path)

    if os.path.isdir(path):
        dataset = _recognise(path, files)
    else:
        read = BY_INDEX_FILE.get(os.path.splitext(path)[1].lower())
        dataset = read(path, files) if read else None
    if dataset is None:
        why = unread.explain(files.with_suffix(path, "") if os.path.isdir(path) else [path])
        read_ones = "COCO JSON, YOLO text, VOC XML, CVAT XML, LabelMe JSON or a prepared TFDS set"
        raise InputError(f"{source}: holds no labels as {read_ones}. {why}".strip())
    if len(dataset.classes) > MOST_CLASSES:
        raise InputError(f"{dataset.source}: has {len(dataset.classes):,} classes, and the limit is {MOST_CLASSES:,}.")
    return with_source(dataset, path)


def with_source(dataset: Dataset, source: str) -> Dataset:
    @cache
    def read_landmarks() -> Dataset | None:
        return (found := dataset.read_landmarks()) and replace(found, source=source)

    return replace(dataset, source=source, read_landmarks=read_landmarks)


def _recognise(folder: str, files: Files) -> Dataset | None:
    """A format with only an evaluation split yields to one that also has the training split."""
    first = None
    for dataset in filter(None, (find(folder, files) for find in BY_CONTENT)):
        splits = with_roles(dataset, "train", "trainval"), with_roles(dataset, "val", "test")
        if all(splits) or (first is None and not splits[1]):
            return dataset
        first = first or dataset
    return first
