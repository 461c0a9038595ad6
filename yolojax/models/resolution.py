"""Resolves the keys that a model needs, such as an input size at which it can describe the training boxes."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from yolojax.boxes import from_centre
from yolojax.config.components import Code
from yolojax.config.keys import RequestedConfig
from yolojax.config.resolved import ResolvedConfig
from yolojax.data.canvas import box_sizes
from yolojax.data.cutting.sizing import UNIT, choose_sizing, enlarge_input, list_smaller_inputs
from yolojax.data.dataset import Sample
from yolojax.detection.slots import Slots
from yolojax.models.builders import build_canvas, build_levels, choose_anchors, get_model_class
from yolojax.models.registry import PARAMETERIZATION
from yolojax.runtime.compilation import on_cpu
from yolojax.runtime.devices import choose_default_precision

UNSPECIFIED = (None, "auto")
DEFAULTS = {"augment.flip": 0, "warp_on": "host", "train.weight_decay": 0.05, "train.runs_per_program": 1}
DEFAULT_VIEW_POOL = 2
MAX_UNREACHABLE_FRACTION = 0.01  # A few outliers must not cost all other objects their resolution.


def resolve_defaults(requested: RequestedConfig, samples: Sequence[Sample] = ()) -> ResolvedConfig:
    """Gives each unspecified key of `requested` its default. An `auto` input size suits the training `samples`."""
    image_size, tile = requested.image_size, requested.tile
    tile = None if tile == "auto" and (image_size != "auto" or requested.data.crops) else tile
    if image_size == "auto":
        samples, unit = tuple(samples), max(UNIT, *requested.strides)
        image_size, tile = choose_sizing(samples, requested.auto_side, tile, unit)
        if samples and requested.auto_zoom > 1:
            image_size = enlarge_input(samples, image_size, tile, requested.auto_zoom, unit)
    defaults = {key: value for key, value in DEFAULTS.items() if requested[key] in UNSPECIFIED}
    if requested.train.caches_features and not requested.train.view_pool:
        defaults["train.view_pool"] = DEFAULT_VIEW_POOL
    precision = requested.train.precision.replace("auto", choose_default_precision())
    chosen = {"image_size": image_size, "tile": tile, "train.precision": precision}
    return ResolvedConfig.from_settings(requested.to_settings() | defaults | chosen)


def resolve_input_size(requested: RequestedConfig, code: Code, samples: Sequence[Sample]) -> ResolvedConfig:
    """Like `resolve_defaults`, but shrinks an `auto` input size at which the boxes of `samples` are out of reach.

    It shrinks until they are in reach at augmentation's largest zoom. If no size achieves that, it is unchanged.
    """
    config = resolve_defaults(requested, samples)
    if requested.image_size != "auto" or reaches_boxes(config, code, samples):
        return config
    smaller_sizes = list_smaller_inputs(samples, config.image_size, config.tile, max(UNIT, *config.strides))
    candidates = (config.override({"image_size": image_size}) for image_size in smaller_sizes)
    return next((candidate for candidate in candidates if reaches_boxes(candidate, code, samples, zoomed=True)), config)


def reaches_boxes(config: ResolvedConfig, code: Code, samples: Sequence[Sample], *, zoomed: bool = False) -> bool:
    """Whether all but `MAX_UNREACHABLE_FRACTION` of the boxes are in reach. `zoomed` applies the largest zoom."""
    input_factor = max((1, *(config.augment.size_range or ()))) if zoomed else 1
    largest_box = np.array([config.image_size], float) * input_factor
    if not get_model_class(config).has_fixed_slots or _count_unreachable(config, code, largest_box) == 0:
        return True
    zoom = input_factor * (1 + config.augment.scale) if zoomed else 1
    sizes = np.minimum(box_sizes(samples, build_canvas(config), config.tile) * zoom, largest_box)
    return _count_unreachable(config, code, sizes) <= MAX_UNREACHABLE_FRACTION * len(sizes)


@on_cpu()
def _count_unreachable(config: ResolvedConfig, code: Code, sizes: Float[np.ndarray, "boxes 2"]) -> int:
    """Counts the box `sizes` that no anchor of any level can describe, with the box centred on its cell."""
    parameterization, is_fitted = PARAMETERIZATION.build(config, code), isinstance(config.anchors, int)
    # Fitted anchors depend on the seed and scale with the boxes, so each box stands in for its own prior.
    anchors = choose_anchors(config.override({"anchors": None}) if is_fitted else config, [])
    is_reachable = np.zeros(len(sizes), bool)
    for grid, level_anchors in build_levels(config, anchors):
        for anchor in level_anchors:
            fields = (0, 0), grid, np.divide(config.image_size, grid), sizes.clip(min=1) if is_fitted else anchor
            slots = Slots(*(jnp.asarray(np.broadcast_to(field, sizes.shape), jnp.float32) for field in fields))
            boxes = from_centre(slots.centre, jnp.asarray(sizes, jnp.float32))
            with PARAMETERIZATION.wrap_errors(config):
                is_reachable |= np.asarray(parameterization.reaches(parameterization.encode(boxes, slots)))
    return int((~is_reachable).sum())
