"""The config that models and runs are built from, in which no choice is left to the data or the hardware."""

from dataclasses import dataclass
from typing import Literal

from yolojax.config.keys import (
    AugmentConfig,
    Dimension,
    Fraction,
    NonNegativeFloat,
    PositiveInt,
    RequestedConfig,
    TileSide,
    TrainConfig,
)


@dataclass(frozen=True, kw_only=True)
class ResolvedAugmentConfig(AugmentConfig):
    flip: Fraction


@dataclass(frozen=True, kw_only=True)
class ResolvedTrainConfig(TrainConfig):
    weight_decay: NonNegativeFloat
    precision: Literal["float32", "bfloat16"]
    runs_per_program: PositiveInt


@dataclass(frozen=True, kw_only=True)
class ResolvedConfig(RequestedConfig):
    """`pixel_range` and the splits are None only for an imported model, which has no data."""

    image_size: tuple[Dimension, Dimension]
    tile: tuple[TileSide, TileSide] | None
    warp_on: Literal["host", "device"]
    augment: ResolvedAugmentConfig
    train: ResolvedTrainConfig
