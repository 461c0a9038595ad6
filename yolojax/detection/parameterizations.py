"""Box parameterizations: how a slot's raw outputs become a box.

    outputs --activate--> code --decode--> box
                          code <--encode-- box

A code is the four numbers in which a paper writes its targets, such as in-cell offsets and log sizes.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from math import inf

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from yolojax.boxes import centre, from_centre, size
from yolojax.detection.slots import Slots

Outputs = Float[Array, "*n slots width"]
Codes = Float[Array, "*n slots 4"]
Boxes = Float[Array, "*n slots 4"]
Bias = Float[Array, "slots width"]
Reach = tuple[tuple[float, float], ...]

ANY = (-inf, inf)
POSITIVE = (0.0, inf)

# These keep exponentials and logarithms finite. Both are far beyond any real box.
LARGEST_LOG_SIZE = 10.0
SMALLEST_SIDE = 1e-3


class Parameterization(ABC):
    """Subclasses define `encode` and `decode`. The defaults suit four linear outputs."""

    @property
    def width(self) -> int:
        """The number of outputs for each slot."""
        return 4

    @property
    def reach(self) -> Reach:
        """The lowest and highest value that `activate` can give each number of the code."""
        return ANY, ANY, ANY, ANY

    def activate(self, outputs: Outputs) -> Codes:
        return outputs

    @abstractmethod
    def decode(self, codes: Codes, slots: Slots) -> Boxes: ...

    @abstractmethod
    def encode(self, boxes: Boxes, slots: Slots) -> Codes:
        """The inverse of `decode`. It is finite for every box, out of reach or of zero size too."""

    def initial_bias(self, slots: Slots) -> Bias:
        """The outputs that give each slot its prior, so that all parameterizations start from the same boxes."""
        return jnp.zeros((len(slots.cell), self.width))

    def own_loss(self, outputs: Outputs, targets: Codes) -> Float[Array, "*n slots"]:
        """A loss that the parameterization needs beside the box loss."""
        return jnp.zeros(outputs.shape[:-1])

    def reaches(self, codes: Codes) -> Bool[Array, "*n slots"]:
        low, high = jnp.array(self.reach, float).T
        return ((low <= codes) & (codes <= high)).all(-1)


@dataclass(frozen=True)
class Cell(Parameterization):
    """The course's: the midpoint inside its cell, and the size in cells."""

    reach = (0.0, 1.0), (0.0, 1.0), POSITIVE, POSITIVE

    def activate(self, outputs: Outputs) -> Codes:
        return _join(jax.nn.sigmoid(outputs[..., :2]), jax.nn.softplus(outputs[..., 2:]))

    def decode(self, codes: Codes, slots: Slots) -> Boxes:
        return from_centre(slots.point(codes[..., :2]), codes[..., 2:] * slots.stride)

    def encode(self, boxes: Boxes, slots: Slots) -> Codes:
        return _join(slots.offset(centre(boxes)), size(boxes) / slots.stride)

    def initial_bias(self, slots: Slots) -> Bias:
        cells = slots.prior / slots.stride
        inverse_softplus = cells + jnp.log(-jnp.expm1(-cells))
        return _join(jnp.zeros_like(cells), inverse_softplus)


@dataclass(frozen=True)
class Sqrt(Parameterization):
    """YOLOv1's: a linear offset in the cell, and the square root of the size as a share of the image."""

    def decode(self, codes: Codes, slots: Slots) -> Boxes:
        return from_centre(slots.point(codes[..., :2]), jnp.square(codes[..., 2:]) * slots.image_size)

    def encode(self, boxes: Boxes, slots: Slots) -> Codes:
        return _join(slots.offset(centre(boxes)), jnp.sqrt(_solid_size(boxes) / slots.image_size))

    def initial_bias(self, slots: Slots) -> Bias:
        return self.encode(slots.box, slots)


@dataclass(frozen=True)
class LogAnchor(Parameterization):
    """YOLOv2's to v4's: a sigmoid offset that spans `span` cells, and the log of the size in priors."""

    span: float = 1.0

    @property
    def reach(self) -> Reach:
        offsets = (0.5 - self.span / 2, 0.5 + self.span / 2)
        return offsets, offsets, ANY, ANY

    def activate(self, outputs: Outputs) -> Codes:
        return _join(0.5 + self.span * (jax.nn.sigmoid(outputs[..., :2]) - 0.5), outputs[..., 2:])

    def decode(self, codes: Codes, slots: Slots) -> Boxes:
        return from_centre(slots.point(codes[..., :2]), _exp(codes[..., 2:]) * slots.prior)

    def encode(self, boxes: Boxes, slots: Slots) -> Codes:
        return _join(slots.offset(centre(boxes)), jnp.log(_solid_size(boxes) / slots.prior))


@dataclass(frozen=True)
class LevelledAnchor(Parameterization):
    """YOLOv4's: `log_anchor` with a span for each level, as (stride, span) pairs. Its code is taken before the span."""

    spans: tuple[tuple[int, float], ...] = ((8, 1.2), (16, 1.1), (32, 1.05))

    reach = (0.0, 1.0), (0.0, 1.0), ANY, ANY

    def activate(self, outputs: Outputs) -> Codes:
        return LogAnchor().activate(outputs)

    def decode(self, codes: Codes, slots: Slots) -> Boxes:
        return LogAnchor().decode(self._spread(codes, slots, power=1), slots)

    def encode(self, boxes: Boxes, slots: Slots) -> Codes:
        return self._spread(LogAnchor().encode(boxes, slots), slots, power=-1)

    def _spread(self, codes: Codes, slots: Slots, power: int) -> Codes:
        strides, spans = jnp.array(self.spans, float).T
        nearest = jnp.abs(slots.stride[..., None] - strides).argmin(-1)
        return _join(0.5 + spans[nearest] ** power * (codes[..., :2] - 0.5), codes[..., 2:])


@dataclass(frozen=True)
class BoundedAnchor(Parameterization):
    """YOLOv5's: an offset up to half a cell outside its own, and a size of up to four priors."""

    reach = (-0.5, 1.5), (-0.5, 1.5), (0.0, 4.0), (0.0, 4.0)

    def activate(self, outputs: Outputs) -> Codes:
        doubled = 2 * jax.nn.sigmoid(outputs)
        return _join(doubled[..., :2] - 0.5, jnp.square(doubled[..., 2:]))

    def decode(self, codes: Codes, slots: Slots) -> Boxes:
        return from_centre(slots.point(codes[..., :2]), codes[..., 2:] * slots.prior)

    def encode(self, boxes: Boxes, slots: Slots) -> Codes:
        return _join(slots.offset(centre(boxes)), size(boxes) / slots.prior)


@dataclass(frozen=True)
class RCNN(Parameterization):
    """Faster R-CNN's: an unbounded shift and the log of the size, both in priors."""

    def decode(self, codes: Codes, slots: Slots) -> Boxes:
        return from_centre(slots.centre + codes[..., :2] * slots.prior, _exp(codes[..., 2:]) * slots.prior)

    def encode(self, boxes: Boxes, slots: Slots) -> Codes:
        return _join((centre(boxes) - slots.centre) / slots.prior, jnp.log(_solid_size(boxes) / slots.prior))


@dataclass(frozen=True)
class Window(RCNN):
    """The sliding window's: no outputs at all, so a box can only be its slot's prior."""

    width = 0
    reach = ((0.0, 0.0),) * 4

    def activate(self, outputs: Outputs) -> Codes:
        return jnp.zeros((*outputs.shape[:-1], 4))


@dataclass(frozen=True)
class LTRB(Parameterization):
    """FCOS's: the distances from the cell's centre to the left, top, right and bottom, in half priors."""

    reach = POSITIVE, POSITIVE, POSITIVE, POSITIVE

    def activate(self, outputs: Outputs) -> Codes:
        return _exp(outputs)

    def decode(self, codes: Codes, slots: Slots) -> Boxes:
        return _from_distances(codes, slots, unit=slots.prior / 2)

    def encode(self, boxes: Boxes, slots: Slots) -> Codes:
        return _to_distances(boxes, slots, unit=slots.prior / 2)


@dataclass(frozen=True)
class Distances(Parameterization):
    """YOLO26's: the four distances in cells, as the outputs give them."""

    def decode(self, codes: Codes, slots: Slots) -> Boxes:
        return _from_distances(codes, slots, unit=slots.stride)

    def encode(self, boxes: Boxes, slots: Slots) -> Codes:
        return _to_distances(boxes, slots, unit=slots.stride)

    def initial_bias(self, slots: Slots) -> Bias:
        return self.encode(slots.box, slots)


@dataclass(frozen=True)
class DFL(Distances):
    """Distribution focal loss (Li and others, 2020), as in YOLOv8.

    Each of the four distances, in cells, is the mean of a distribution over 0 … bins - 1.
    """

    bins: int = 16

    def __post_init__(self) -> None:
        if self.bins < 2:
            raise ValueError("bins must be at least 2")

    @property
    def width(self) -> int:
        return 4 * self.bins

    @property
    def reach(self) -> Reach:
        return ((0.0, self.bins - 1.0),) * 4

    def activate(self, outputs: Outputs) -> Codes:
        return (jax.nn.softmax(self._by_side(outputs)) * jnp.arange(self.bins)).sum(-1)

    def initial_bias(self, slots: Slots) -> Bias:
        distances = self.encode(slots.box, slots)
        # A floor under the other bins lets them grow; it moves the mean by a few percent.
        return jnp.log(self._two_hot(distances) + 0.1 / self.bins**2).reshape(-1, self.width)

    def own_loss(self, outputs: Outputs, targets: Codes) -> Float[Array, "*n slots"]:
        """The distribution focal loss: cross-entropy against the two bins around each distance."""
        return -(self._two_hot(targets) * jax.nn.log_softmax(self._by_side(outputs))).sum(-1).mean(-1)

    def _by_side(self, outputs: Outputs) -> Float[Array, "*n slots 4 bins"]:
        return outputs.reshape(*outputs.shape[:-1], 4, self.bins)

    def _two_hot(self, distances: Codes) -> Float[Array, "*n slots 4 bins"]:
        within_reach = distances.clip(0, self.bins - 1)
        return jax.nn.relu(1 - jnp.abs(within_reach[..., None] - jnp.arange(self.bins)))


PARAMETERIZATIONS = {
    "cell": Cell,
    "sqrt": Sqrt,
    "log_anchor": LogAnchor,
    "levelled_anchor": LevelledAnchor,
    "bounded_anchor": BoundedAnchor,
    "rcnn": RCNN,
    "ltrb": LTRB,
    "distances": Distances,
    "dfl": DFL,
    "window": Window,
}


def _join(first: Float[Array, "*n 2"], second: Float[Array, "*n 2"]) -> Float[Array, "*n 4"]:
    return jnp.concatenate([first, second], axis=-1)


def _exp(logs: Float[Array, "*n"]) -> Float[Array, "*n"]:
    return jnp.exp(logs.clip(max=LARGEST_LOG_SIZE))


def _solid_size(boxes: Boxes) -> Float[Array, "*n slots 2"]:
    return size(boxes).clip(min=SMALLEST_SIDE)


def _from_distances(distances: Codes, slots: Slots, unit: Float[Array, "slots 2"]) -> Boxes:
    return _join(slots.centre - distances[..., :2] * unit, slots.centre + distances[..., 2:] * unit)


def _to_distances(boxes: Boxes, slots: Slots, unit: Float[Array, "slots 2"]) -> Codes:
    return _join((slots.centre - boxes[..., :2]) / unit, (boxes[..., 2:] - slots.centre) / unit)
