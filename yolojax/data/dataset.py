"""A data set, whatever its format: class names, and splits of samples."""

import hashlib
import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from yolojax.boxes import area
from yolojax.data.copies import Mark
from yolojax.errors import InputError, Problem
from yolojax.records import Annotation, PixelRange, Pixels, Size

Id = int | str
"""What a data set's own files call an image or a class."""


@dataclass(frozen=True, slots=True, eq=False)
class Sample:
    name: str  # The same in every split that holds this image, and wherever the data is moved.
    size: Size
    annotation: Annotation
    read: Callable[[], Pixels]
    length: int  # Of its file.
    checksum: str  # Of all of its file.
    path: str = ""
    id: Id = ""
    look: bytes = b""
    pixel_range: PixelRange | None = None  # Of a 16-bit image.
    group: str = ""  # Such as its video, where the user has named groups.
    repeated_box_count: int = 0  # Rows of its label file that were dropped as exact repeats of another row.
    ignore_flag_count: int = 0  # Objects that a COCO file marks as `ignore` or `difficult`.


class ImageKey(NamedTuple):
    """The `name` and the `id` that a sample has, or that an image would have as a sample."""

    name: str
    id: Id


@dataclass(frozen=True, eq=False)
class Split:
    name: str
    samples: Sequence[Sample] = field(repr=False)
    problems: Sequence[Problem] = field(default=(), repr=False)  # Their images are not among the samples.
    class_ids: Mapping[str, Id] = field(default_factory=dict, repr=False)  # Where they are not the classes' positions.
    class_aliases: Mapping[Id, str] = field(
        default_factory=dict, repr=False
    )  # The other ids of a name that has several.
    excluded_images: Sequence[ImageKey] = field(default=(), repr=False)  # Those that have `problems`.
    label_notes: Sequence[str] = field(default=(), repr=False)  # What the reader inferred about the whole label file.

    @property
    def label_warnings(self) -> list[str]:
        """Each way in which its labels are read or scored differently from plain COCO evaluation of its files."""
        images = list({sample.path: sample for sample in self.samples}.values())  # The crops of an image count once.
        warnings = list(self.label_notes)
        if repeating := [sample for sample in images if sample.repeated_box_count]:
            warnings.append(
                f"{sum(sample.repeated_box_count for sample in repeating)} repeated label row(s) in {len(repeating)}"
                f" image(s) of {self.name!r}, such as {repeating[0].name}, are dropped. Each object counts once."
            )
        if flag_count := sum(sample.ignore_flag_count for sample in images):
            warnings.append(
                f"{flag_count} object(s) of {self.name!r} have the `ignore` or `difficult` flag, and count as"
                " difficult: neither missing nor detecting one is an error. pycocotools disregards these flags."
            )
        if any(sample.annotation.exhaustive_labels is not None for sample in images):
            warnings.append(
                f"Split {self.name!r} is scored by LVIS's federated rule: an unmatched detection is ignored if its"
                " class is in its image's not_exhaustive_category_ids, or is neither annotated nor in neg_category_ids."
            )
        return warnings

    @property
    def labelled(self) -> bool:
        return any(len(sample.annotation.boxes) for sample in self.samples)

    def is_like(self, other: Split) -> bool:
        """Whether both hold the same images with the same boxes, in the same order."""
        return (self.marks, self.box_digests) == (other.marks, other.box_digests)

    @cached_property
    def digests(self) -> dict[str, str]:
        """For each image, by name, a hash of its size, length and labels. Moving the data does not change it."""
        if all(sample.annotation.landmarks is None for sample in self.samples):
            return self.box_digests
        return {sample.name: _digest(sample, sample.annotation.landmarks) for sample in self.samples}

    @cached_property
    def box_digests(self) -> dict[str, str]:
        """The same, whether or not landmarks were read."""
        return {sample.name: _digest(sample, None) for sample in self.samples}

    @cached_property
    def checksums(self) -> dict[str, str]:
        return {sample.name: sample.checksum for sample in self.samples}

    @cached_property
    def marks(self) -> tuple[Mark, ...]:
        return tuple(Mark(sample.name, sample.checksum, sample.look) for sample in self.samples)

    @cached_property
    def fingerprint(self) -> str:
        """Of all its labels and pixels."""
        return hashlib.sha256(json.dumps([self.digests, self.checksums]).encode()).hexdigest()[:16]


SplitReaders = Mapping[str, Callable[[], Split]]
"""A split is read when it is first asked for, so that scoring on a small one does not wait for a large one."""


@dataclass(frozen=True, eq=False)
class Dataset:
    source: str  # What `open_dataset` takes to open it again, from any folder.
    format: str
    classes: tuple[str, ...]
    readers: SplitReaders = field(repr=False)
    problems: Sequence[Problem] = ()  # Those of no one split.
    synthetic: bool = False
    landmarks: tuple[str, ...] = ()  # Their names, once they are read.
    # They are read only for a run that learns them, so they are no part of any other run's identity.
    read_landmarks: Callable[[], "Dataset | None"] = field(default=lambda: None, repr=False)

    def with_landmarks(self) -> Dataset:
        if not (dataset := self if self.landmarks else self.read_landmarks()):
            raise InputError(f"{self.source}: has no landmarks. They come from COCO keypoints, or from `streets`.")
        return dataset


def index_class_ids(id_name_pairs: Collection[tuple[Id, str]]) -> tuple[dict[str, Id], dict[Id, str]]:
    """Returns a split's `class_ids` and `class_aliases`. Of the ids that share a name, the first is its `class_ids`."""
    class_ids = {name: class_id for class_id, name in reversed(list(id_name_pairs))}
    return class_ids, {class_id: name for class_id, name in id_name_pairs if class_ids[name] != class_id}


def most_objects(samples: Sequence[Sample]) -> int:
    return max((len(sample.annotation.boxes) for sample in samples), default=0)


def annotate(boxes: ArrayLike, labels: ArrayLike, difficult: ArrayLike = False, crowd: ArrayLike = False) -> Annotation:
    """An annotation whose areas are those of its boxes."""
    corners = np.array(boxes, np.float32).reshape(-1, 4)
    return Annotation(
        boxes=corners,
        labels=np.array(labels, np.int32),
        crowd=np.full(len(corners), crowd, bool),
        difficult=np.full(len(corners), difficult, bool),
        areas=area(corners),
    )


def _digest(sample: Sample, landmarks: np.ndarray | None) -> str:
    labelled = sample.annotation
    arrays = [labelled.boxes, labelled.labels, labelled.crowd, labelled.difficult, labelled.areas]
    arrays += [] if landmarks is None else [landmarks]
    if labelled.exhaustive_labels is not None:  # The terminator distinguishes an empty array from None.
        arrays.append(np.append(labelled.exhaustive_labels, -1).astype(np.int32))
    content = json.dumps([sample.size, sample.length]).encode() + b"".join(array.tobytes() for array in arrays)
    return hashlib.sha256(content).hexdigest()[:12]
