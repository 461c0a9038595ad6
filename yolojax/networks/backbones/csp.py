"""The cross-stage backbones of YOLOv5 and later. `width` scales the channels, once `most_channels` has capped them."""

from functools import partial

from flax import nnx
from jax.typing import DTypeLike

from yolojax.networks.attention import C2PSA
from yolojax.networks.backbones.base import Backbone, Images, run_stages
from yolojax.networks.cross_stage import cross_stage
from yolojax.networks.kernels import max_pool
from yolojax.networks.layers import Conv, ConvBlock, Features, Maps, join, scaled


class CSP(Backbone):
    """The defaults are YOLOv5s's. It ends in SPPF, a pyramid of poolings that widens the coarsest map's view."""

    def __init__(
        self,
        width: float = 0.5,
        depths: tuple[int, ...] = (1, 2, 3, 1),
        block: str = "c3",
        stem_kernel: int = 6,
        most_channels: int = 65536,
        pool_activation: str = "silu",
        *,
        dtype: DTypeLike,
        rngs: nnx.Rngs,
    ) -> None:
        conv, wide = partial(ConvBlock, dtype=dtype, rngs=rngs), scaled(64, width)
        self.stem = conv(3, wide, stem_kernel, 2)
        self.stages: nnx.List[nnx.Sequential] = nnx.List()
        for index, depth in enumerate(depths):
            narrow, wide = wide, scaled(min(128 * 2**index, most_channels), width)
            halve = conv(narrow, wide, stride=2)
            self.stages.append(nnx.Sequential(halve, cross_stage(block)(conv, wide, wide, depth, residual=True)))
        self.squeeze, self.merge = _pooling_ends(conv, wide, pool_activation)

    def __call__(self, images: Images) -> Maps:
        maps = run_stages([self.stem, *self.stages], images, first_stride=2)
        return maps | {max(maps): self.merge(_pooled(self.squeeze(maps[max(maps)])))}


class AttentiveCSP(Backbone):
    """The defaults are YOLO11n's. Its first two stages widen their maps, and attention follows the SPPF.

    YOLO26's SPPF has a linear first convolution, and a connection around it.
    """

    def __init__(
        self,
        width: float = 0.25,
        depth: int = 1,
        early_block: str = "c3k2",
        most_channels: int = 1024,
        pool_activation: str = "silu",
        pool_residual: bool = False,
        *,
        dtype: DTypeLike,
        rngs: nnx.Rngs,
    ) -> None:
        conv, wide = partial(ConvBlock, dtype=dtype, rngs=rngs), scaled(64, width)
        self.stem, self.pool_residual = conv(3, wide, stride=2), pool_residual
        self.stages: nnx.List[nnx.Sequential] = nnx.List()
        for channels in ((128, 256), (256, 512), (512, 512), (1024, 1024)):
            narrow, (halved, wide) = wide, (scaled(min(count, most_channels), width) for count in channels)
            block, share = (early_block, 0.25) if channels[0] < channels[1] else ("c3k", 0.5)
            halve = conv(narrow, halved, stride=2)
            mix = cross_stage(block)(conv, halved, wide, depth, residual=True, share=share)
            self.stages.append(nnx.Sequential(halve, mix))
        self.squeeze, self.merge = _pooling_ends(conv, wide, pool_activation)
        self.attention = C2PSA(conv, wide, depth)

    def __call__(self, images: Images) -> Maps:
        maps = run_stages([self.stem, *self.stages], images, first_stride=2)
        pooled = self.merge(_pooled(self.squeeze(maps[32])))
        return maps | {32: self.attention(pooled + maps[32] if self.pool_residual else pooled)}


def _pooling_ends(conv: Conv, wide: int, activation: str) -> tuple[ConvBlock, ConvBlock]:
    return conv(wide, wide // 2, 1, activation=activation), conv(2 * wide, wide, 1)


def _pooled(features: Features) -> Features:
    pooled = [features]
    for _ in range(3):
        pooled.append(max_pool(pooled[-1], size=5, stride=1))
    return join(*pooled)
