"""Heads: one level's features to its slots' raw outputs. Untrained, every cell gives its bias."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from yolojax.networks.kernels import project_channels
from yolojax.networks.layers import ACTIVATIONS, Conv, ConvBlock, Features, chain, dropout
from yolojax.records import MAIN, MANY, Size

Outputs = Float[Array, "batch slots channels"]


class HeadPlace(NamedTuple):
    cells: Size  # Of the map that it reads.
    width: int  # Of that map.
    grid: Size | None  # What it predicts on, if not on the map's own cells.
    depth: int
    classes: int  # The last channels of each slot.
    bias: Float[Array, "anchors channels"]


class Head(nnx.Module):
    """A subclass takes the keywords `place`, `dtype` and `rngs` after its own arguments."""

    classes_per_cell = False

    def __call__(self, features: Features) -> Outputs | dict[str, Outputs]:
        """Several outputs go by name. The detector uses `main`, and the others are for an `ExtraLoss`."""
        raise NotImplementedError


class Coupled(Head):
    """The same convolutions serve boxes and classes."""

    def __init__(self, *, place: HeadPlace, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.grid, self.channels = place.grid, place.bias.shape[1]
        self.blocks = nnx.List(ConvBlock(place.width, place.width, dtype=dtype, rngs=rngs) for _ in range(place.depth))
        self.output = output_layer(place.width, place.bias, rngs)

    def __call__(self, features: Features) -> Outputs:
        features = _resample(features, self.grid)
        for block in self.blocks:
            features = block(features)
        return self.output(features).reshape(len(features), -1, self.channels)


class Decoupled(Head):
    """One branch for the box and objectness, and one for classes.

    YOLOX's begin with a shared 1×1 `stem`. YOLO11's class branch has depthwise `separable` convolutions.
    """

    def __init__(
        self,
        box_width: int = 64,
        class_width: int = 80,
        stem: bool = False,
        separable: bool = False,
        *,
        place: HeadPlace,
        dtype: DTypeLike,
        rngs: nnx.Rngs,
    ) -> None:
        conv, inputs = partial(ConvBlock, dtype=dtype, rngs=rngs), box_width if stem else place.width
        self.grid, self.anchors = place.grid, len(place.bias)
        self.stem = chain(conv, place.width, *[(box_width, 1)] * stem)
        self.branches = nnx.List(
            nnx.Sequential(
                _tower(conv, inputs, width, place.depth, is_separable),
                output_layer(width if place.depth else inputs, bias, rngs),
            )
            for width, is_separable, bias in zip(
                (box_width, class_width), (False, separable), _apart(place.bias, place.classes), strict=True
            )
        )

    def __call__(self, features: Features) -> Outputs:
        features = self.stem(_resample(features, self.grid))
        slots = features.shape[1] * features.shape[2] * self.anchors
        return jnp.concatenate([branch(features).reshape(len(features), slots, -1) for branch in self.branches], -1)


class Dense(Head):
    """YOLOv1's: every cell sees the whole map, and its slots share one set of classes."""

    classes_per_cell = True

    def __init__(
        self, hidden: int = 4096, dropout_rate: float = 0.0, *, place: HeadPlace, dtype: DTypeLike, rngs: nnx.Rngs
    ) -> None:
        (columns, rows), inputs = place.grid or place.cells, place.cells[0] * place.cells[1] * place.width
        self.cells, self.anchors, self.classes = columns * rows, len(place.bias), place.classes
        self.hidden = nnx.Linear(inputs, hidden, dtype=dtype, rngs=rngs) if hidden else None
        self.drop = dropout(dropout_rate)
        boxes, classes = _apart(place.bias, place.classes)
        self.output = output_layer(hidden or inputs, jnp.tile(jnp.append(boxes, classes[0]), self.cells), rngs)

    def __call__(self, features: Features) -> Outputs:
        batch, flat = len(features), features.reshape(len(features), -1)
        flat = ACTIVATIONS["leaky"](self.hidden(flat)) if self.hidden else flat
        flat = self.drop(flat) if self.drop else flat
        boxes, classes = _apart(self.output(flat).reshape(batch, self.cells, -1), self.classes)
        boxes = boxes.reshape(batch, self.cells * self.anchors, -1)
        return jnp.concatenate([boxes, jnp.repeat(classes, self.anchors, axis=1)], axis=-1)


class DualHead(Head):
    """Two heads of one kind (Wang and others, 2024). Only the one with many positives trains the layers below."""

    def __init__(self, kind: Callable[..., Head], **supplied: Any) -> None:
        self.main, self.many = kind(**supplied), kind(**supplied)

    def __call__(self, features: Features) -> dict[str, Outputs]:
        return named(self.main(jax.lax.stop_gradient(features))) | {MANY: named(self.many(features))[MAIN]}


HEADS = {"coupled": Coupled, "decoupled": Decoupled, "dense": Dense}


def named(outputs: Outputs | dict[str, Outputs]) -> dict[str, Outputs]:
    return outputs if isinstance(outputs, dict) else {MAIN: outputs}


def output_layer(inputs: int, bias: Float[Array, "..."], rngs: nnx.Rngs) -> nnx.Linear:
    """In float32: bfloat16's 8 bits would blur a linear code more than a logarithmic one."""
    layer = nnx.Linear(
        inputs,
        bias.size,
        kernel_init=nnx.initializers.zeros,
        dtype=jnp.float32,
        dot_general=lambda features, kernel, *_, **__: project_channels(features, kernel),
        rngs=rngs,
    )
    layer.bias = nnx.Param(bias.reshape(-1))
    return layer


def _tower(conv: Conv, inputs: int, width: int, depth: int, separable: bool) -> nnx.Sequential:
    if not separable:
        return chain(conv, inputs, *[(width, 3)] * depth)
    pairs = [(conv(own, own, groups=own), conv(own, width, 1)) for own in [inputs, *[width] * depth][:depth]]
    return nnx.Sequential(*(block for pair in pairs for block in pair))


def _apart(channels: Float[Array, "*n channels"], classes: int) -> tuple[Array, Array]:
    return channels[..., :-classes], channels[..., -classes:]


def _resample(features: Features, grid: Size | None) -> Features:
    return jax.image.resize(features, (len(features), *grid[::-1], features.shape[-1]), "linear") if grid else features
