"""COCO JSON: the official layout, or one file in each split's folder. Classes match between files by name."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import msgspec
import numpy as np

from yolojax.data.dataset import Dataset, Split, index_class_ids
from yolojax.data.formats.box_layouts import BoxLayout
from yolojax.data.formats.coco_keypoints import Keypoints
from yolojax.data.formats.coco_layout import infer_box_layout
from yolojax.data.formats.entries import Entry, Row, assemble, check_pixels, number_or_nan, size_or_none
from yolojax.data.formats.files import BadFileError, Files, read_json
from yolojax.data.formats.per_image import LABELME, find_named
from yolojax.data.formats.shapes import around_turned
from yolojax.data.limits import LARGEST_JSON
from yolojax.data.splits import role, role_in
from yolojax.errors import InputError, Problem

FORMAT = "COCO JSON"
KEYPOINTS_TASK = "person_keypoints_"
OTHER_TASKS = ("captions_", KEYPOINTS_TASK, "panoptic_", "stuff_")  # Beside instances_, in the official layout.
FLAGS = {None: False, False: False, True: True, "0": False, "1": True, "false": False, "true": True}
LAYOUT_SAMPLE_SIZE = 200  # Annotations.
MAX_NORMALISED_VALUE = 1.5


# Fields take any value, so that one bad row does not hide the next. Only a sample of the masks is decoded.
class _Category(msgspec.Struct):
    id: Any = None
    name: Any = None
    keypoints: Any = None


class _Image(msgspec.Struct, gc=False):
    id: Any = None
    file_name: Any = None
    coco_url: Any = None  # LVIS has no file names.
    width: Any = None
    height: Any = None
    neg_category_ids: Any = None
    not_exhaustive_category_ids: Any = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: Any = None
    category_id: Any = None
    bbox: Any = None
    area: Any = None
    iscrowd: Any = None
    ignore: Any = None
    difficult: Any = None
    attributes: Any = None
    segmentation: msgspec.Raw = msgspec.Raw(b"null")
    keypoints: msgspec.Raw = msgspec.Raw(b"null")  # Built only for a run that learns them.


class _Outline(msgspec.Struct):
    images: msgspec.Raw = msgspec.Raw()
    categories: Any = None


class _Content(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation] | None = None


def read_file(path: str, files: Files) -> Dataset:
    categories = _read_categories(path)
    if categories is None:
        raise BadFileError(path, "is not a COCO file, which has `images` and `categories`")
    above, folder = os.path.split(os.path.dirname(path))
    root = above if role(folder) or folder.lower() == "annotations" else os.path.dirname(path)
    return replace(_dataset(root, {path: categories}, [], files), read_landmarks=partial(_posed, root, [path], files))


def find(folder: str, files: Files) -> Dataset | None:
    every = paths = files.with_suffix(folder, ".json")
    if any(os.path.basename(path).startswith("instances_") for path in paths):
        paths = [path for path in paths if not os.path.basename(path).startswith(OTHER_TASKS)]
    found, broken = {}, []
    for path in paths:
        try:
            if (categories := _read_categories(path)) is not None:
                found[path] = categories
        except BadFileError as error:
            broken.append(error)
    if (
        broken
        and not found
        and not files.with_suffix(folder, ".xml", ".txt")
        and not find_named(LABELME, folder, files)
    ):
        raise broken[0]
    if not found:
        return None
    posed = [path for path in every if os.path.basename(path).startswith(KEYPOINTS_TASK)] or list(found)
    dataset = _dataset(folder, found, [error.problem for error in broken], files)
    return replace(dataset, read_landmarks=partial(_posed, folder, posed, files, dataset.problems))


def _posed(root: str, paths: Sequence[str], files: Files, problems: Sequence[Problem] = ()) -> Dataset | None:
    """The data set of these files, with their keypoints as landmarks."""
    found = {path: categories for path in paths if (categories := _read_categories(path))}
    keypoints = Keypoints({path: {one.name: one.keypoints for one in own.values()} for path, own in found.items()})
    return _dataset(root, found, problems, files, keypoints) if keypoints.names else None


def _dataset(
    root: str,
    found: Mapping[str, Mapping[str, _Category]],
    problems: Sequence[Problem],
    files: Files,
    keypoints: Keypoints | None = None,
) -> Dataset:
    named = defaultdict(list)
    for path in found:
        named[_split_name(os.path.relpath(path, root))].append(path)
    for name, paths in named.items():
        if len(paths) > 1:
            raise InputError(f"{root}: holds several files for split {name!r}. Name one of {', '.join(paths)}.")

    training_first = sorted(named, key=lambda name: (role(name) != "train", name))
    classes = tuple(dict.fromkeys(one.name for name in training_first for one in found[named[name][0]].values()))
    readers = {
        name: cache(partial(_read_split, name, path, found[path], classes, root, files, keypoints))
        for name in training_first
        for path in named[name]
    }
    return Dataset(root, FORMAT, classes, readers, problems, landmarks=keypoints.names if keypoints else ())


def _split_name(relative: str) -> str:
    """`val2017` for annotations/instances_val2017.json, and `valid` for valid/_annotations.coco.json."""
    *folders, stem = os.path.splitext(relative)[0].split(os.sep)
    if stem.startswith("image_info_"):
        return stem.removeprefix("image_info_")
    plain = "/".join([*folders, stem.removeprefix("instances_")]).removeprefix("annotations/")
    return role_in(stem) or next(filter(role, reversed(folders)), plain)


def _read_categories(path: str) -> dict[str, _Category] | None:
    """By id, and in its order. None if the file is JSON of another kind."""
    try:
        outline = _decode(path, _Outline)
    except BadFileError as error:
        if isinstance(error.__cause__, msgspec.ValidationError):
            return None
        raise
    if bytes(memoryview(outline.images)[:1]) != b"[":
        return None
    if not isinstance(outline.categories, list) or not all(isinstance(one, dict) for one in outline.categories):
        raise BadFileError(path, "has `images`, but no list of `categories`")
    categories: dict[str, _Category] = {}
    for index, one in enumerate(msgspec.convert(outline.categories, list[_Category])):
        if not isinstance(one.name, str | int) or not str(one.name).strip() or _key(one.id) is None:
            raise BadFileError(path, f"categories[{index}] needs an id and a name")
        one.name = str(one.name).strip()
        if (first := categories.setdefault(str(_key(one.id)), one)).name != one.name:
            raise BadFileError(path, f"category id {one.id} is both {first.name!r} and {one.name!r}")
    return dict(sorted(categories.items(), key=lambda item: (len(item[0]), item[0])))


def _read_split(
    name: str,
    path: str,
    categories: Mapping[str, _Category],
    classes: Sequence[str],
    root: str,
    files: Files,
    keypoints: Keypoints | None,
) -> Split:
    try:
        content = _decode(path, _Content)
    except BadFileError as error:
        return Split(name, [], [error.problem])
    by_id, entries, problems = _list_images(content.images, path, _image_folders(name, path, root, files), files)
    annotations = content.annotations or []
    sampled = annotations[:: 1 + len(annotations) // LAYOUT_SAMPLE_SIZE]
    layout = infer_box_layout((one.bbox, one.area, one.segmentation) for one in sampled)
    is_normalised = _has_normalised_boxes(annotations)
    for listed in entries:
        listed.points = len(keypoints.names) if keypoints else 0
        listed.box_layout = None if layout else BoxLayout.XYWH
    for image in content.images:
        if entry := by_id.get(_key(image.id)):
            _read_federated_classes(image, entry, categories)
    for index, one in enumerate(annotations):
        entry = by_id.get(_key(one.image_id))
        try:
            if entry is None:
                raise ValueError(f"is of image {one.image_id!r:.40}, which `images` does not list")
            row = _row(one, f"annotations[{index}]", categories, layout or BoxLayout.XYWH)
            if is_normalised:
                raise ValueError("has fractions where pixels belong")
            entry.ignore_flag_count += row.difficult and not row.crowd
            entry.rows.append(
                row._replace(landmarks=keypoints.read(one.keypoints, path, row.name)) if keypoints else row
            )
        except ValueError as error:
            of_image = f", of {os.path.basename(entry.image)}," if entry else ""
            (entry.problems if entry else problems).append(
                Problem(path, None, f"annotations[{index}]{of_image} {error}")
            )
    # Roboflow's unannotated parent category comes first, and may have a real class's name.
    class_ids, class_aliases = index_class_ids([(one.id, one.name) for one in reversed(list(categories.values()))])
    note = f"{path}: `bbox` is read as {layout}, and not in COCO's layout, since `segmentation` or `area` shows that."
    notes = [] if layout in (None, BoxLayout.XYWH) else [note]
    split = assemble(name, entries, classes, root, problems)
    return replace(split, class_ids=class_ids, class_aliases=class_aliases, label_notes=notes)


def _has_normalised_boxes(annotations: Sequence[_Annotation]) -> bool:
    """Whether every `bbox` is in fractions of its image, even if some extend past 1."""
    values = (number_or_nan(value) for one in annotations if isinstance(one.bbox, list) for value in one.bbox)
    has_fraction = False
    for value in values:
        if value > MAX_NORMALISED_VALUE:
            return False
        has_fraction |= 0 < value < 1
    return has_fraction


def _read_federated_classes(image: _Image, entry: Entry, categories: Mapping[str, _Category]) -> None:
    """Reads LVIS's two lists. A subset of LVIS may list ids that its `categories` no longer have."""

    def read_names(key: str) -> list[str] | None:
        category_ids = getattr(image, key)
        if isinstance(category_ids, list):
            return [category.name for one in category_ids if (category := categories.get(_key(one) or ""))]
        if category_ids is not None:
            entry.complain(f"{key} of image {image.id} must be a list, got {category_ids!r:.40}")
        return None

    entry.negative_classes = read_names("neg_category_ids")
    entry.non_exhaustive_classes = read_names("not_exhaustive_category_ids")


def _list_images(
    images: Sequence[_Image], path: str, bases: Sequence[str], files: Files
) -> tuple[dict[str | None, Entry], list[Entry], list[Problem]]:
    """A file listed under two ids is one image, and an id given to two files is a problem for both."""
    problems, sound = [], []
    for index, image in enumerate(images):
        if isinstance(image.file_name or image.coco_url, str) and _key(image.id) is not None:
            sound.append(image)
        else:
            problems.append(Problem(path, None, f"images[{index}] needs an id and a file_name"))

    by_id: dict[str | None, Entry] = {}
    by_file: dict[str, Entry] = {}
    for image, file in zip(
        sound, files.find_images([one.file_name or one.coco_url for one in sound], bases), strict=True
    ):
        size = size_or_none(number_or_nan(image.width), number_or_nan(image.height))
        entry = by_file.setdefault(file, Entry(file, path, stated_size=size, binding_size=True, id=image.id))
        if (first := by_id.setdefault(_key(image.id), entry)) is not entry:
            for one in (first, entry):
                one.complain(
                    f"image id {image.id} is both {os.path.basename(first.image)} and {os.path.basename(file)}"
                )
    return by_id, [by_file[file] for file in sorted(by_file)], problems


def _image_folders(name: str, path: str, root: str, files: Files) -> list[str]:
    """Where a file's images may be, the likeliest first."""
    here, stem = os.path.split(os.path.splitext(path)[0])
    tops = dict.fromkeys([here, os.path.dirname(here), root])
    kind = name.replace("-dev", "").replace("mini", "")  # test-dev2017 is a part of test2017, as minival is of val.
    alike = [one for top in tops for one in files.listing(top).folders if role(one) and role(one) == role(kind)]
    owns = dict.fromkeys([stem.removeprefix("instances_"), kind, *alike])
    general: list[tuple[str, ...]] = [(), ("images",), ("data",), ("JPEGImages",)]
    places = [place for own in owns for place in [(own,), ("images", own), (own, "images")]]
    beside = [os.path.join(top, *place) for top in tops if role(os.path.basename(top)) for place in places + general]
    return [*beside, *(os.path.join(top, *place) for place in places + general for top in tops)]


def _row(annotation: _Annotation, where: str, categories: Mapping[str, _Category], layout: BoxLayout) -> Row:
    category = categories.get(_key(annotation.category_id) or "")
    if category is None:
        raise ValueError(f"has the unknown category_id {annotation.category_id!r:.40}")
    try:
        x, y, width, height = map(float, annotation.bbox if isinstance(annotation.bbox, list) else ())
        crowd, difficult = FLAGS[annotation.iscrowd], FLAGS[annotation.ignore] | FLAGS[annotation.difficult]
    except TypeError, ValueError, KeyError, OverflowError:
        raise ValueError("needs a bbox of four numbers, and 0 or 1 in iscrowd, ignore and difficult") from None
    box, area = (x, y, x + width, y + height), number_or_nan(annotation.area)
    if layout != BoxLayout.XYWH:
        box = tuple(layout.convert_to_corners(np.array([[x, y, width, height]]))[0].tolist())
    check_pixels(box)
    if isinstance(annotation.attributes, dict):  # CVAT gives a turned box as it was before the turn.
        box = around_turned(box, number_or_nan(annotation.attributes.get("rotation") or 0))
    return Row(category.name, box, None, where, difficult, crowd, area if 0 < area < 1e12 else None)


def _key(identifier: Any) -> str | None:
    """7, 7.0 and "7" are one id."""
    if isinstance(identifier, float) and identifier.is_integer():
        return str(int(identifier))
    return str(identifier) if isinstance(identifier, int | str) else None


def _decode[T](path: str, kind: type[T]) -> T:
    return read_json(path, kind, FORMAT, LARGEST_JSON)
