"""The blocks that backbones, necks and heads are made of. Feature maps are NHWC."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array

from yolojax.networks.kernels import Features, convolve, normalise, normalise_by

MOMENTUM = 0.9  # Of BatchNorm's statistics. The usual 0.99 lags behind the weights for much of a short run.

Maps = dict[int, Features]
"""Feature maps by their stride."""

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "linear": lambda values: values,
    "relu": jax.nn.relu,
    "leaky": lambda values: jnp.maximum(values, 0.1 * values),
    "silu": jax.nn.silu,
    "hard_swish": jax.nn.hard_swish,
    "mish": jax.nn.mish,
    "logistic": jax.nn.sigmoid,
}


class ConvBlock(nnx.Module):
    """Convolution, BatchNorm or a bias, and an activation. Weights and statistics are float32 whatever `dtype` is."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel: int = 3,
        stride: int = 1,
        *,
        groups: int = 1,
        padding: int | None = None,
        normalised: bool = True,
        activation: str = "silu",
        dtype: DTypeLike,
        rngs: nnx.Rngs,
    ) -> None:
        self.outputs, self.stride, self.activation = out_channels, stride, activation
        self.padding = (kernel - stride + 1) // 2 if padding is None else padding
        # Flax's layers only hold the weights here.
        self.conv = nnx.Conv(
            in_channels, out_channels, (kernel, kernel), feature_group_count=groups, use_bias=not normalised, rngs=rngs
        )
        self.norm = nnx.BatchNorm(out_channels, rngs=rngs) if normalised else None
        self.dtype = dtype

    def __call__(self, features: Features) -> Features:
        conv: Any = self.conv
        norm: Any = self.norm
        activate = ACTIVATIONS[self.activation]
        features = convolve(features.astype(self.dtype), conv.kernel[...].astype(self.dtype), self.stride, self.padding)
        if not norm:
            return activate(features + conv.bias[...]).astype(self.dtype)
        learnt = norm.scale[...], norm.bias[...]
        if norm.use_running_average:
            return normalise_by(features, *learnt, norm.mean[...], norm.var[...], activate, norm.epsilon)
        features, *seen = normalise(features, *learnt, activate, norm.epsilon)
        for tracked, value in zip((norm.mean, norm.var), seen, strict=True):
            tracked.set_value(MOMENTUM * tracked.get_value() + (1 - MOMENTUM) * jax.lax.stop_gradient(value))
        return features


Conv = Callable[..., ConvBlock]
"""`ConvBlock`, with its keywords already given."""


def chain(conv: Conv, inputs: int, *shapes: tuple[int, ...]) -> nnx.Sequential:
    """Blocks in a row. Each shape is (outputs, kernel) or (outputs, kernel, stride)."""
    widths = [inputs, *(shape[0] for shape in shapes)]
    return nnx.Sequential(*(conv(width, *shape) for width, shape in zip(widths, shapes, strict=False)))


class Skipped(nnx.Module):
    """Any block, with a connection around it. In training, `drop` may leave the block out for some images."""

    def __init__(self, block: Callable[[Features], Features], drop: nnx.Dropout | None = None) -> None:
        self.block, self.drop = block, drop

    def __call__(self, features: Features) -> Features:
        added = self.block(features)
        return features + (self.drop(added) if self.drop else added)


class Residual(Skipped):
    """`stochastic_depth` is the chance that an image skips it (Huang and others, 2016)."""

    def __init__(self, width: int, stochastic_depth: float = 0.0, *, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        super().__init__(ConvBlock(width, width, dtype=dtype, rngs=rngs), dropout(stochastic_depth, (1, 2, 3)))


def dropout(rate: float, shared_axes: tuple[int, ...] = ()) -> nnx.Dropout | None:
    """It takes nothing from the stream of the first weights, since `PureNetwork` gives it a new key at every step."""
    if not 0 <= rate < 1:
        raise ValueError("the chance of dropping must be at least 0, and below 1")
    return nnx.Dropout(rate, broadcast_dims=shared_axes, rngs=nnx.Rngs(0)) if rate else None


def join(*maps: Features) -> Features:
    return jnp.concatenate(maps, axis=-1)


def scaled(channels: int, width: float) -> int:
    """A network's published width, narrowed or widened."""
    return max(8, 8 * round(channels * width / 8))
