"""Box losses: how wrong each slot's box is."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from yolojax.boxes import ciou, diou, giou, iou
from yolojax.detection.parameterizations import Parameterization


class Coded(NamedTuple):
    """The same boxes in pixels, and as the parameterization's codes."""

    boxes: Float[Array, "slots 4"]
    codes: Float[Array, "slots 4"]


class BoxLoss(ABC):
    @abstractmethod
    def __call__(self, predicted: Coded, target: Coded) -> Float[Array, "slots"]: ...

    def check(self, parameterization: Parameterization) -> None:  # noqa: B027
        """Raises ValueError if it is undefined for these codes."""


@dataclass(frozen=True)
class SquaredError(BoxLoss):
    """Its units are the code's, so it weighs each parameterization differently. Compare those under an IoU loss."""

    def __call__(self, predicted: Coded, target: Coded) -> Float[Array, "slots"]:
        return jnp.square(predicted.codes - target.codes).sum(-1)


@dataclass(frozen=True)
class OffsetCrossEntropy(BoxLoss):
    """YOLOv3's: cross-entropy on the offsets in the cell, and half the squared error on the sizes."""

    def __call__(self, predicted: Coded, target: Coded) -> Float[Array, "slots"]:
        offsets, aims = predicted.codes[:, :2].clip(1e-7, 1 - 1e-7), target.codes[:, :2].clip(0, 1)
        cross_entropy = -(aims * jnp.log(offsets) + (1 - aims) * jnp.log1p(-offsets))
        return (cross_entropy + jnp.square(predicted.codes - target.codes)[:, 2:] / 2).sum(-1)

    def check(self, parameterization: Parameterization) -> None:
        if parameterization.reach[:2] != ((0, 1), (0, 1)):
            raise ValueError("it needs offsets between 0 and 1, as those of cell and log_anchor are")


@dataclass(frozen=True)
class IoU(BoxLoss):
    squared: bool = False  # As YOLOX has it.

    def __call__(self, predicted: Coded, target: Coded) -> Float[Array, "slots"]:
        return 1 - iou(predicted.boxes, target.boxes) ** (2 if self.squared else 1)


@dataclass(frozen=True)
class GIoU(BoxLoss):
    def __call__(self, predicted: Coded, target: Coded) -> Float[Array, "slots"]:
        return 1 - giou(predicted.boxes, target.boxes)


@dataclass(frozen=True)
class DIoU(BoxLoss):
    def __call__(self, predicted: Coded, target: Coded) -> Float[Array, "slots"]:
        return 1 - diou(predicted.boxes, target.boxes)


@dataclass(frozen=True)
class CIoU(BoxLoss):
    def __call__(self, predicted: Coded, target: Coded) -> Float[Array, "slots"]:
        return 1 - ciou(predicted.boxes, target.boxes)


BOX_LOSSES = {
    "squared_error": SquaredError,
    "offset_cross_entropy": OffsetCrossEntropy,
    "iou": IoU,
    "giou": GIoU,
    "diou": DIoU,
    "ciou": CIoU,
}
