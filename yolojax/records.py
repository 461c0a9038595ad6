"""What the parts hand to each other."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt, UInt8

Size = tuple[int, int]
"""Width and height."""

Image = UInt8[np.ndarray, "_ _ 3"]
"""Height × width × RGB."""

Pixels = UInt[np.ndarray, "_ _ 3"]
"""An image with the 8 or 16 bits of its file."""

STATIC = {"static": True}
"""The metadata of a pytree dataclass's field that is not traced."""

MAIN = "main"
"""Of a network's named outputs, the one that detections come from."""

MANY = "one_to_many"
"""The output of a second head, which has many positives for each object."""

CACHED_FEATURES = "cached_features"
"""Of a batch's extras, the features of a frozen backbone by stride."""

TEACHER_FEATURES = "teacher_features"
"""Of a batch's extras, the targets of distillation."""

PixelRange = tuple[int, int]
"""The 16-bit values that become black and white."""


@dataclass(frozen=True, slots=True, eq=False)
class Annotation:
    """The labelled objects of one image, in its own pixels."""

    boxes: Float[np.ndarray, "objects 4"]
    labels: Int[np.ndarray, "objects"]
    crowd: Bool[np.ndarray, "objects"]
    difficult: Bool[np.ndarray, "objects"]
    areas: Float[np.ndarray, "objects"]  # COCO sizes an object by its mask, not by its box.
    landmarks: Float[np.ndarray, "objects points 3"] | None = None  # x, y, and 1 if it is visible, or else all 0.
    # In a federated data set such as LVIS, the classes that are annotated exhaustively in this image. None means all.
    exhaustive_labels: Int[np.ndarray, "_"] | None = None

    @property
    def ignored(self) -> Bool[np.ndarray, "objects"]:
        """Objects that a detector is neither asked to find nor blamed for finding."""
        return self.crowd | self.difficult

    def only(self, chosen: Bool[np.ndarray, "objects"] | list[int]) -> Annotation:
        fields = (field[chosen] for field in (self.boxes, self.labels, self.crowd, self.difficult, self.areas))
        return Annotation(*fields, None if self.landmarks is None else self.landmarks[chosen], self.exhaustive_labels)

    def get_unverified_mask(self, labels: Int[np.ndarray, "found"]) -> Bool[np.ndarray, "found"]:
        """Marks the `labels` whose class may have unannotated objects here. Their unmatched detections are ignored."""
        if self.exhaustive_labels is None:
            return np.zeros(len(labels), bool)
        return ~np.isin(labels, self.exhaustive_labels)


@dataclass(frozen=True, slots=True, eq=False)
class Detections:
    """What a detector found in one image, in its own pixels, best first."""

    boxes: Float[np.ndarray, "found 4"]
    scores: Float[np.ndarray, "found"]
    labels: Int[np.ndarray, "found"]
    landmarks: Float[np.ndarray, "found points 3"] | None = None  # x, y and the chance that it is visible.

    def only(self, chosen: Bool[np.ndarray, "found"] | Int[np.ndarray, "_"] | slice) -> Detections:
        landmarks = None if self.landmarks is None else self.landmarks[chosen]
        return Detections(self.boxes[chosen], self.scores[chosen], self.labels[chosen], landmarks)


class Hardware(NamedTuple):
    """The devices that one process trains on."""

    is_accelerator: bool
    device_count: int
    device_bytes: int  # The memory that JAX may use on each.
    core_count: int = 1


class Objects(NamedTuple):
    """Annotations padded to a fixed count, in the network's pixels. Padding is neither valid nor ignored."""

    boxes: Float[Array, "*batch objects 4"]
    labels: Int[Array, "*batch objects"]
    valid: Bool[Array, "*batch objects"]
    ignored: Bool[Array, "*batch objects"]
    landmarks: Float[Array, "*batch objects points 3"] | None = None


class Batch(NamedTuple):
    images: UInt8[Array, "batch height width 3"]
    objects: Objects


class TrainBatch(NamedTuple):
    """A batch as the training step gets it."""

    images: UInt8[Array, "batch height width 3"]
    objects: Objects
    extras: dict[str, Any]  # Pytrees with a batch axis, by name, such as `CACHED_FEATURES`.
