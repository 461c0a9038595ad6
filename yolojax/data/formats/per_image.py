"""The formats that have one label file for each image, read together so that no image's labels are overlooked."""

import os
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from typing import NamedTuple

from yolojax.data.dataset import Dataset, SplitReaders
from yolojax.data.formats import labelme, pairing, voc_xml
from yolojax.data.formats.entries import Entry, assemble
from yolojax.data.formats.files import Files, might_start_with, normalised
from yolojax.data.formats.loose import Listed, into_splits
from yolojax.data.formats.yolo_text import TextReader


class Kind(NamedTuple):
    name: str
    suffix: str
    read: pairing.LabelReader
    stated_image: Callable[[str], str] = lambda _: ""  # The name that a label file gives its image.
    sign: bytes = b""  # Tells its files from those of the same suffix that other programs leave beside an image.


VOC = Kind("VOC XML", ".xml", voc_xml.read_xml, voc_xml.stated_image)
LABELME = Kind("LabelMe JSON", ".json", labelme.read_labelme, labelme.stated_image, b'"shapes"')
YOLO = Kind("YOLO text", ".txt", TextReader(None))


def find_named(kind: Kind, folder: str, files: Files) -> Dataset | None:
    """Label files that name their classes, with no index file."""
    if not files.with_suffix(folder, kind.suffix):
        return None
    entries, problems = list_images(kind, folder, pairing.images_under(files.walk(folder), files), files)
    if not any(one.rows or (one.label_file and might_start_with(one.label_file, kind.sign)) for one in entries):
        return None
    listing = into_splits(folder, entries, files)
    classes = named_classes(listing.values())
    return Dataset(folder, kind.name, classes, split_readers(listing, classes, folder), problems)


def list_images(
    kind: Kind, root: str, images: Sequence[str], files: Files, places: Sequence[str] | None = None
) -> Listed:
    """The images with their labels, and the label files under `places`, or `root`, whose image is missing."""
    entries = pairing.pair(images, files, kind.suffix, kind.read)
    pairing.pair_nearby(entries, root, files, kind.suffix, kind.read)
    taken = {entry.label_file for entry in entries}
    orphans = pairing.unpaired([root] if places is None else places, files, kind.suffix, kind.read)
    orphans = _pair_as_stated(kind, entries, [one for one in orphans if one.label_file not in taken], files)
    readers = {one.suffix: one.read for one in (VOC, LABELME, YOLO, kind)}
    pairing.question_background(entries, root, files, readers)
    return Listed(entries, pairing.missing_images(orphans, [root, *(places or ())], files))


def named_classes(splits: Iterable[Listed]) -> tuple[str, ...]:
    return tuple(sorted({row.name for split in splits for entry in split.entries for row in entry.rows}))


def split_readers(listing: dict[str, Listed], classes: Sequence[str], root: str) -> SplitReaders:
    return {
        name: cache(partial(assemble, name, split.entries, classes, root, split.problems))
        for name, split in listing.items()
    }


def _pair_as_stated(kind: Kind, entries: Sequence[Entry], orphans: Sequence[Entry], files: Files) -> list[Entry]:
    """Only a file that is left over is asked for the name of its image, which is often stale. Gives the rest."""
    bare = {
        (place, normalised(os.path.basename(entry.image))): entry
        for entry in (entries if orphans else ())
        if entry.label_file is None
        for place in files.label_folders(os.path.dirname(entry.image))
    }
    rest = []
    for orphan in orphans:
        path = str(orphan.label_file)
        name = kind.stated_image(path).replace("\\", "/").rpartition("/")[2]
        if (entry := bare.get((os.path.dirname(path), normalised(name)))) and entry.label_file is None:
            pairing.read_labels(entry, path, kind.read)
        else:
            rest.append(orphan)
    return rest
