"""Builds a model from a config: its input resizer, anchors, levels, network and output decoder."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp

from yolojax.config.components import Code
from yolojax.config.keys import RequestedConfig
from yolojax.config.resolved import ResolvedConfig
from yolojax.data.canvas import Canvas, box_sizes
from yolojax.data.cutting.tiles import training_tiles
from yolojax.data.dataset import Sample
from yolojax.detection.anchors import deal, fit_anchors, picked_anchors
from yolojax.detection.outputs import Readout
from yolojax.detection.scores import SCORINGS
from yolojax.detection.slots import Anchors, Level
from yolojax.errors import InputError
from yolojax.models.grid import GridModel
from yolojax.models.model import Model
from yolojax.models.registry import NMS, PARAMETERIZATION
from yolojax.models.windows import WindowModel
from yolojax.records import Size
from yolojax.runtime.compilation import enable_compilation_cache


def get_model_class(config: RequestedConfig) -> type[Model]:
    return WindowModel if config.windows.side else GridModel


def build_canvas(config: ResolvedConfig) -> Canvas:
    return Canvas(
        config.image_size, config.resize == "stretch", config.pixel_range, config.resize == "letterbox_bilinear"
    )


def make_training_inputs(config: ResolvedConfig, samples: Sequence[Sample]) -> Sequence[Sample]:
    """Returns the tiles of the training `samples` if `config.tile` is set, and otherwise `samples`."""
    return training_tiles(tuple(samples), config.tile, config.cache_gigabytes) if config.tile else samples


def choose_anchors(config: ResolvedConfig, samples: Sequence[Sample]) -> tuple[Anchors, ...]:
    """Returns the anchors of each stride. `samples` is the training split."""
    strides = get_model_class(config).get_strides(config)
    anchors: Any = config.anchors
    if anchors is None:
        sides = [config.prior_size * stride / strides[0] for stride in strides]
        return tuple(((side, side),) for side in sides)
    if isinstance(anchors, int):
        try:
            anchors = fit_anchors(box_sizes(samples, build_canvas(config)), anchors, config.seed)
        except ValueError as error:
            raise InputError(f"anchors: {anchors} cannot be fitted, because {error}.") from None
    elif isinstance(anchors, str):
        anchors = picked_anchors(config.image_size, count=int(anchors.removeprefix("picked:")))
    elif isinstance(anchors[0][0], tuple):
        if len(anchors) != len(strides):
            raise InputError(f"anchors are given for {len(anchors)} levels, but the network has {len(strides)}.")
        return anchors
    if len(anchors) < len(strides):
        raise InputError(f"anchors: {len(anchors)} cannot be dealt to {len(strides)} strides, which need one each.")
    return deal(anchors, len(strides))


def build_levels(config: ResolvedConfig, anchors: Sequence[Anchors], image_size: Size | None = None) -> list[Level]:
    """Anchors keep their size in pixels at any `image_size`."""
    return get_model_class(config).build_levels(config, anchors, image_size or config.image_size)


def build_model(config: ResolvedConfig, code: Code, classes: int, levels: Sequence[Level], landmarks: int = 0) -> Model:
    enable_compilation_cache()  # Every command that compiles a network builds a model first.
    activations = SCORINGS[config.objectness_score], SCORINGS[config.class_score]
    model = get_model_class(config).build(
        config,
        code,
        levels,
        jnp.dtype(config.train.precision),
        readout=Readout(PARAMETERIZATION.build(config, code), classes, config.objectness, *activations, landmarks),
        image_size=config.image_size,
        suppress=NMS.build(config, code),
        sigma=config.eval.sigma,
    )
    if not config.objectness and (config.class_score == "softmax" or model.classes_per_cell):
        raise InputError("Softmax classes, and the dense head's classes, cannot say background. Set objectness=true.")
    return model
