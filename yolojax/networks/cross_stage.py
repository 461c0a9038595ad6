"""Cross-stage blocks: half the channels go through bottlenecks, and half go around them."""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
from flax import nnx

from yolojax.networks.attention import AttentionBlock
from yolojax.networks.layers import Conv, Features, Skipped, chain, join

Block = Callable[[Features], Features]


class C3(nnx.Module):
    """YOLOv5's and YOLOX's."""

    def __init__(self, conv: Conv, inputs: int, outputs: int, depth: int, *, residual: bool, kernel: int = 1) -> None:
        half = outputs // 2
        first = conv(inputs, half, 1)
        self.through = nnx.Sequential(first, *(_bottleneck(conv, half, residual, kernel) for _ in range(depth)))
        self.around = conv(inputs, half, 1)
        self.merge = conv(2 * half, outputs, 1)

    def __call__(self, features: Features) -> Features:
        return self.merge(join(self.through(features), self.around(features)))


class C2f(nnx.Module):
    """YOLOv8's, which also merges every bottleneck's output. Each bottleneck has `share` of the output's channels."""

    def __init__(
        self,
        bottleneck: Callable[[Conv, int, bool], Block],
        conv: Conv,
        inputs: int,
        outputs: int,
        depth: int,
        *,
        residual: bool,
        share: float = 0.5,
    ) -> None:
        part = int(outputs * share)
        self.split = conv(inputs, 2 * part, 1)
        self.bottlenecks = nnx.List(bottleneck(conv, part, residual) for _ in range(depth))
        self.merge = conv((2 + depth) * part, outputs, 1)

    def __call__(self, features: Features) -> Features:
        parts = jnp.split(self.split(features), 2, axis=-1)
        for bottleneck in self.bottlenecks:
            parts.append(bottleneck(parts[-1]))
        return self.merge(join(*parts))


def _bottleneck(conv: Conv, width: int, residual: bool, kernel: int = 3, share: float = 1) -> Block:
    pair = chain(conv, width, (int(width * share), kernel), (width, 3))
    return Skipped(pair) if residual else pair


# From YOLO11 on, every bottleneck has a connection around it.
def _narrow(conv: Conv, width: int, _: bool) -> Block:
    return _bottleneck(conv, width, residual=True, share=0.5)


def _nested(conv: Conv, width: int, _: bool) -> Block:
    return C3(conv, width, width, 2, residual=True, kernel=3)


def _attending(conv: Conv, width: int, _: bool) -> Block:
    return nnx.Sequential(_narrow(conv, width, True), AttentionBlock(conv, width))


CROSS_STAGES: dict[str, Callable[..., Block]] = {
    "c3": C3,
    "c2f": partial(C2f, _bottleneck),
    "c3k2": partial(C2f, _narrow),
    "c3k": partial(C2f, _nested),
    "psa": lambda conv, inputs, outputs, depth, **options: C2f(_attending, conv, inputs, outputs, 1, **options),
}


def cross_stage(name: str) -> Callable[..., Block]:
    if name not in CROSS_STAGES:
        raise ValueError(f"a block must be one of {', '.join(map(repr, CROSS_STAGES))}")
    return CROSS_STAGES[name]
