"""The distillation loss, in which the student's backbone predicts the features of the teacher's."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from yolojax.detection.loss import LossSums
from yolojax.networks.layers import Maps
from yolojax.records import TEACHER_FEATURES
from yolojax.training.distillation.teacher_features import TARGET_STRIDE, TARGET_WIDTH
from yolojax.training.method import MethodInputs, MethodSetup, TrainingMethod
from yolojax.training.optimizers import Arrays

HIDDEN_WIDTH = 256


@dataclass(frozen=True)
class Distill(TrainingMethod):
    """Learns from the run `teacher`, and from the images in the directory `unlabelled`, which the teacher labels."""

    teacher: str
    unlabelled: str | None = None
    gain: float = 20.0  # Of the feature loss at the first step. It falls linearly to 0.
    score: float = 0.4  # The minimum score of a detection that becomes a label.

    def __post_init__(self) -> None:
        if not isinstance(self.teacher, str) or not isinstance(self.unlabelled, str | None):
            raise TypeError("teacher and unlabelled must be paths in quotes")
        if not (0 <= self.gain < math.inf and 0 < self.score <= 1):
            raise ValueError("gain must be 0 or more, and score above 0 and at most 1")

    def init_params(self, setup: MethodSetup) -> Arrays:
        images = jax.ShapeDtypeStruct((1, *setup.student.model.image_size[::-1], 3), "uint8")
        width = sum(
            level.shape[-1] for level in _select_levels(jax.eval_shape(setup.student, images).backbone_features)
        )
        initialize, keys = jax.nn.initializers.lecun_normal(), jax.random.split(setup.rng)
        return {
            "hidden.kernel": initialize(keys[0], (width, HIDDEN_WIDTH)),
            "hidden.bias": jnp.zeros(HIDDEN_WIDTH),
            "output.kernel": initialize(keys[1], (HIDDEN_WIDTH, TARGET_WIDTH)),
        }

    def compute_loss(self, inputs: MethodInputs, state: Any) -> tuple[LossSums, Any]:
        """Adds the mean cosine distance to the targets, over the cells that show a part of an image."""
        targets, params = inputs.batch.extras[TEACHER_FEATURES].astype(float), inputs.params
        levels = [
            jax.image.resize(level.astype(float), (*targets.shape[:-1], level.shape[-1]), "linear")
            for level in _select_levels(inputs.backbone_features)
        ]
        hidden = jax.nn.silu(jnp.concatenate(levels, -1) @ params["hidden.kernel"] + params["hidden.bias"])
        similarity = (_normalize(hidden @ params["output.kernel"]) * _normalize(targets)).sum(-1)
        has_target = targets.any(-1)
        distance = (has_target * (1 - similarity)).sum() / jnp.maximum(has_target.sum(), 1)
        sums, gain = inputs.compute_detection_loss(), self.gain * (1 - inputs.step / inputs.total_steps)
        return sums.add_terms(features=gain * sums.normaliser * distance), state


def _select_levels(maps: Maps) -> list[jax.Array]:
    """Returns the maps that are at least as coarse as the targets, or else the coarsest."""
    return [maps[stride] for stride in sorted(maps) if stride >= min(TARGET_STRIDE, max(maps))]


def _normalize(vectors: jax.Array) -> jax.Array:
    return vectors * jax.lax.rsqrt(jnp.square(vectors).sum(-1, keepdims=True) + 1e-12)
