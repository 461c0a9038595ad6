"""A network together with the meaning of its outputs. grid.py and windows.py hold the two subclasses."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray, UInt8

from yolojax.config.components import Code
from yolojax.config.resolved import ResolvedConfig
from yolojax.detection.assigners import Assigner
from yolojax.detection.outputs import Readout
from yolojax.detection.slots import Anchors, Level, Slots, make_slots
from yolojax.networks.cost import count_parameters
from yolojax.networks.layers import Maps
from yolojax.networks.pure import PureNetwork, Weights
from yolojax.nms.kept import Kept, Threshold
from yolojax.nms.suppressions import Limits, Suppression
from yolojax.records import MAIN, Size, TrainBatch
from yolojax.runtime.compilation import on_cpu

Images = UInt8[Array, "batch height width 3"]
Outputs = Float[Array, "batch slots channels"]
BatchDetections = tuple[Kept, Float[Array, "batch kept points 3"] | None]
"""Detections, and their landmarks if the model has any."""


class StepRngs(NamedTuple):
    """The random keys of one micro-batch."""

    slots: PRNGKeyArray
    dropout: PRNGKeyArray


class ForwardResult(NamedTuple):
    outputs: dict[str, Outputs]  # By name.
    features: Maps  # The maps that the heads read, by stride. A sliding window has none.
    backbone_features: Maps
    slots: Slots  # Those that the outputs belong to.


@dataclass(frozen=True)
class Model(ABC):
    """Static under `jit`. Weights and slots are arguments, so seeds and fitted anchors cost no compilation."""

    readout: Readout
    image_size: Size
    suppress: Suppression
    sigma: float  # Of Soft-NMS.
    network: PureNetwork

    has_backbone: ClassVar[bool]  # Only a backbone can be pretrained.
    has_fixed_slots: ClassVar[bool]  # False if it trains on slots that it samples.

    @staticmethod
    @abstractmethod
    def get_strides(config: ResolvedConfig) -> tuple[int, ...]:
        """Returns those of `config.strides` that the model reads. The anchors are distributed over them."""

    @classmethod
    @abstractmethod
    def build_levels(cls, config: ResolvedConfig, anchors: Sequence[Anchors], image_size: Size) -> list[Level]: ...

    @classmethod
    @abstractmethod
    def build(cls, config: ResolvedConfig, code: Code, levels: Sequence[Level], dtype: Any, **shared: Any) -> Self:
        """`shared` holds the fields of `Model` other than `network`."""

    def get_input_size(self, image_size: Size) -> Size:
        """Returns the size of the network's input for images of `image_size`."""
        return image_size

    @property
    @abstractmethod
    def flops(self) -> int:
        """The floating-point operations of inference on one image."""

    @abstractmethod
    def run_training_pass(
        self, weights: Weights, slots: Slots, batch: TrainBatch, rngs: StepRngs
    ) -> tuple[ForwardResult, dict[str, Array]]:
        """Runs the network in training mode. The second result is `batch_stats` after this batch."""

    def run_inference_pass(self, weights: Weights, slots: Slots, images: Images) -> ForwardResult:
        return ForwardResult({MAIN: self.compute_outputs(weights, slots, images)}, {}, {}, slots)

    @abstractmethod
    def compute_outputs(self, weights: Weights, slots: Slots, images: Images, cached: Maps | None = None) -> Outputs:
        """Returns `detecting_output` for all `slots`. `cached` holds the backbone's features, if they are known."""

    def select_head_levels(self, levels: Sequence[Level]) -> Sequence[Level]:
        """Returns those of `levels` that have their own head."""
        return levels

    def check_assigner(self, assigner: Assigner) -> None:  # noqa: B027
        """Raises ValueError if `assigner` cannot train this model."""

    @property
    def classes_per_cell(self) -> bool:
        """Whether a cell's slots share one set of classes."""
        return False

    @property
    def detecting_output(self) -> str:
        return MAIN

    @property
    def size_unit(self) -> int:
        """The number that an image's sides must be multiples of."""
        return 1

    @property
    def parameters(self) -> int:
        return count_parameters(self.network, self.get_input_size(self.image_size))

    @on_cpu()
    def initialize_weights(self, seed: int, levels: Sequence[Level]) -> Weights:
        biases = [
            _compute_cell_bias(self.readout, make_slots(self.image_size, [level]), len(level.anchors))
            for level in self.select_head_levels(levels)
        ]
        return self.network.initialize(jax.random.key(seed), biases)

    def detect(
        self,
        weights: Weights,
        slots: Slots,
        images: Images,
        score: Threshold,
        iou: Threshold,
        max_detections: int,
        cached: Maps | None = None,
    ) -> BatchDetections:
        predictions = self.readout.read(self.compute_outputs(weights, slots, images, cached), slots)
        limits = Limits(score, iou, max_detections, self.sigma)
        if predictions.landmarks is None:
            return self.suppress(predictions.boxes, predictions.scores, limits), None
        rows = jnp.concatenate([predictions.boxes, predictions.landmarks.flat()], axis=-1)
        kept = self.suppress(rows, predictions.scores, limits)
        return kept._replace(boxes=kept.boxes[..., :4]), kept.boxes[..., 4:].reshape(*kept.scores.shape, -1, 3)


@cache
def build_pure_network(
    network_class: Callable[..., nnx.Module],
    arguments: tuple[Any, ...],
    anchor_counts: tuple[int, ...],
    channels: int,
    frozen: tuple[str, ...],
) -> PureNetwork:
    """`network_class` takes `arguments`, a random key, and a bias for each level of `anchor_counts`."""
    biases = [jax.ShapeDtypeStruct((count, channels), "float32") for count in anchor_counts]
    return PureNetwork(partial(network_class, *arguments), jax.eval_shape(jax.random.key, 0), biases, frozen=frozen)


@partial(jax.jit, static_argnames=("readout", "anchor_count"))
def _compute_cell_bias(readout: Readout, slots: Slots, anchor_count: int) -> Float[Array, "anchors channels"]:
    """Returns the initial bias of the first cell of `slots`. All cells of a level share it."""
    return readout.initial_bias(slots)[:anchor_count]
