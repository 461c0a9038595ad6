"""Necks: they carry what the coarse feature maps know to the fine ones."""

from functools import partial
from itertools import pairwise
from typing import NamedTuple

from flax import nnx
from jax.typing import DTypeLike

from yolojax.networks.backbones.plain import Plain
from yolojax.networks.cross_stage import cross_stage
from yolojax.networks.kernels import depth_to_space, upsample
from yolojax.networks.layers import ConvBlock, Maps, Skipped, chain, dropout, join, scaled

PIXELS = 0
FINEST_SEMANTIC = 16


class NeckPlace(NamedTuple):
    channels: dict[int, int]  # Of the backbone's maps, by stride.
    finest: int  # The smallest stride that a head reads.
    width: int  # The config's `neck_width`.

    @property
    def coarse_to_fine(self) -> tuple[int, ...]:
        return tuple(sorted((stride for stride in self.channels if stride >= self.finest), reverse=True))


class Neck(nnx.Module):
    """A subclass takes the keywords `place`, `dtype` and `rngs` after its own arguments, and sets `outputs`."""

    outputs: tuple[tuple[int, int], ...]  # The stride and the channels of each map that it gives.
    reads_pixels = False  # If so, the images in [0, 1] are among its maps, at stride `PIXELS`.

    def __call__(self, maps: Maps) -> Maps:
        raise NotImplementedError


class NoNeck(Neck):
    def __init__(self, *, place: NeckPlace, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.outputs = tuple(place.channels.items())

    def __call__(self, maps: Maps) -> Maps:
        return maps


class FPN(Neck):
    """A feature pyramid network (Lin and others, 2017). From the coarsest map on, it projects to one width,
    adds the upsampled map above, and mixes.
    """

    def __init__(self, *, place: NeckPlace, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.strides, width = place.coarse_to_fine, place.width
        self.outputs = tuple((stride, width) for stride in self.strides)
        self.projections: nnx.List[ConvBlock] = nnx.List()
        self.mixers: nnx.List[ConvBlock] = nnx.List()
        for stride in self.strides:
            self.projections.append(ConvBlock(place.channels[stride], width, kernel=1, dtype=dtype, rngs=rngs))
            if stride != self.strides[0]:
                self.mixers.append(ConvBlock(width, width, dtype=dtype, rngs=rngs))

    def __call__(self, maps: Maps) -> Maps:
        coarsest, *finer = self.strides
        merged = {coarsest: self.projections[0](maps[coarsest])}
        for stride, project, mix in zip(finer, self.projections[1:], self.mixers, strict=True):
            above = min(merged)
            merged[stride] = mix(project(maps[stride]) + upsample(merged[above], above // stride))
        return merged


class Adapter(Neck):
    """For a frozen backbone, which knows what is there but not quite where. After ViT-Adapter (Chen and others, 2023).

    The backbone's maps from stride 16 on are projected, summed down to the coarsest, and summed back up, so that a cell
    sees the ends of a large object. Each finer level unfolds the channels of the one above into four cells, and adds
    what a few convolutions see in the pixels. `dropout_rate` drops the backbone's channels.
    """

    reads_pixels = True

    def __init__(
        self,
        depth: int = 2,
        dropout_rate: float = 0.1,
        *,
        place: NeckPlace,
        dtype: DTypeLike,
        rngs: nnx.Rngs,
    ) -> None:
        conv, width = partial(ConvBlock, dtype=dtype, rngs=rngs), place.width
        finest = min(max(FINEST_SEMANTIC, place.finest), max(place.channels))
        self.coarse = tuple(stride for stride in sorted(place.channels) if stride >= finest)
        self.fine = tuple(stride for stride in (16, 8, 4) if place.finest <= stride < self.coarse[0])
        self.drop = dropout(dropout_rate, (1, 2))
        self.projections = nnx.List(conv(place.channels[stride], width, 1) for stride in self.coarse)
        self.halvers = nnx.List(conv(width, width, stride=2) for _ in self.coarse[1:])
        self.context = nnx.Sequential(*(Skipped(conv(width, width)) for _ in range(depth)))
        self.joiners = nnx.List(conv(width, width) for _ in self.coarse[1:])
        widths = {stride: scaled(width, stride / FINEST_SEMANTIC) for stride in self.fine}
        self.outputs = tuple((dict.fromkeys(self.coarse, width) | widths).items())

        seen = tuple(scaled(width, stride / FINEST_SEMANTIC) for stride in (4, 8, 16) if stride < self.coarse[0])
        self.detail = Plain(seen, depth=0, dtype=dtype, rngs=rngs) if self.fine else None
        self.unfolders = nnx.List(conv(above, 4 * own, 1) for above, own in pairwise((width, *widths.values())))
        self.mixers = nnx.List(conv(own, own) for own in widths.values())

    def __call__(self, maps: Maps) -> Maps:
        merged = {
            stride: project(self.drop(maps[stride]) if self.drop else maps[stride])
            for stride, project in zip(self.coarse, self.projections, strict=True)
        }
        for (finer, stride), halve in zip(pairwise(self.coarse), self.halvers, strict=True):
            merged[stride] += halve(merged[finer])
        merged[max(merged)] = self.context(merged[max(merged)])
        for (coarser, stride), mix in zip(pairwise(self.coarse[::-1]), self.joiners, strict=True):
            merged[stride] += mix(merged[stride] + upsample(merged[coarser]))
        details = self.detail(maps[PIXELS]) if self.detail else {}
        for stride, unfold, mix in zip(self.fine, self.unfolders, self.mixers, strict=True):
            merged[stride] = mix(depth_to_space(unfold(merged[2 * stride])) + details[stride])
        return merged


class Passthrough(Neck):
    """YOLOv2's: the next finer map, folded into channels, joins the coarsest."""

    def __init__(self, *, place: NeckPlace, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        conv, self.stride = partial(ConvBlock, activation="leaky", dtype=dtype, rngs=rngs), max(place.channels)
        wide, finer = place.channels[self.stride], place.channels[self.stride // 2]
        self.outputs = ((self.stride, wide),)
        self.deepen = chain(conv, wide, (wide, 3), (wide, 3))
        self.squeeze = conv(finer, max(1, finer // 8), 1)
        self.mix = conv(wide + 4 * self.squeeze.outputs, wide)

    def __call__(self, maps: Maps) -> Maps:
        fine = self.squeeze(maps[self.stride // 2])
        folded = [fine[:, row::2, column::2] for row in (0, 1) for column in (0, 1)]
        return {self.stride: self.mix(join(*folded, self.deepen(maps[self.stride])))}


class Pyramid(Neck):
    """YOLOv3's: the enlarged map above is joined on, and five convolutions mix them. `tiny` has almost none."""

    def __init__(self, tiny: bool = False, *, place: NeckPlace, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        conv, self.strides = partial(ConvBlock, activation="leaky", dtype=dtype, rngs=rngs), place.coarse_to_fine
        self.laterals, self.mixers, self.exits = (
            nnx.List[ConvBlock](),
            nnx.List[nnx.Sequential](),
            nnx.List[ConvBlock](),
        )
        above = 0
        for stride in self.strides:
            wide = inputs = place.channels[stride]
            if above:
                self.laterals.append(conv(above, wide // 2, 1))
                inputs += wide // 2
            if tiny:
                shapes, wide = ([], wide) if above else ([(wide // 4, 1)], wide // 2)
            else:
                shapes = [(wide // 2, 1), (wide, 3)] * 2 + [(wide // 2, 1)]
            self.mixers.append(chain(conv, inputs, *shapes))
            above = shapes[-1][0] if shapes else inputs
            self.exits.append(conv(above, wide))
        self.outputs = tuple((stride, block.outputs) for stride, block in zip(self.strides, self.exits, strict=True))

    def __call__(self, maps: Maps) -> Maps:
        mixed = [self.mixers[0](maps[self.strides[0]])]
        for (above, stride), lateral, mix in zip(pairwise(self.strides), self.laterals, self.mixers[1:], strict=True):
            mixed.append(mix(join(upsample(lateral(mixed[-1]), above // stride), maps[stride])))
        return {stride: block(one) for stride, block, one in zip(self.strides, self.exits, mixed, strict=True)}


class PAN(Neck):
    """A path aggregation network (Liu and others, 2018): down to the finest map and up again.

    Its mixers are cross-stage blocks. YOLOv8 has no `laterals`. YOLO11 has another `last_block`, and its finest
    map has half of the backbone's channels.
    """

    def __init__(
        self,
        block: str = "c3",
        depth: int = 1,
        laterals: bool = True,
        last_block: str | None = None,
        narrow_finest: bool = False,
        *,
        place: NeckPlace,
        dtype: DTypeLike,
        rngs: nnx.Rngs,
    ) -> None:
        conv, self.strides = partial(ConvBlock, dtype=dtype, rngs=rngs), place.coarse_to_fine
        mixer, last = (
            partial(cross_stage(one), conv, depth=depth, residual=False) for one in (block, last_block or block)
        )
        widths = {
            one: place.channels[one] // (2 if narrow_finest and one == place.finest else 1) for one in self.strides
        }
        widths[self.strides[0]] = place.channels[self.strides[0]]
        self.outputs = tuple(widths.items())
        self.joints: nnx.List[nnx.Dict] = nnx.List()
        for coarse, fine in pairwise(self.strides):
            wide, narrow = widths[coarse], widths[fine]
            passed = narrow if laterals else wide
            lateral = chain(conv, wide, *[(narrow, 1)] * laterals)
            down, halve = mixer(passed + place.channels[fine], narrow), conv(narrow, narrow, 3, 2)
            up = (mixer if self.joints else last)(passed + narrow, wide)
            self.joints.append(nnx.Dict(lateral=lateral, down=down, halve=halve, up=up))

    def __call__(self, maps: Maps) -> Maps:
        features, passed = maps[self.strides[0]], []
        for stride, joint in zip(self.strides[1:], self.joints, strict=True):
            passed.append(joint.lateral(features))
            features = joint.down(join(upsample(passed[-1]), maps[stride]))
        merged = {self.strides[-1]: features}
        for stride, joint, lateral in reversed(list(zip(self.strides, self.joints, passed, strict=False))):
            features = merged[stride] = joint.up(join(joint.halve(features), lateral))
        return merged


NECKS = {
    "top_down": FPN,
    "adapter": Adapter,
    "none": NoNeck,
    "passthrough": Passthrough,
    "pyramid": Pyramid,
    "pan": PAN,
}
