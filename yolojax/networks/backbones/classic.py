"""The backbones of YOLOv1 to v3. `width` scales every layer's channels."""

from collections.abc import Sequence
from functools import partial

from flax import nnx
from jax.typing import DTypeLike

from yolojax.networks.backbones.base import Backbone, Images, run_stages
from yolojax.networks.kernels import max_pool
from yolojax.networks.layers import ConvBlock, Maps, Skipped, chain, scaled

Shapes = Sequence[tuple[int, ...]]
"""A stage's convolutions: channels, kernel and, if it is not 1, stride."""


def _pooled_stages(stages: list[Shapes], width: float, dtype: DTypeLike, rngs: nnx.Rngs) -> nnx.List[nnx.Sequential]:
    """A stage that does not halve its map by a stride begins with a pooling, unless it is the first."""
    conv, inputs = partial(ConvBlock, activation="leaky", dtype=dtype, rngs=rngs), 3
    built: nnx.List[nnx.Sequential] = nnx.List()
    for shapes in stages:
        convolutions = chain(conv, inputs, *((scaled(channels, width), *rest) for channels, *rest in shapes))
        built.append(nnx.Sequential(max_pool, convolutions) if built and len(shapes[0]) == 2 else convolutions)
        inputs = scaled(shapes[-1][0], width)
    return built


class Extraction(Backbone):
    """YOLOv1's 24 convolutions, down to stride 64."""

    def __init__(self, width: float = 1.0, *, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        stages: list[Shapes] = [
            [(64, 7, 2)],
            [(192, 3)],
            [(128, 1), (256, 3), (256, 1), (512, 3)],
            [(256, 1), (512, 3)] * 4 + [(512, 1), (1024, 3)],
            [(512, 1), (1024, 3)] * 2 + [(1024, 3)],
            [(1024, 3, 2), (1024, 3), (1024, 3)],
        ]
        self.stages = _pooled_stages(stages, width, dtype, rngs)

    def __call__(self, images: Images) -> Maps:
        return run_stages(self.stages, images, first_stride=2)


class Darknet19(Backbone):
    """YOLOv2's."""

    def __init__(self, width: float = 1.0, *, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        pairs = {32: 0, 64: 0, 128: 1, 256: 1, 512: 2, 1024: 2}
        stages: list[Shapes] = [[(wide, 3), *[(wide // 2, 1), (wide, 3)] * count] for wide, count in pairs.items()]
        self.stages = _pooled_stages(stages, width, dtype, rngs)

    def __call__(self, images: Images) -> Maps:
        return run_stages(self.stages, images, first_stride=1)


class DarknetTiny(Backbone):
    """That of the tiny YOLOv2 and v3, whose last pooling keeps the size."""

    def __init__(self, width: float = 1.0, *, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.stages = _pooled_stages([[(wide, 3)] for wide in (16, 32, 64, 128, 256, 512)], width, dtype, rngs)
        self.last = ConvBlock(scaled(512, width), scaled(1024, width), activation="leaky", dtype=dtype, rngs=rngs)

    def __call__(self, images: Images) -> Maps:
        maps = run_stages(self.stages, images, first_stride=1)
        return maps | {32: self.last(max_pool(maps[32], stride=1))}


class Darknet53(Backbone):
    """YOLOv3's. `depths` counts the residual blocks of each stage."""

    def __init__(
        self, width: float = 1.0, depths: tuple[int, ...] = (1, 2, 8, 8, 4), *, dtype: DTypeLike, rngs: nnx.Rngs
    ) -> None:
        conv = partial(ConvBlock, activation="leaky", dtype=dtype, rngs=rngs)
        self.stem = conv(3, scaled(32, width))
        self.stages: nnx.List[nnx.Sequential] = nnx.List()
        for index, depth in enumerate(depths):
            narrow, wide = scaled(32 * 2**index, width), scaled(64 * 2**index, width)
            residuals = [Skipped(chain(conv, wide, (narrow, 1), (wide, 3))) for _ in range(depth)]
            self.stages.append(nnx.Sequential(conv(narrow, wide, stride=2), *residuals))

    def __call__(self, images: Images) -> Maps:
        return run_stages([self.stem, *self.stages], images, first_stride=1)
