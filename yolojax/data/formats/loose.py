"""The splits of a folder that no index file describes."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from yolojax.data.formats.entries import Entry
from yolojax.data.formats.files import IMAGE_FOLDERS, Files, is_image_name, normalised, read_lines
from yolojax.data.limits import LARGEST_LIST
from yolojax.data.splits import role, role_in
from yolojax.errors import Problem

log = logging.getLogger(__name__)

OTHER_TASKS = ("Action", "Layout", "Segmentation")  # Of the devkit's ImageSets.
MOST_FOLDERS = 64  # Of a path in a list, so that a long line costs little.
BACKGROUND = re.compile(r"background|negative|empty|null|^bg$|^neg$", re.IGNORECASE)


class Listed(NamedTuple):
    entries: list[Entry]
    problems: list[Problem]


def into_splits(root: str, entries: Sequence[Entry], files: Files) -> dict[str, Listed]:
    """By folders such as train/ and test/, or else by lists such as train.txt. Failing both, all is `train`."""
    by_folder = defaultdict(list)
    for entry in entries:
        by_folder[os.path.dirname(entry.image)].append(entry)
    names = _split_names(root, list(by_folder))
    if len(set(names.values())) == 1 and (listed := _read_lists(root, entries, files)):
        return listed

    labelled = {folder for folder, own in by_folder.items() if any(entry.label_file or entry.problems for entry in own)}
    labelled_splits = {names[folder] for folder in labelled}
    splits: dict[str, Listed] = {}
    for folder, own in by_folder.items():
        if (
            folder in labelled
            or names[folder] not in labelled_splits
            or any(map(BACKGROUND.search, _parts(folder, root)))
        ):
            splits.setdefault(names[folder], Listed([], [])).entries.extend(own)
        else:  # Masks or previews, more often than not.
            log.warning(
                "%s: none of its images has a label file, so it is not used. Name it background/ to use it.", folder
            )
    return splits


def _parts(path: str, root: str) -> list[str]:
    return os.path.relpath(path, root).split(os.sep)


def _split_names(root: str, folders: Sequence[str]) -> dict[str, str]:
    """A word of a longer name, as in helmet_test, counts only if another folder has another such word."""
    parts = {folder: _parts(folder, root) for folder in folders}
    whole = {folder: next(filter(role, reversed(path)), "") for folder, path in parts.items()}
    within = {folder: role_in(os.sep.join(path)) for folder, path in parts.items()}
    named = (
        {key: whole[key] or within[key] for key in folders}
        if len(set(map(role, within.values())) - {None}) > 1
        else whole
    )
    if not any(named.values()):
        return dict.fromkeys(folders, "train")
    return {
        folder: name or next((part for part in parts[folder] if part.lower() not in (".", *IMAGE_FOLDERS)), "other")
        for folder, name in named.items()
    }


def _read_lists(root: str, entries: Sequence[Entry], files: Files) -> dict[str, Listed]:
    """A line names an image by the end of its path, with or without the extension."""
    by_id = defaultdict(list)
    for entry in entries:
        by_id[normalised(os.path.relpath(os.path.splitext(entry.image)[0], root))].append(entry)

    index = ImageIndex([known for known, own in by_id.items() for _ in own])
    splits: dict[str, Listed] = {}
    for path in files.with_suffix(root, ".txt"):
        folder, name = os.path.split(path[: -len(".txt")])
        if not role(name) or name in splits or name in index or os.path.basename(folder) in OTHER_TASKS:
            continue
        found, missing = index.match(path, read_lines(path, LARGEST_LIST), from_anywhere=True)
        if found:
            listed = [entry for known in found for entry in by_id[known]]
            splits[name] = Listed(sorted(listed, key=lambda entry: entry.image), missing)
    return splits


class ImageIndex:
    """Finds the images that the lines of a split's list name, by the ends of their paths and without extensions."""

    def __init__(self, ids: Sequence[str]) -> None:
        """Each id is an image's path, from some root and without its extension."""
        self._ids, self._by_ending = set(ids), defaultdict(list)
        for known in ids:
            for ending in _endings(known):
                self._by_ending[ending].append(known)

    def __contains__(self, ending: str) -> bool:
        return ending in self._by_ending

    def match(
        self, path: str, lines: Iterable[tuple[int, str]], *, from_anywhere: bool
    ) -> tuple[set[str], list[Problem]]:
        """The ids that are named. Lines `from_anywhere` may begin with the folders of another machine."""
        found, problems = set(), []
        for number, line in lines:
            written = normalised(line).replace("\\", "/")
            if written not in self._ids and is_image_name(os.path.basename(written)):
                written = os.path.splitext(written)[0]
            endings = _endings(written) if from_anywhere else [written]
            is_exact = written in self._ids and not from_anywhere
            meant = [written] if is_exact else next(filter(None, map(self._by_ending.get, endings)), [])
            if len(meant) == 1:
                found.add(meant[0])
            else:
                there = f"are {len(meant)} images" if meant else "is no image"
                problems.append(Problem(path, number, f"there {there} named {written!r}"))
        return found, problems


def _endings(path: str) -> list[str]:
    """Longest first."""
    parts = path.split("/")[-MOST_FOLDERS:]
    return ["/".join(parts[start:]) for start in range(len(parts))]
