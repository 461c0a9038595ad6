"""The layout of Pascal VOC's devkit."""

import logging
import os
import re

from yolojax.data.dataset import Dataset
from yolojax.data.formats import pairing
from yolojax.data.formats.entries import Entry, pool
from yolojax.data.formats.files import Files, normalised, read_lines
from yolojax.data.formats.loose import ImageIndex, Listed
from yolojax.data.formats.per_image import VOC, list_images, named_classes, split_readers
from yolojax.data.limits import LARGEST_LIST
from yolojax.data.splits import role
from yolojax.errors import InputError

log = logging.getLogger(__name__)


def find_devkit(folder: str, files: Files) -> Dataset | None:
    """JPEGImages/ and Annotations/, at any depth. VOC2007 and VOC2012 side by side are pooled."""
    roots = [
        root
        for root in files.walk(folder)
        if "JPEGImages" in files.listing(root).folders and files.with_suffix(os.path.join(root, "Annotations"), ".xml")
    ]
    roots = [root for root in roots if root.count(os.sep) == roots[0].count(os.sep)]
    names = [os.path.basename(root) for root in roots]
    if not roots or (len(roots) > 1 and any(map(role, names))):  # With train/ and test/, the folders are the splits.
        return None
    if len(set(names)) < len(roots) or (len(roots) > 1 and not all(re.fullmatch(r"VOC\d{4}", name) for name in names)):
        raise InputError(f"{folder}: holds several data sets. Name one of {', '.join(roots)}.")

    listings = [_list_devkit(root, files) for root in roots]
    classes = named_classes(split for listing in listings for split in listing.values())
    sets = {
        name: split_readers(listing, classes, os.path.join(root, "JPEGImages"))
        for name, root, listing in zip(names, roots, listings, strict=True)
    }
    return Dataset(folder, VOC.name, classes, pool(sets) if len(sets) > 1 else sets[names[0]])


def _list_devkit(root: str, files: Files) -> dict[str, Listed]:
    images, annotations = os.path.join(root, "JPEGImages"), os.path.join(root, "Annotations")
    entries, problems = list_images(VOC, root, pairing.images_under(files.walk(images), files), files, [annotations])
    by_id = {normalised(os.path.splitext(os.path.relpath(entry.image, images))[0]): entry for entry in entries}
    lists = files.by_stem(os.path.join(root, "ImageSets", "Main"), (".txt",))
    index = ImageIndex(list(by_id))
    if splits := {name: split for name, paths in lists.items() if (split := _read_list(paths[0], by_id, index))}:
        return splits

    annotated = [entry for _, entry in sorted(by_id.items()) if entry.label_file or entry.problems]
    if bare := len(by_id) - len(annotated):
        log.warning("%s: %d images have no XML file and are in no split's list, so they are not used.", images, bare)
    return {"train": Listed(annotated, problems)}


def _read_list(path: str, by_id: dict[str, Entry], index: ImageIndex) -> Listed | None:
    """An image's id is its path in JPEGImages/ without the extension. Its last part will do if no other has it."""
    lines = [(number, normalised(line).replace("\\", "/")) for number, line in read_lines(path, LARGEST_LIST)]
    # The devkit's lists for each class, such as cat_train.txt, end every line in a flag.
    if all(line not in by_id and line.split()[1:] in (["-1"], ["0"], ["1"]) for _, line in lines):
        return None
    found, missing = index.match(path, lines, from_anywhere=False)
    return Listed([by_id[known] for known in sorted(found)], missing)
