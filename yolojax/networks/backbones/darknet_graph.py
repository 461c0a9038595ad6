"""A network that was imported from Darknet, up to its prediction layers."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from yolojax.networks.backbones.base import Backbone, Images
from yolojax.networks.kernels import max_pool, upsample
from yolojax.networks.layers import ACTIVATIONS, ConvBlock, Features, Maps, join

Layer = tuple[Any, ...]
"""A kind, the layers that it reads (-1 is the image), and the arguments of that kind. `()` computes nothing."""


class DarknetGraph(Backbone):
    """`maps` pairs each stride with the layer that gives its map."""

    def __init__(
        self, layers: tuple[Layer, ...], maps: tuple[tuple[int, int], ...], *, dtype: DTypeLike, rngs: nnx.Rngs
    ) -> None:
        self.graph, self.maps = layers, maps
        self.layers: nnx.Dict = nnx.Dict()
        for index, (kind, _, *arguments) in ((index, layer) for index, layer in enumerate(layers) if layer):
            if kind in WITH_WEIGHTS:
                self.layers[str(index)] = WITH_WEIGHTS[kind](*arguments, dtype=dtype, rngs=rngs)

    def __call__(self, images: Images) -> Maps:
        outputs = {-1: images}
        for index, (kind, sources, *arguments) in ((index, layer) for index, layer in enumerate(self.graph) if layer):
            inputs = [outputs[source] for source in sources]
            weighted = kind in WITH_WEIGHTS
            outputs[index] = self.layers[str(index)](*inputs) if weighted else WITHOUT_WEIGHTS[kind](inputs, *arguments)
        return {stride: outputs[index] for stride, index in self.maps}


def _convolution(*shape: Any, **supplied: Any) -> ConvBlock:
    *sizes, padding, groups, normalised, activation = shape
    return ConvBlock(*sizes, padding=padding, groups=groups, normalised=normalised, activation=activation, **supplied)


class _Connected(nnx.Module):
    """Its output is a map of one cell."""

    def __init__(self, inputs: int, outputs: int, activation: str, *, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.dense, self.activation = nnx.Linear(inputs, outputs, dtype=dtype, rngs=rngs), activation

    def __call__(self, features: Features) -> Features:
        return ACTIVATIONS[self.activation](self.dense(features.reshape(len(features), 1, 1, -1)))


class _Local(nnx.Module):
    """A 3×3 convolution with other weights in every cell."""

    def __init__(
        self, rows: int, columns: int, inputs: int, outputs: int, activation: str, *, dtype: DTypeLike, rngs: nnx.Rngs
    ) -> None:
        initial = nnx.initializers.lecun_normal(batch_axis=0)
        self.kernel = nnx.Param(initial(rngs(), (rows * columns, 9 * inputs, outputs)))
        self.bias, self.activation = nnx.Param(jnp.zeros((rows, columns, outputs))), activation

    def __call__(self, features: Features) -> Features:
        patches = jax.lax.conv_general_dilated_patches(features, (3, 3), (1, 1), "SAME", dimension_numbers=LAYOUT)
        patches = patches.reshape(len(features), -1, patches.shape[-1])
        mixed = jnp.einsum("bci,cio->bco", patches, self.kernel[...].astype(features.dtype))
        return ACTIVATIONS[self.activation](mixed.reshape(-1, *self.bias.shape) + self.bias[...]).astype(features.dtype)


def _route(inputs: list[Features], groups: int, group: int) -> Features:
    return join(*(jnp.split(features, groups, axis=-1)[group] for features in inputs))


def _shortcut(inputs: list[Features], activation: str) -> Features:
    """Only the channels that both have are added."""
    own, other = inputs
    missing = max(0, own.shape[-1] - other.shape[-1])
    return ACTIVATIONS[activation](own + jnp.pad(other[..., : own.shape[-1]], [(0, 0)] * 3 + [(0, missing)]))


def reorg(features: Features) -> Features:
    """YOLOv2's passthrough. It is not space-to-depth: it also scrambles positions, and trained weights expect that."""
    batch, height, width, channels = features.shape
    planes = features.transpose(0, 3, 1, 2).reshape(batch, channels // 4, height, 2, width, 2)
    return (
        planes.transpose(0, 3, 5, 1, 2, 4).reshape(batch, 4 * channels, height // 2, width // 2).transpose(0, 2, 3, 1)
    )


LAYOUT = ("NHWC", "HWIO", "NHWC")
WITH_WEIGHTS: dict[str, Any] = {"convolutional": _convolution, "connected": _Connected, "local": _Local}
WITHOUT_WEIGHTS: dict[str, Any] = {
    "maxpool": lambda inputs, size, stride: max_pool(inputs[0], size, stride),
    "upsample": lambda inputs, factor: upsample(inputs[0], factor),
    "reorg": lambda inputs: reorg(*inputs),
    "dropout": partial(_route, groups=1, group=0),
    "route": _route,
    "shortcut": _shortcut,
}
