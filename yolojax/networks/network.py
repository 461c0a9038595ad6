"""Backbone, neck and heads, joined."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray, UInt8

from yolojax.networks.backbones import Backbone
from yolojax.networks.heads import DualHead, Head, HeadPlace, Outputs, named
from yolojax.networks.layers import ConvBlock, Maps
from yolojax.networks.necks import PIXELS, Neck, NeckPlace
from yolojax.records import Size

EXTRA_STREAM = 2**20  # Beyond any head's.

Images = UInt8[Array, "batch height width 3"]
Biases = Sequence[Float[Array, "_ channels"]]
"""For each level, the initial outputs of one cell's anchors."""


@dataclass(frozen=True)
class Architecture:
    backbone: Callable[..., Backbone]
    neck: Callable[..., Neck]
    head: Callable[..., Head]
    image_size: Size
    channels: tuple[tuple[int, int], ...]  # The stride and width of each of the backbone's maps.
    extra_levels: int  # Each halves the coarsest map once more.
    strides: tuple[int, ...]  # Of the maps that the heads read.
    grid: Size | None  # What the heads predict on, if not on those maps' cells.
    neck_width: int
    head_depth: int
    has_many_head: bool
    classes: int
    norm_epsilon: float
    dtype: DTypeLike

    @property
    def coarsest(self) -> int:
        return max(dict(self.channels)) * 2**self.extra_levels


class Network(nnx.Module):
    def __init__(self, architecture: Architecture, key: PRNGKeyArray, biases: Biases) -> None:
        def supplied(part: int) -> dict[str, Any]:
            """A random stream for each part, so that changing one part leaves the others' first weights alone."""
            return {"dtype": architecture.dtype, "rngs": nnx.Rngs(jax.random.fold_in(key, part))}

        self.dtype, self.strides = architecture.dtype, architecture.strides
        self.backbone = architecture.backbone(**supplied(0))
        channels, of_extra = dict(architecture.channels), supplied(EXTRA_STREAM)
        self.extra_levels: nnx.List[ConvBlock] = nnx.List()
        for _ in range(architecture.extra_levels):
            wide = channels[2 * max(channels)] = channels[max(channels)]
            self.extra_levels.append(ConvBlock(wide, wide, stride=2, **of_extra))
        place = NeckPlace(channels, min(self.strides), architecture.neck_width)
        self.neck = architecture.neck(place=place, **supplied(1))
        widths, (width, height) = dict(self.neck.outputs), architecture.image_size
        if missing := set(self.strides) - set(widths):
            raise ValueError(f"the neck gives no map of stride {min(missing)}")

        shared = architecture.grid, architecture.head_depth, architecture.classes
        head = partial(DualHead, architecture.head) if architecture.has_many_head else architecture.head
        self.heads = nnx.List(
            head(
                place=HeadPlace((width // stride, height // stride), widths[stride], *shared, bias),
                **supplied(1 + stride),
            )
            for stride, bias in zip(self.strides, biases, strict=True)
        )
        for _, block in nnx.iter_modules(self):
            if isinstance(block, ConvBlock) and block.norm:
                block.norm.epsilon = architecture.norm_epsilon

    def __call__(self, images: Images, cached: Maps | None = None) -> dict[str, Outputs]:
        return self.forward(images, cached)[0]

    def forward(self, images: Images, cached: Maps | None = None) -> tuple[dict[str, Outputs], Maps, Maps]:
        """Returns each named output, with the slots of all levels in a row, the maps of the heads, and the backbone's.

        `cached` are some of the backbone's features. XLA leaves out whatever computes only those.
        """
        maps = backbone_maps = self.backbone.pyramid(self.features(images) | (cached or {}))
        for halve in self.extra_levels:
            maps = maps | {2 * max(maps): halve(maps[max(maps)])}
        maps = self.neck(maps | {PIXELS: images.astype(self.dtype) / 255} if self.neck.reads_pixels else maps)
        levels = [named(head(maps[stride])) for stride, head in zip(self.strides, self.heads, strict=True)]
        outputs = {name: jnp.concatenate([level[name] for level in levels], axis=1) for name in levels[0]}
        return outputs, {stride: maps[stride] for stride in self.strides}, backbone_maps

    def features(self, images: Images) -> Maps:
        """The backbone's costly work, which is the same for every head."""
        return self.backbone.encode(images.astype(self.dtype) / 255)


def backbone_channels(backbone: Callable[..., Backbone], image_size: Size) -> dict[int, int]:
    """The width of each of a backbone's maps, by stride. Nothing is computed or compiled."""

    def run() -> dict[int, Array]:
        return backbone(dtype=jnp.float32, rngs=nnx.Rngs(0))(jnp.zeros((1, *image_size[::-1], 3)))

    maps = jax.eval_shape(run)
    for stride, features in maps.items():
        rows, columns = features.shape[1:3]
        divides = not any(side % stride for side in image_size)  # If not, the caller blames the image size.
        if divides and (columns * stride, rows * stride) != image_size:
            raise ValueError(f"its map of stride {stride} has {columns}×{rows} cells for an image of {image_size}")
    return {stride: features.shape[-1] for stride, features in maps.items()}
