"""CVAT's own XML for images: one file for all of a task's images."""

import os
from collections import defaultdict
from collections.abc import Sequence

from yolojax.data.dataset import Dataset
from yolojax.data.formats.entries import Box, Entry, Row, number_or_nan, size_or_none
from yolojax.data.formats.files import BadFileError, Files, might_start_with
from yolojax.data.formats.loose import Listed, into_splits
from yolojax.data.formats.per_image import named_classes, split_readers
from yolojax.data.formats.shapes import about, around_points, around_turned, joined
from yolojax.data.formats.xml_tree import Element, find_text, parse_xml
from yolojax.data.limits import LARGEST_LIST
from yolojax.data.splits import role, role_in

FORMAT = "CVAT XML"
WITHOUT_AREA = ("points", "polyline", "skeleton")


def read_file(path: str, files: Files) -> Dataset:
    return _dataset(os.path.dirname(path), [path], files)


def find(folder: str, files: Files) -> Dataset | None:
    paths = [path for path in files.with_suffix(folder, ".xml") if might_start_with(path, b"<annotations")]
    return _dataset(folder, paths, files) if paths else None


def _dataset(root: str, paths: Sequence[str], files: Files) -> Dataset:
    """An image's split is its subset, or what its file is called, or else what its folders say."""
    declared: list[str | None] = []
    by_split: dict[str, dict[str, Entry]] = defaultdict(dict)
    for path in paths:
        tree = parse_xml(path, "annotations", LARGEST_LIST)
        if tree.findall("track"):
            raise BadFileError(path, "holds the tracks of a video. Export it as `CVAT for images`, with its images")
        if not tree.findall("image"):
            raise BadFileError(path, "lists no <image>")
        owners = [owner for meta in tree.findall("meta") for owner in meta]  # A job, a task or a project.
        declared += [find_text(name, ".") for owner in owners for name in owner.findall("labels/label/name")]
        for subset, entry in _read_images(tree, path, files):
            split = by_split[subset if role(subset) else role_in(os.path.relpath(path, root))]
            if (first := split.setdefault(entry.image, entry)) is not entry:
                first.complain(f"labels {os.path.basename(entry.image)}, and so does {path} once more")
    listed = {name: [entries[image] for image in sorted(entries)] for name, entries in by_split.items()}
    for name, (entries, _) in into_splits(root, listed.pop(""), files).items() if "" in listed else ():
        listed.setdefault(name, []).extend(entries)
    listing = {name: Listed(entries, []) for name, entries in listed.items()}
    classes = tuple(dict.fromkeys([*filter(None, declared), *named_classes(listing.values())]))
    return Dataset(root, FORMAT, classes, split_readers(listing, classes, root))


def _read_images(tree: Element, path: str, files: Files) -> list[tuple[str, Entry]]:
    by_subset, here, entries = defaultdict(list), os.path.dirname(path), []
    for image in tree.findall("image"):
        by_subset[image.get("subset", "")].append(image)
    for subset, images in by_subset.items():
        places = [("images", subset), ("images",), (subset,), (), ("data",), ("..", "images")]
        names = [image.get("name", "") for image in images]
        found = files.find_images(names, [os.path.normpath(os.path.join(here, *place)) for place in places])
        entries += [(subset, _entry(image, file, path)) for image, file in zip(images, found, strict=True)]
    return entries


def _entry(image: Element, file: str, path: str) -> Entry:
    size = size_or_none(*_numbers(image, "width", "height"))
    entry, shapes = (
        Entry(file, path, stated_size=size, binding_size=True),
        [one for one in image if one.tag != "tag"],
    )
    parts = []
    for shape in (one for one in shapes if one.tag not in WITHOUT_AREA):
        try:
            if not (label := shape.get("label", "").strip()):
                raise ValueError("has no label")
            group = shape.get("group_id", "0") if shape.tag in ("polygon", "mask") else "0"
            parts.append(
                (None if group == "0" else group, Row(label, _box(shape), shape.sourceline, f"the <{shape.tag}>"))
            )
        except ValueError as error:
            entry.complain(f"the <{shape.tag}> {error}", shape.sourceline)
    entry.rows = joined(parts)
    if shapes and not entry.rows and not entry.problems:
        entry.complain("gives an image only points or lines, which give no box", image.sourceline)
    return entry


def _box(shape: Element) -> Box:
    degrees = number_or_nan(shape.get("rotation", 0))
    match shape.tag:
        case "box":
            x1, y1, x2, y2 = _numbers(shape, "xtl", "ytl", "xbr", "ybr")
            return around_turned((x1, y1, x2, y2), degrees)
        case "ellipse":
            x, y, across, down = _numbers(shape, "cx", "cy", "rx", "ry")
            return around_turned(about(x, y, 2 * across, 2 * down), degrees, ellipse=True)
        case "mask":
            left, top, width, height = _numbers(shape, "left", "top", "width", "height")
            return left, top, left + width, top + height
        case "polygon":
            values = list(map(number_or_nan, shape.get("points", "").replace(";", ",").split(",")))
            return around_points(values[::2], values[1::2])
    raise ValueError("is not a box, polygon, ellipse or mask")


def _numbers(element: Element, *names: str) -> list[float]:
    return [number_or_nan(element.get(name)) for name in names]
