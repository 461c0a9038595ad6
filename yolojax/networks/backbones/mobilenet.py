"""MobileNetV3, laid out as timm's is, so that its weights fit."""

from functools import partial
from typing import NamedTuple

import jax
from flax import nnx
from jax.typing import DTypeLike

from yolojax.networks.backbones.base import IMAGENET_MEAN, IMAGENET_STD, Backbone, Colour, Images, standardise
from yolojax.networks.layers import Conv, ConvBlock, Features, Maps


class _Shape(NamedTuple):
    kernel: int
    stride: int
    expansion: float
    outputs: int
    gated: bool
    activation: str = "hard_swish"


# The tables of Howard et al., "Searching for MobileNetV3".
SHAPES = {
    "small": [
        _Shape(3, 2, 1, 16, True, "relu"),
        *[_Shape(3, 2, 4.5, 24, False, "relu"), _Shape(3, 1, 3.67, 24, False, "relu")],
        *[_Shape(5, 2, 4, 40, True), *[_Shape(5, 1, 6, 40, True)] * 2, *[_Shape(5, 1, 3, 48, True)] * 2],
        *[_Shape(5, 2, 6, 96, True), *[_Shape(5, 1, 6, 96, True)] * 2],
    ],
    "large": [
        _Shape(3, 1, 1, 16, False, "relu"),
        *[_Shape(3, 2, 4, 24, False, "relu"), _Shape(3, 1, 3, 24, False, "relu")],
        *[_Shape(5, 2, 3, 40, True, "relu"), *[_Shape(5, 1, 3, 40, True, "relu")] * 2],
        *[_Shape(3, 2, 6, 80, False), _Shape(3, 1, 2.5, 80, False), *[_Shape(3, 1, 2.3, 80, False)] * 2],
        *[_Shape(3, 1, 6, 112, True)] * 2,
        *[_Shape(5, 2, 6, 160, True), *[_Shape(5, 1, 6, 160, True)] * 2],
    ],
}


class MobileNetV3(Backbone):
    def __init__(
        self,
        size: str = "small",
        width: float = 1.0,
        mean: Colour = IMAGENET_MEAN,
        std: Colour = IMAGENET_STD,
        *,
        dtype: DTypeLike,
        rngs: nnx.Rngs,
    ) -> None:
        if size not in SHAPES:
            raise ValueError("size must be 'small' or 'large'")
        conv = partial(ConvBlock, activation="hard_swish", dtype=dtype, rngs=rngs)
        self.mean, self.std, inputs = mean, std, 16 if width < 0.75 else _rounded(16 * width)
        self.stem = conv(3, inputs, 3, 2)
        self.blocks: nnx.List[_InvertedResidual] = nnx.List()
        for shape in SHAPES[size]:
            self.blocks.append(_InvertedResidual(conv, inputs, shape._replace(outputs=_rounded(shape.outputs * width))))
            inputs = _rounded(shape.outputs * width)
        self.last = conv(inputs, _rounded(6 * SHAPES[size][-1].outputs * width), 1)

    def __call__(self, images: Images) -> Maps:
        maps = {2: self.stem(standardise(images, self.mean, self.std))}
        for block in self.blocks:
            maps[max(maps) * block.stride] = block(maps[max(maps)])
        return maps | {32: self.last(maps[32])}


class _InvertedResidual(nnx.Module):
    def __init__(self, conv: Conv, inputs: int, shape: _Shape) -> None:
        wide, conv = _rounded(inputs * shape.expansion), partial(conv, activation=shape.activation)
        self.stride, self.residual = shape.stride, shape.stride == 1 and inputs == shape.outputs
        self.branch = nnx.Sequential(
            *([conv(inputs, wide, 1)] if shape.expansion > 1 else []),
            conv(wide, wide, shape.kernel, shape.stride, groups=wide),
            *([_Gate(conv, wide)] if shape.gated else []),
            conv(wide, shape.outputs, 1, activation="linear"),
        )

    def __call__(self, features: Features) -> Features:
        return features + self.branch(features) if self.residual else self.branch(features)


class _Gate(nnx.Module):
    """Squeeze and excitation: the whole map's means decide how much of each channel passes."""

    def __init__(self, conv: Conv, width: int) -> None:
        self.layers = nnx.Sequential(
            conv(width, _rounded(width / 4), 1, normalised=False, activation="relu"),
            conv(_rounded(width / 4), width, 1, normalised=False, activation="linear"),
        )

    def __call__(self, features: Features) -> Features:
        return features * jax.nn.hard_sigmoid(self.layers(features.mean((1, 2), keepdims=True)))


def _rounded(channels: float) -> int:
    """To a multiple of 8, and down by at most a tenth."""
    nearest = max(8, int(channels + 4) // 8 * 8)
    return nearest + 8 * (nearest < 0.9 * channels)
