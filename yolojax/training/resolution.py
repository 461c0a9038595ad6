"""Resolves a requested config against its data and this hardware."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax

from yolojax.config.components import Code
from yolojax.config.keys import RequestedConfig
from yolojax.config.resolved import ResolvedConfig
from yolojax.config.schema import Settings
from yolojax.data.dataset import Dataset, Split
from yolojax.data.pixel_range import common_range
from yolojax.errors import InputError
from yolojax.models.builders import make_training_inputs
from yolojax.models.resolution import resolve_input_size
from yolojax.training.distillation.method import Distill
from yolojax.training.optimizers import SGD
from yolojax.training.registry import METHOD, OPTIMIZER
from yolojax.training.run_data import RunData, choose_data

RESOLVED_KEYS = (
    *("data.train_split", "data.eval_split", "pixel_range", "image_size", "tile"),
    *("augment.flip", "train.weight_decay", "train.precision", "warp_on", "train.view_pool"),
)
SGD_WEIGHT_DECAY = 0.0005  # SGD adds its decay to the gradient, where momentum multiplies it.
MAX_DEVICE_IMAGE_BYTES = 2 * 2**30


class Resolution(NamedTuple):
    config: ResolvedConfig
    data: RunData
    kept_choices: Settings  # The recorded choices that differ from what would be chosen now.
    reported_split: Split  # The evaluation split, which for a tuning run is not `data.eval`.


def resolve_config(
    requested: RequestedConfig, code: Code, dataset: Dataset, choices: Mapping[str, Any], *, tuning: bool
) -> Resolution:
    """Gives each of `RESOLVED_KEYS` that `requested` leaves unspecified its value in `choices`, or chooses one."""
    dataset = dataset.with_landmarks() if requested.landmarks else dataset
    data_options = requested.override(choices).data
    data = choose_data(data_options, dataset, tuning=tuning)
    # A tuning run has fewer images, and must get the same size as the runs that it tunes for.
    sizing_data = choose_data(data_options, dataset, tuning=False) if tuning else data
    defaults = resolve_input_size(requested, code, sizing_data.train.samples)

    config = defaults.override(choices)
    inputs = make_training_inputs(config, data.train.samples)
    method = METHOD.build(requested, code)
    image_count = math.inf if isinstance(method, Distill) and method.unlabelled else len(inputs)  # Unknown so far.
    chosen = {
        "data.train_split": data.train.name,
        "data.eval_split": data.eval.name,
        "pixel_range": requested.pixel_range or common_range(sample.pixel_range for sample in inputs),
        "warp_on": _choose_warp_location(choices.get("warp_on", requested.warp_on), config, image_count),
        "train.runs_per_program": config.train.runs_per_program,
    }
    if requested.train.weight_decay is None and isinstance(OPTIMIZER.build(requested, code), SGD):
        chosen["train.weight_decay"] = SGD_WEIGHT_DECAY
    kept_choices = {key: value for key, value in choices.items() if key not in chosen and defaults[key] != value}
    return Resolution(config.override(chosen), data, kept_choices, sizing_data.eval)


def _choose_warp_location(requested: str, config: ResolvedConfig, image_count: float) -> str:
    host_key = "augment.extra" if config.augment.extra else config.train.caches_features and "train.cached_views"
    if requested == "device" and host_key:
        raise InputError(f"{host_key} runs on the host, so it cannot go with warp_on=device.")
    image_bytes = 3 * math.prod(config.image_size) * max(config.augment.size_range or [1]) ** 2
    has_one_accelerator_host = jax.default_backend() != "cpu" and jax.process_count() == 1  # Each host holds all.
    suits_device = has_one_accelerator_host and not host_key and image_bytes * image_count <= MAX_DEVICE_IMAGE_BYTES
    return requested.replace("auto", "device" if suits_device else "host")
