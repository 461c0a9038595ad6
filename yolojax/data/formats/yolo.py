"""Folders of YOLO text labels, described by a data.yaml, by Darknet's .data file, or by nothing."""

import logging
import math
import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Annotated, Any

import msgspec
import yaml

from yolojax.data.dataset import Dataset, Split, index_class_ids
from yolojax.data.formats import pairing, unread
from yolojax.data.formats.entries import Entry, assemble
from yolojax.data.formats.files import (
    BadFileError,
    Files,
    find_path,
    is_image_name,
    might_start_with,
    read_bytes,
    read_json,
    read_lines,
)
from yolojax.data.formats.loose import into_splits
from yolojax.data.formats.per_image import LABELME, YOLO, find_named, list_images
from yolojax.data.formats.yolo_text import TextReader, question_polygons
from yolojax.data.limits import LARGEST_DESCRIPTION, LARGEST_LIST, MOST_CLASSES
from yolojax.data.splits import role
from yolojax.errors import InputError, Problem

log = logging.getLogger(__name__)

NAME_FILES = (".names", "classes.txt", "_darknet.labels")


class _Category(msgspec.Struct):
    id: int | str
    name: Annotated[str, msgspec.Meta(pattern=r"\S")]


class _Notes(msgspec.Struct):
    categories: list[_Category]


def find_index(folder: str, files: Files) -> Dataset | None:
    """The data set of the one YAML or .data file, nearest the top, that describes one."""
    described, broken = [], []
    for path in files.with_suffix(folder, ".yaml", ".yml", ".data"):
        try:
            settings = _read_settings(path) if path.lower().endswith(".data") else _read_mapping(path)
        except BadFileError as error:
            broken += [] if path.lower().endswith(".data") else [error]  # Many other files end in .data.
        else:
            described += [path] if settings.keys() & {"names", "nc"} and any(map(role, settings)) else []
    if not described:
        if broken and files.with_suffix(folder, ".txt"):
            raise broken[0]
        return None
    nearest = [path for path in described if path.count(os.sep) == described[0].count(os.sep)]
    if len(nearest) > 1:
        raise InputError(f"{folder}: holds several descriptions of data. Name one of {', '.join(nearest)}.")
    return (read_darknet if nearest[0].lower().endswith(".data") else read_yaml)(nearest[0], files)


def read_yaml(path: str, files: Files) -> Dataset:
    """Its `download:` script, which other tools run, is never looked at."""
    described = _read_mapping(path)
    count, names, shape = described.get("nc"), described.get("names"), described.get("kpt_shape", ["0"])
    if not names and count:
        names = [str(number) for number in range(_whole(count, "nc", path))]
    if isinstance(names, list):
        names = {str(number): name for number, name in enumerate(names)}
    if not names or not isinstance(names, dict) or not all(isinstance(name, str) and name for name in names.values()):
        raise BadFileError(path, "needs `names`, as a list of class names or a map from numbers to them")
    if count and _whole(count, "nc", path) != len(names):
        raise BadFileError(path, f"has nc: {count}, but {len(names)} names")
    numbered = dict(sorted((_whole(number, "a class's number", path), name) for number, name in names.items()))
    reader = TextReader(numbered, math.prod(_whole(side, "kpt_shape", path) for side in shape))

    here, stated = os.path.dirname(path), described.get("path")
    top = find_path(stated, [here, os.path.dirname(here)]) if isinstance(stated, str) and stated else None
    # `path` is often just the folder's own name, which a renamed copy beside the original must not follow.
    is_sibling = (
        top and not os.path.isabs(str(stated)) and ".." not in str(stated) and not top.startswith(here + os.sep)
    )
    bases = [here] if top is None else [here, top] if is_sibling else [top, here]
    return _dataset(path, described, bases, reader, files)


def read_darknet(path: str, files: Files) -> Dataset:
    settings, here = _read_settings(path), os.path.dirname(path)
    bases = [here, os.path.dirname(here)]  # Its paths start at Darknet's own folder, which is usually one up.
    names_file = find_path(settings.get("names", "") or "\0", bases)
    if names_file is None:
        raise BadFileError(path, f"its names file, {settings.get('names', '')!r}, is not there")
    names = read_names(names_file)
    if "classes" in settings and _whole(settings["classes"], "classes", path) != len(names):
        raise BadFileError(path, f"has classes={settings['classes']}, but {names_file} lists {len(names)}")
    places = {key: value for key, value in settings.items() if key != "eval"}  # That one names a metric.
    return _dataset(path, places, bases, TextReader(dict(enumerate(names))), files)


def find_loose(folder: str, files: Files) -> Dataset | None:
    """Labels with no description."""
    images = pairing.images_under(files.walk(folder), files)
    reader = TextReader(_loose_names(folder, files))
    entries, problems = list_images(YOLO._replace(read=reader), folder, images, files)
    if not any(entry.label_file for entry in entries):
        return None
    if not any(entry.rows for entry in entries) and find_named(LABELME, folder, files):  # The text is captions.
        return None
    if not (names := reader.names):
        log.warning("%s: no data.yaml, classes.txt or .names file names the classes, so they are numbered.", folder)
        highest = max((int(row.name) for entry in entries for row in entry.rows), default=0)
        names = {number: str(number) for number in range(highest + 1)}
    readers = {
        name: cache(partial(_assemble, name, split.entries, names, folder, split.problems))
        for name, split in into_splits(folder, entries, files).items()
    }
    return Dataset(folder, YOLO.name, _classes(names), readers, problems)


def _loose_names(folder: str, files: Files) -> dict[int, str] | None:
    """Label Studio's notes.json gives each class's number, which need not be its line in classes.txt."""
    numbered = {}
    for path in (one for one in files.with_suffix(folder, "notes.json") if might_start_with(one, b'"categories"')):
        notes = read_json(path, _Notes, "Label Studio's notes", LARGEST_DESCRIPTION)
        numbered[path] = sorted(
            (_whole(str(one.id), "a class's id", path), one.name.strip()) for one in notes.categories
        )
    numbered = numbered or {path: list(enumerate(read_names(path))) for path in files.with_suffix(folder, *NAME_FILES)}
    if len(lists := {tuple(names): path for path, names in numbered.items() if names}) > 1:
        raise InputError(f"{folder}: its classes are listed differently in {' and '.join(lists.values())}.")
    return dict(next(iter(lists))) if lists else None


def read_names(path: str) -> list[str]:
    names = [line for _, line in read_lines(path, LARGEST_DESCRIPTION)]
    if not 0 < len(names) <= MOST_CLASSES:
        raise BadFileError(path, f"must list 1 to {MOST_CLASSES:,} class names, one on each line")
    return names


def _dataset(path: str, described: Mapping[str, Any], bases: list[str], reader: TextReader, files: Files) -> Dataset:
    def read(name: str) -> Split:
        images, places = set(), []
        for place in found[name]:
            if os.path.isdir(place):  # Without the folders of other splits that lie inside it.
                inner = tuple(one + os.sep for own in found.values() for one in own if one.startswith(place + os.sep))
                folders = [folder for folder in files.walk(place) if not (folder + os.sep).startswith(inner)]
                images.update(pairing.images_under(folders, files))
                places += [place, *files.label_folders(place)]
            elif is_image_name(os.path.basename(place)):
                images.add(place)
            else:
                lines = [line for _, line in read_lines(place, LARGEST_LIST)]
                images.update(files.find_images(lines, [os.path.dirname(place), *bases]))
        entries, problems = list_images(YOLO._replace(read=reader), bases[0], sorted(images), files, places)
        if entries and not any(entry.label_file or entry.problems for entry in entries):
            # A test split may well have no labels, unless some lie among its images.
            folders = [bases[0]] if role(name) == "train" else places
            if (hint := _where_else(folders, files)) or role(name) == "train":
                message = f"no image of `{name}` has a .txt file of labels. {hint}"
                problems.append(Problem(path, None, message.strip(". ")))
        return _assemble(name, entries, reader.names or {}, bases[0], problems)

    found: dict[str, list[str]] = {}
    for name, value in described.items():
        if not role(name) or value in ("", "null", "~", "None", []):
            continue
        written = value if isinstance(value, list) else [value]
        if not all(isinstance(one, str) for one in written):
            raise BadFileError(path, f"`{name}` must be a folder, a list file, or a list of those")
        places = [place for one in written if (place := find_path(one, bases))]
        if len(places) == len(written):
            found[name] = places
            if moved := [
                place for one, place in zip(written, places, strict=True) if not place.endswith(one.strip("./"))
            ]:
                log.info("%s: `%s` is read from %s.", path, name, moved[0])
        elif places or role(name) == "train":
            packed = unread.explain(files.with_suffix(bases[0], *unread.ARCHIVES))
            absent = next(one for one in written if not find_path(one, bases))
            raise BadFileError(path, f"`{name}` names {absent!r}, which is not there. {packed}".strip(". "))
        else:
            log.warning("%s: there is no split %r, since %s is not there.", path, name, written[0])
    if not found:
        raise BadFileError(path, "names no images that are there, under `train`, `val` or `test`")
    return Dataset(path, YOLO.name, _classes(reader.names or {}), {name: cache(partial(read, name)) for name in found})


def _where_else(folders: list[str], files: Files) -> str:
    paths = [path for folder in folders for path in files.with_suffix(folder, "")]
    index = next((one for one in paths if one.lower().endswith((".json", ".xml")) and "annot" in one.lower()), None)
    return f"If they are in {index}, give that as the data" if index else unread.explain(paths)


def _assemble(name: str, entries: list[Entry], names: Mapping[int, str], root: str, problems: list[Problem]) -> Split:
    question_polygons(entries)
    split = assemble(name, entries, _classes(names), root, problems)
    class_ids, class_aliases = index_class_ids(names.items())
    return replace(split, class_ids=class_ids, class_aliases=class_aliases)


def _classes(names: Mapping[int, str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names.values()))


def _read_mapping(path: str) -> dict[str, Any]:
    """Every value stays text, so that a class may be called `no` or `007`, and no tag builds an object."""
    try:
        described = yaml.load(read_bytes(path, LARGEST_DESCRIPTION), yaml.BaseLoader)
    except RecursionError:
        raise BadFileError(path, "is nested too deeply") from None
    except (yaml.YAMLError, OverflowError) as error:
        mark = getattr(error, "problem_mark", None)
        reason = getattr(error, "problem", None) or " ".join(str(error).split())
        raise BadFileError(path, f"is not readable YAML ({reason})", mark and mark.line + 1) from None
    return described if isinstance(described, dict) else {}


def _read_settings(path: str) -> dict[str, str]:
    pairs = [line.partition("=") for _, line in read_lines(path, LARGEST_DESCRIPTION) if line[0] not in "#;"]
    return {key.strip(): value.strip() for key, _, value in pairs}


def _whole(text: Any, what: str, path: str) -> int:
    if not isinstance(text, str) or not text.isdecimal() or len(text) > 9 or int(text) > MOST_CLASSES:
        raise BadFileError(path, f"{what} must be a whole number of at most {MOST_CLASSES:,}")
    return int(text)
