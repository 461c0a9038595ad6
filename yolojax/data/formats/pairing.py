"""Pairing images with label files of the same stem, for the formats that have one file for each image."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import cache

from yolojax.data.decoding import describe_unsupported_suffix
from yolojax.data.formats.entries import Entry
from yolojax.data.formats.files import BadFileError, Files, might_start_with, normalised
from yolojax.data.splits import role, role_in
from yolojax.errors import Problem

OF_LABELS = re.compile(r"^(?!.*pred).*(label|annot|xml|txt|json|box|yolo|truth|\b(gt|ann)\b)", re.IGNORECASE)

LabelReader = Callable[[Entry, str], None]
"""Adds a label file's rows and problems to its entry."""


def pair(images: Iterable[str], files: Files, suffix: str, read: LabelReader) -> list[Entry]:
    """An image with no label file has no objects."""
    entries, tables = [], {}
    for image in images:
        folder, name = os.path.split(image)
        if folder not in tables:
            tables[folder] = [files.by_stem(one, (suffix,)) for one in files.label_folders(folder)]
        stem = stem_of(name)
        entry = Entry(image)
        if found := [table[key][0] for key in (normalised(name), stem) for table in tables[folder] if key in table]:
            read_labels(entry, found[0], read)
            twins = files.images_in(folder).get(stem, [])
            if len(twins) > 1 and normalised(os.path.basename(found[0]))[: -len(suffix)] == stem:
                entry.complain(f"could label {' or '.join(map(os.path.basename, twins))}. Keep one of them")
        if found or not name.lower().endswith(".gif"):  # A bare one is mostly a README's animation.
            entries.append(entry)
    return entries


def read_labels(entry: Entry, path: str, read: LabelReader) -> None:
    entry.label_file = path
    try:
        read(entry, path)
    except BadFileError as error:
        entry.problems.append(error.problem)


def images_under(folders: Iterable[str], files: Files) -> list[str]:
    return [path for folder in folders for paths in files.images_in(folder).values() for path in paths]


def pair_nearby(entries: Sequence[Entry], root: str, files: Files, suffix: str, read: LabelReader) -> None:
    """Gives bare images the unused files of their stems in a folder of labels nearby, where no other image could."""
    bare = [entry for entry in entries if entry.label_file is None]
    unused = {path for paths in _unused([root], files, suffix).values() for path in paths} if bare else set()
    labelled = {os.path.dirname(entry.image) for entry in entries if entry.label_file}

    @cache
    def branches(fork: str) -> list[str]:
        return [os.path.join(fork, name) for name in files.listing(fork).folders if OF_LABELS.search(name)]

    @cache
    def at_any_depth(branch: str) -> dict[str, list[str]]:
        return _unused([branch], files, suffix)

    @cache
    def tables(images: str) -> list[Mapping[str, list[str]]]:
        """Subfolders on both sides must match. Images with some labels in the usual place have the rest below it."""
        found: list[Mapping[str, list[str]]] = []
        parts = os.path.relpath(images, root).split(os.sep)
        for depth in range(len(parts)) if ".." not in parts else ():
            tail = parts[depth + 1 :]
            for branch in branches(os.path.join(root, *parts[:depth])):
                if images not in labelled or branch in files.label_folders(images):
                    places = [os.path.join(branch, *tail), branch]
                    found += [files.by_stem(one, (suffix,)) for one in places] if tail else [at_any_depth(branch)]
        return found

    def is_for(path: str, image: str) -> bool:
        theirs, ours = (role(role_in(os.path.relpath(os.path.dirname(one), root))) for one in (path, image))
        return path in unused and theirs in (None, ours)

    claims = defaultdict(list)
    for entry in bare if unused else ():
        near = (path for table in tables(os.path.dirname(entry.image)) for path in table.get(stem_of(entry.image), []))
        if len(own := [path for path in near if is_for(path, entry.image)]) == 1:
            claims[own[0]].append(entry)
    for path, rivals in claims.items():
        for entry in rivals:
            read_labels(entry, path, read)
            if len(rivals) > 1:
                entry.complain(f"could label {rivals[0].image} or {rivals[1].image}. Name the right folder images/")


def unpaired(
    roots: Iterable[str], files: Files, suffix: str, read: LabelReader, stems: Container[str] | None = None
) -> list[Entry]:
    """Label files that hold objects, and that no image under `roots` pairs with. Their `image` is empty."""
    orphans = []
    for stem, paths in _unused(roots, files, suffix).items():
        for path in paths if stems is None or stem in stems else ():
            orphans.append(Entry(""))
            read_labels(orphans[-1], path, read)
    return [orphan for orphan in orphans if orphan.rows]


def _unused(roots: Iterable[str], files: Files, suffix: str) -> dict[str, list[str]]:
    """By stem, the label files that lie in none of the usual places for an image of their name."""
    folders = dict.fromkeys(folder for root in roots for folder in files.walk(root))
    places = {place: table for place in folders if (table := files.by_stem(place, (suffix,)))}
    taken: dict[str, set[str]] = defaultdict(set)
    for folder in filter(files.images_in, folders) if places else ():
        names = [normalised(os.path.basename(image)) for image in images_under([folder], files)]
        for place in files.label_folders(folder):
            taken[place].update(files.images_in(folder), names)
    unused = defaultdict(list)
    for place, table in places.items():
        for stem in (one for one in table if one not in taken[place]):
            unused[stem].append(table[stem][0])
    return unused


def missing_images(orphans: Sequence[Entry], roots: Iterable[str], files: Files) -> list[Problem]:
    """A problem for each of `orphans`. It names the file of another type under `roots` that has the image's stem."""
    label_directories = {os.path.dirname(str(orphan.label_file)) for orphan in orphans}
    other_files = {
        (label_directory, stem_of(name)): os.path.join(directory, name)
        for root in (roots if orphans else ())
        for directory in files.walk(root)
        for label_directory in label_directories.intersection(files.label_folders(directory))
        for name in files.listing(directory).files
        if os.path.splitext(name)[1].lower() not in ("", ".txt", ".xml", ".json", ".bak")
    }
    problems = []
    for label_file in (str(orphan.label_file) for orphan in orphans):
        if path := other_files.get((os.path.dirname(label_file), stem_of(label_file))):
            problems.append(Problem(path, None, describe_unsupported_suffix(path)))
        else:
            problems.append(Problem(label_file, None, "its image is missing"))
    return problems


def question_background(entries: Sequence[Entry], root: str, files: Files, readers: Mapping[str, LabelReader]) -> None:
    """An image has no label file. If one of its name lies elsewhere or in another format, it is hardly background."""
    bare = [entry for entry in entries if entry.label_file is None]
    taken = {entry.label_file for entry in entries}
    for suffix, read in readers.items() if bare else ():
        orphans = unpaired([root], files, suffix, read, {stem_of(one.image) for one in bare})
        elsewhere = {stem_of(str(one.label_file)): one for one in orphans if one.label_file not in taken}
        beside = {one.image: one for one in pair([one.image for one in bare], files, suffix, read) if _has_labels(one)}
        for entry in bare:
            if found := beside.get(entry.image) or elsewhere.get(stem_of(entry.image)):
                entry.complain(f"has no label file, but {found.label_file} seems meant for it")


def _has_labels(entry: Entry) -> bool:
    """Or had them, if its XML or JSON is broken. Other programs leave such files too, and captions as text."""
    signs = b"<annotation", b'"shapes"', b'"annotations"'
    path = entry.label_file or ""
    return bool(entry.rows or (entry.problems and any(might_start_with(path, sign) for sign in signs)))


def stem_of(path: str) -> str:
    return normalised(os.path.splitext(os.path.basename(path))[0])
