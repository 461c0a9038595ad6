"""A YOLO: one pass of a backbone, a neck and heads gives the outputs of every slot on the grids."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

from jaxtyping import Array

from yolojax.config.components import Code, find_user_files
from yolojax.config.python_files import wrap_user_errors
from yolojax.config.resolved import ResolvedConfig
from yolojax.detection.slots import Anchors, Level, Slots
from yolojax.errors import InputError
from yolojax.models.model import ForwardResult, Images, Model, Outputs, StepRngs, build_pure_network
from yolojax.models.registry import BACKBONE, HEAD, NECK
from yolojax.networks.cost import count_flops
from yolojax.networks.layers import Maps
from yolojax.networks.network import Architecture, Network, backbone_channels
from yolojax.networks.pure import Weights
from yolojax.nms.suppressions import NoSuppression
from yolojax.records import CACHED_FEATURES, MAIN, MANY, Size, TrainBatch

MAX_EXTRA_LEVELS = 3

_get_backbone_channels = cache(backbone_channels)


@dataclass(frozen=True)
class GridModel(Model):
    architecture: Architecture

    has_backbone = has_fixed_slots = True

    @staticmethod
    def get_strides(config: ResolvedConfig) -> tuple[int, ...]:
        """With `grid`, the one level is resampled from the finest stride."""
        return config.strides[:1] if config.grid else config.strides

    @classmethod
    def build_levels(cls, config: ResolvedConfig, anchors: Sequence[Anchors], image_size: Size) -> list[Level]:
        width, height = image_size
        grids = [config.grid or (width // stride, height // stride) for stride in cls.get_strides(config)]
        return [Level(*level) for level in zip(grids, anchors, strict=True)]

    @classmethod
    def build(cls, config: ResolvedConfig, code: Code, levels: Sequence[Level], dtype: Any, **shared: Any) -> Self:
        with BACKBONE.wrap_errors(config):
            channels = _get_backbone_channels(BACKBONE.get_constructor(config, code), config.image_size)
        extra_strides = [max(channels) * 2 ** (1 + count) for count in range(MAX_EXTRA_LEVELS)]
        missing = set(config.strides) - {*channels, *extra_strides}
        if missing and not NECK.get_constructor(config, code).func.reads_pixels:  # ty: ignore[missing-attribute]
            raise InputError(f"strides asks for {min(missing)}, but the backbone has only {tuple(channels)}.")
        if config.grid and any(cells > side for cells, side in zip(config.grid, config.image_size, strict=True)):
            raise InputError(f"grid is {config.grid}, which has more cells than image_size has pixels.")

        architecture = Architecture(
            **{registry.key: registry.get_constructor(config, code) for registry in (BACKBONE, NECK, HEAD)},
            image_size=config.image_size,
            channels=tuple(channels.items()),
            extra_levels=sum(stride <= max(cls.get_strides(config)) for stride in extra_strides),
            strides=cls.get_strides(config),
            grid=config.grid,
            neck_width=config.neck_width,
            head_depth=config.head_depth,
            has_many_head=config.loss.one_to_many is not None,
            classes=shared["readout"].classes,
            norm_epsilon=config.norm_epsilon,
            dtype=dtype,
        )
        if any(side % architecture.coarsest for side in config.image_size):
            raise InputError(
                f"image_size is {config.image_size}, but this network needs multiples of {architecture.coarsest}."
            )
        anchors, frozen = tuple(len(level.anchors) for level in levels), config.train.frozen or ()
        with wrap_user_errors(f"neck {config.neck} with head {config.head}", *find_user_files(config).values()):
            network = build_pure_network(Network, (architecture,), anchors, shared["readout"].channels, frozen)
        return cls(**shared, network=network, architecture=architecture)

    @property
    def flops(self) -> int:
        return count_flops(self.network, self.image_size)

    @property
    def classes_per_cell(self) -> bool:
        head: Any = self.architecture.head
        return head.func.classes_per_cell

    @property
    def size_unit(self) -> int:
        return self.architecture.coarsest

    def run_training_pass(
        self, weights: Weights, slots: Slots, batch: TrainBatch, rngs: StepRngs
    ) -> tuple[ForwardResult, dict[str, Array]]:
        cached = batch.extras.get(CACHED_FEATURES)
        result, batch_stats = self.network.apply(
            weights, batch.images, training=True, key=rngs.dropout, method="forward", cached=cached
        )
        return ForwardResult(*result, slots=slots), batch_stats

    def run_inference_pass(self, weights: Weights, slots: Slots, images: Images) -> ForwardResult:
        result, _ = self.network.apply(weights, images, training=False, method="forward")
        return ForwardResult(*result, slots=slots)

    def compute_outputs(self, weights: Weights, slots: Slots, images: Images, cached: Maps | None = None) -> Outputs:
        outputs, _ = self.network.apply(weights, images, training=False, cached=cached)
        return outputs[self.detecting_output]

    @property
    def detecting_output(self) -> str:
        """The one-to-many head is more accurate, provided that an NMS removes its duplicates."""
        return MANY if self.architecture.has_many_head and self.suppress != NoSuppression() else MAIN
