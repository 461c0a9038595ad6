"""From what a reader found to samples. Every format's images and boxes are checked here, by the same rules."""

import logging
import math
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from yolojax.boxes import centre, size
from yolojax.data.dataset import Id, ImageKey, Sample, Split, SplitReaders, annotate
from yolojax.data.decoding import UNKNOWN_FORMAT, UnreadableImageError, describe_unsupported_suffix
from yolojax.data.formats.box_layouts import BoxLayout, describe_layout_mismatch
from yolojax.data.images import SUFFIXES, Header, probe, read_image
from yolojax.data.limits import MOST_BOXES
from yolojax.data.looks import look_of
from yolojax.data.splits import join
from yolojax.errors import Problem
from yolojax.progress import track_progress
from yolojax.records import Annotation, Pixels, Size
from yolojax.runtime.cpu_affinity import list_usable_cores

log = logging.getLogger(__name__)

PROBED_TOGETHER = 32

Box = tuple[float, float, float, float]


class Row(NamedTuple):
    """One object, as its file gives it."""

    name: str
    box: Box  # Corners.
    line: int | None = None
    where: str = "the box"  # For a message, where a line does not say it.
    difficult: bool = False
    crowd: bool = False
    area: float | None = None
    landmarks: Float[np.ndarray, "points 3"] | None = None


@dataclass(slots=True)
class Entry:
    """An image, and what its labels say."""

    image: str
    label_file: str | None = None
    rows: list[Row] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    in_fractions: bool = False  # Of the image's sides, where other boxes are in pixels.
    stated_size: Size | None = None  # Tells whether the boxes were drawn before or after EXIF rotation.
    binding_size: bool = False  # Whether any other stated size is a problem.
    id: Id | None = None
    points: int = 0  # The landmarks that each row has.
    box_layout: BoxLayout | None = None  # XYWH or CENTRE, if the format requires it and the file does not confirm it.
    # The class names that a federated data set, such as LVIS, lists as absent and as incompletely annotated.
    negative_classes: Collection[str] | None = None
    non_exhaustive_classes: Collection[str] | None = None
    repeated_box_count: int = 0
    ignore_flag_count: int = 0

    def complain(self, message: str, line: int | None = None) -> None:
        self.problems.append(Problem(self.label_file or self.image, line, message))


def assemble(
    name: str, entries: Sequence[Entry], classes: Sequence[str], root: str, problems: Iterable[Problem] = ()
) -> Split:
    """Images are named by their path from `root`. One with any problem is left out whole, and not as background."""
    labels = {known: index for index, known in enumerate(classes)}
    samples, listed, prefix = [], list(problems), os.path.join(root, "")
    probed = list(zip(entries, _probe_all([entry.image for entry in entries]), strict=True))
    readable = [(entry, header) for entry, header in probed if isinstance(header, Header)]
    unturned, excluded_images = _drawn_as_stored(readable), []
    if layout_problem := _check_box_layout(name, readable, unturned):
        listed.append(layout_problem)
    for entry, header in probed:
        path, annotation = entry.image, None
        relative = path.removeprefix(prefix) if path.startswith(prefix) else os.path.relpath(path, root)
        if isinstance(header, Problem):
            listed.append(header)
        elif not (layout_problem and entry.box_layout and entry.rows):
            annotation = make_annotation(entry, header, labels, as_stored=path in unturned)
        listed += entry.problems
        if annotation and isinstance(header, Header):
            samples.append(make_sample(entry, relative, header, annotation, partial(read_image, path, probed=True)))
        else:
            excluded_images.append(make_image_key(entry, relative))
    if unlabelled := sum(entry.label_file is None for entry in entries):
        log.info("Split %s: %d of %d images have no label file, and so no objects.", name, unlabelled, len(entries))
    return Split(name, samples, listed, excluded_images=excluded_images)


def make_image_key(entry: Entry, name: str) -> ImageKey:
    """Without a stated id, the id is the file's stem, as a number if it is one. COCO names its files by their ids."""
    stem = os.path.splitext(os.path.basename(name))[0]
    return ImageKey(name, (int(stem) if stem.isdecimal() else stem) if entry.id is None else entry.id)


def make_sample(entry: Entry, name: str, header: Header, annotation: Annotation, read: Callable[[], Pixels]) -> Sample:
    look = look_of(header.thumbnail, annotation.boxes, header.size)
    of_file = header.length, header.checksum, entry.image
    sample = Sample(
        name, header.size, annotation, read, *of_file, make_image_key(entry, name).id, look, header.pixel_range
    )
    return replace(sample, repeated_box_count=entry.repeated_box_count, ignore_flag_count=entry.ignore_flag_count)


def make_annotation(
    entry: Entry, header: Header, labels: Mapping[str, int], *, as_stored: bool = False
) -> Annotation | None:
    """Boxes in the upright image's pixels, clipped to it, without repeated rows. None if the entry has problems.

    Adds to `entry.problems`, and sets `entry.repeated_box_count`.
    """
    rows = _drop_repeated_rows(entry.rows)
    entry.repeated_box_count = len(entry.rows) - len(rows)
    width, height = header.stored_size if as_stored else header.size
    if len(entry.rows) > MOST_BOXES:
        entry.complain(f"gives one image more than {MOST_BOXES:,} boxes")
        return None
    if rows and entry.binding_size and entry.stated_size not in (None, header.size, header.stored_size):
        sizes = (*(entry.stated_size or ()), *header.size)
        entry.complain("says that {} is {}×{}, but it is {}×{}".format(os.path.basename(entry.image), *sizes))
        return None

    across, down = (width, height) if entry.in_fractions else (1, 1)
    boxes = [(x1 * across, y1 * down, x2 * across, y2 * down) for x1, y1, x2, y2 in (row.box for row in rows)]
    for row, (x1, y1, x2, y2) in zip(rows, boxes, strict=True):
        if not math.isfinite(x1 + y1 + x2 + y2):
            entry.complain(f"{row.where} has a corner that is not a finite number", row.line)
        elif x2 < x1 or y2 < y1:
            entry.complain(f"{row.where} has a maximum below its minimum", row.line)
        elif x1 > width or y1 > height or x2 < 0 or y2 < 0:
            entry.complain(f"{row.where} lies outside its {width}×{height} image", row.line)
    if entry.problems:
        return None

    corners = np.array(boxes, float).reshape(-1, 4).clip(0, (width, height, width, height))
    annotation = annotate(
        header.upright(corners) if as_stored else corners,
        [labels[row.name] for row in rows],
        [row.difficult for row in rows],
        [row.crowd for row in rows],
    )
    for index, row in enumerate(rows):
        if row.area is not None:
            annotation.areas[index] = row.area
    if entry.negative_classes is not None or entry.non_exhaustive_classes is not None:
        verified = labels if entry.negative_classes is None else [*entry.negative_classes, *(row.name for row in rows)]
        exhaustive_labels = sorted(
            labels[name] for name in set(verified).difference(entry.non_exhaustive_classes or ())
        )
        annotation = replace(annotation, exhaustive_labels=np.array(exhaustive_labels, np.int32))
    if not entry.points:
        return annotation
    landmarks = np.array([row.landmarks for row in rows], float).reshape(-1, 3)
    if as_stored:
        landmarks[:, :2] = header.upright(np.tile(landmarks[:, :2], 2))[:, :2]
    landmarks *= landmarks[:, 2:]
    return replace(annotation, landmarks=landmarks.astype(np.float32).reshape(-1, entry.points, 3))


def number_or_nan(value: Any) -> float:
    try:
        return float(value)
    except TypeError, ValueError, OverflowError:
        return math.nan


def size_or_none(width: float, height: float) -> Size | None:
    return (round(width), round(height)) if 0 < width < math.inf and 0 < height < math.inf else None


def check_pixels(corners: Sequence[float]) -> None:
    if max(corners) <= 1 and min(corners) >= 0 and any(corner % 1 for corner in corners):
        raise ValueError("has fractions where pixels belong")


def pool(sets: Mapping[str, SplitReaders]) -> SplitReaders:
    """Sets with the same classes, as one: `train` is that of them all, and `VOC2007/train` that of one."""

    def read_own(owner: str, name: str) -> Split:
        split = sets[owner][name]()
        samples = [replace(sample, name=f"{owner}/{sample.name}") for sample in split.samples]
        excluded_images = [key._replace(name=f"{owner}/{key.name}") for key in split.excluded_images]
        return replace(split, name=f"{owner}/{name}", samples=samples, excluded_images=excluded_images)

    def read_all(name: str) -> Split:
        parts = [own[f"{owner}/{name}"]() for owner, readers in sets.items() if name in readers]
        # VOC 2012's test images have no labels, and must not count as background in 2007's.
        return join(name, [part for part in parts if part.labelled or part.problems] or parts)

    own = {f"{owner}/{name}": cache(partial(read_own, owner, name)) for owner in sets for name in sets[owner]}
    return {name: cache(partial(read_all, name)) for readers in sets.values() for name in readers} | own


def _drop_repeated_rows(rows: Sequence[Row]) -> list[Row]:
    """Rows with one box and different areas have different masks, and so are different objects."""
    unique_rows: dict[tuple[Any, ...], Row] = {}
    for row in rows:
        unique_rows.setdefault((row.name, *row.box, row.difficult, row.crowd, row.area), row)
    return list(unique_rows.values())


@np.errstate(all="ignore")  # The boxes are not validated yet.
def _check_box_layout(name: str, probed: Sequence[tuple[Entry, Header]], unturned: set[str]) -> Problem | None:
    """Returns a problem if the boxes of split `name` fit their images only in another layout than their format's."""
    checked = [(entry, header) for entry, header in probed if entry.box_layout and entry.rows]
    if not checked:
        return None
    first = checked[0][0]
    sizes = [header.stored_size if entry.image in unturned else header.size for entry, header in checked]
    image_sizes = np.repeat(sizes, [len(entry.rows) for entry, _ in checked], axis=0)
    corners = np.array([row.box for entry, _ in checked for row in entry.rows], float)
    corners *= np.tile(image_sizes, 2) if first.in_fractions else 1
    values = np.hstack([centre(corners) if first.box_layout == BoxLayout.CENTRE else corners[:, :2], size(corners)])
    # In fractions, the two axes have different scales, so the transposed layouts are not recognised.
    mismatch = describe_layout_mismatch(values, image_sizes, BoxLayout(first.box_layout))
    return Problem(first.label_file or first.image, None, f"in split {name!r}, {mismatch}") if mismatch else None


def _drawn_as_stored(probed: Sequence[tuple[Entry, Header]]) -> set[str]:
    """The images whose boxes come from a tool that ignored EXIF. Such a tool states the size as stored.

    A size that is often wrong, as VOC's is, needs more: some of the split's boxes must fit only that frame.
    """

    def lean(entry: Entry, header: Header) -> float:
        """By how many pixels the boxes fit the stored frame better."""
        upright, stored = (
            max((max(row.box[2] - width, row.box[3] - height, 0) for row in entry.rows), default=0)
            for width, height in (header.size, header.stored_size)
        )
        return upright - stored

    suspects = [
        (one, lean(one, header))
        for one, header in probed
        if one.rows and one.stated_size == header.stored_size != header.size
    ]
    proven = any(by > 1 for _, by in suspects)
    turned = {entry.image for entry, by in suspects if by >= -1 and (proven or entry.binding_size)}
    if suspects:
        log.warning(
            "The labels of %d images, such as %s, state their size before EXIF rotation. The boxes of %d are turned"
            " with their images, and the rest taken as upright. With --out, `inspect` draws them.",
            *(len(suspects), suspects[0][0].image, len(turned)),
        )
    return turned


def _probe_all(paths: Sequence[str]) -> list[Header | Problem]:
    groups = [paths[start : start + PROBED_TOGETHER] for start in range(0, len(paths), PROBED_TOGETHER)]
    with ThreadPoolExecutor(min(8, len(list_usable_cores()))) as threads:
        headers = (header for group in threads.map(lambda group: list(map(_probe, group)), groups) for header in group)
        return list(track_progress(headers, "Checking images", len(paths)))


def _probe(path: str) -> Header | Problem:
    if not os.path.isfile(path):
        return Problem(path, None, "the image is missing")
    try:
        with open(path, "rb") as file:
            return probe(file.read())
    except OSError as error:
        return Problem(path, None, f"cannot be read ({error.strerror})")
    except UnreadableImageError as error:
        has_other_suffix = os.path.splitext(path)[1].lower() not in ("", *SUFFIXES)
        is_unsupported = has_other_suffix and str(error) == UNKNOWN_FORMAT
        return Problem(path, None, describe_unsupported_suffix(path) if is_unsupported else str(error))
