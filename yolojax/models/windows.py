"""A sliding-window detector: a classifier that learns from crops, and detects by looking at every window."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from yolojax.config import python_files
from yolojax.config.components import Code
from yolojax.config.resolved import ResolvedConfig
from yolojax.detection.assigners import Assigner, Midpoint, Neighbours, Responsible
from yolojax.detection.slots import Anchors, Level, Slots
from yolojax.detection.windows import Scan
from yolojax.models.model import ForwardResult, Images, Model, Outputs, StepRngs, build_pure_network
from yolojax.networks.classifier import CropClassifier
from yolojax.networks.cost import count_flops
from yolojax.networks.layers import Maps
from yolojax.networks.pure import Weights
from yolojax.records import MAIN, Size, TrainBatch

WINDOW_GROUP_SIZE = 64  # Crops of each image in one pass. It bounds the memory, and shares no work between crops.


@dataclass(frozen=True)
class WindowModel(Model):
    scan: Scan
    grids: tuple[Size, ...]  # The positions of each size of window.
    drawn: int  # The number of windows that a training step samples from each image.
    convolutional: bool

    has_backbone = has_fixed_slots = False

    @staticmethod
    def get_strides(config: ResolvedConfig) -> tuple[int, ...]:
        """Windows move by the finest stride."""
        return config.strides[:1]

    @classmethod
    def build_levels(cls, config: ResolvedConfig, anchors: Sequence[Anchors], image_size: Size) -> list[Level]:
        return _make_scan(config).levels(image_size, tuple(size for level in anchors for size in level))

    @classmethod
    def build(cls, config: ResolvedConfig, code: Code, levels: Sequence[Level], dtype: Any, **shared: Any) -> Self:
        scan, windows, frozen = _make_scan(config), config.windows, config.train.frozen or ()
        layers = scan.side, scan.stride, windows.widths, windows.hidden, dtype
        with python_files.wrap_user_errors(f"windows.side={scan.side} with strides={scan.stride}"):
            network = build_pure_network(CropClassifier, layers, (1,), shared["readout"].channels, frozen)
        grids = tuple(level.grid for level in levels)
        return cls(
            **shared, network=network, scan=scan, grids=grids, drawn=windows.drawn, convolutional=windows.convolutional
        )

    def get_input_size(self, image_size: Size) -> Size:
        return self.scan.side, self.scan.side

    @property
    def flops(self) -> int:
        if self.convolutional:
            return sum(count_flops(self.network, self.scan.extent(grid), converted=True) for grid in self.grids)
        return sum(map(math.prod, self.grids)) * count_flops(self.network, self.get_input_size(self.image_size))

    def select_head_levels(self, levels: Sequence[Level]) -> Sequence[Level]:
        return levels[:1]  # One classifier serves all sizes.

    def check_assigner(self, assigner: Assigner) -> None:
        if isinstance(assigner, Midpoint | Responsible | Neighbours):
            raise ValueError("it goes by cells, and training windows lie in none. Try overlap.")

    def run_training_pass(
        self, weights: Weights, slots: Slots, batch: TrainBatch, rngs: StepRngs
    ) -> tuple[ForwardResult, dict[str, Array]]:
        keys = jax.random.split(rngs.slots, len(batch.images))
        sampled = jax.vmap(partial(self.scan.draw, count=self.drawn), (0, None, 0))(keys, slots, batch.objects)
        crops = jax.vmap(self.scan.crops)(batch.images, jax.vmap(lambda image_slots: image_slots.box)(sampled))
        outputs, batch_stats = self.network.apply(weights, jax.lax.collapse(crops, 0, 2), training=True)
        return ForwardResult({MAIN: outputs[MAIN].reshape(*crops.shape[:2], -1)}, {}, {}, sampled), batch_stats

    def compute_outputs(self, weights: Weights, slots: Slots, images: Images, cached: Maps | None = None) -> Outputs:
        if not self.convolutional:
            return self._classify_crops(weights, slots, images)
        pyramid = jax.vmap(partial(self.scan.pyramid, grids=self.grids))(images)
        levels = [self.network.apply(weights, level, training=False, converted=True)[0][MAIN] for level in pyramid]
        return jnp.concatenate(levels, axis=1)

    def _classify_crops(self, weights: Weights, slots: Slots, images: Images) -> Outputs:
        def classify(windows: Float[Array, "windows 4"]) -> Outputs:
            crops = jax.vmap(self.scan.crops, (0, None))(images, windows)
            outputs, _ = self.network.apply(weights, jax.lax.collapse(crops, 0, 2), training=False)
            return outputs[MAIN].reshape(*crops.shape[:2], -1)

        count = len(slots.cell)
        groups = jnp.pad(slots.box, [(0, -count % WINDOW_GROUP_SIZE), (0, 0)]).reshape(-1, WINDOW_GROUP_SIZE, 4)
        return jax.lax.collapse(jax.lax.map(classify, groups).swapaxes(0, 1), 1, 3)[:, :count]


def _make_scan(config: ResolvedConfig) -> Scan:
    return Scan(cast(int, config.windows.side), config.strides[0])
