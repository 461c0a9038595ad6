"""ResNets, laid out as timm's are, so that its weights fit."""

from functools import partial

import jax
from flax import nnx
from jax.typing import DTypeLike

from yolojax.networks.backbones.base import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    Backbone,
    Colour,
    Images,
    run_stages,
    standardise,
)
from yolojax.networks.kernels import max_pool
from yolojax.networks.layers import Conv, ConvBlock, Features, Maps, chain


class ResNet(Backbone):
    """With `inner`, the width inside the first stage's blocks, they are bottlenecks. `deep_stem` is the D variant."""

    def __init__(
        self,
        depths: tuple[int, ...] = (2, 2, 2, 2),
        inner: int | None = None,
        groups: int = 1,
        deep_stem: bool = False,
        mean: Colour = IMAGENET_MEAN,
        std: Colour = IMAGENET_STD,
        *,
        dtype: DTypeLike,
        rngs: nnx.Rngs,
    ) -> None:
        conv, inputs = partial(ConvBlock, activation="relu", dtype=dtype, rngs=rngs), 64
        self.mean, self.std = mean, std
        self.stem = chain(conv, 3, *([(32, 3, 2), (32, 3), (64, 3)] if deep_stem else [(64, 7, 2)]))
        self.stages: nnx.List[nnx.Sequential] = nnx.List()
        for index, depth in enumerate(depths):
            blocks, outputs = [], (256 if inner else 64) * 2**index
            for stride in [2 if index else 1] + [1] * (depth - 1):
                blocks.append(_Block(conv, inputs, outputs, stride, inner and inner * 2**index, groups, deep_stem))
                inputs = outputs
            self.stages.append(nnx.Sequential(*blocks))

    def __call__(self, images: Images) -> Maps:
        features = max_pool(self.stem(standardise(images, self.mean, self.std)), size=3)
        return run_stages(self.stages, features, first_stride=4)


class _Block(nnx.Module):
    def __init__(
        self, conv: Conv, inputs: int, outputs: int, stride: int, inner: int | None, groups: int, averaging: bool
    ) -> None:
        linear = partial(conv, activation="linear")
        if inner:
            branch = [conv(inputs, inner, 1), conv(inner, inner, 3, stride, groups=groups), linear(inner, outputs, 1)]
        else:
            branch = [conv(inputs, outputs, 3, stride), linear(outputs, outputs)]
        self.branch = nnx.Sequential(*branch)
        self.pooling = stride if averaging else 1
        self.shortcut = linear(inputs, outputs, 1, stride // self.pooling) if inputs != outputs else None

    def __call__(self, features: Features) -> Features:
        window = (self.pooling, self.pooling)
        around = nnx.avg_pool(features, window_shape=window, strides=window) if self.pooling > 1 else features
        return jax.nn.relu(self.branch(features) + (self.shortcut(around) if self.shortcut else around))
