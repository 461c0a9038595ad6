"""Rebuilding a run's model from its directory."""

import logging
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

from yolojax.config.components import Code
from yolojax.config.keys import RequestedConfig, validate_setting
from yolojax.config.loading import get_recorded_settings, load_requested_config
from yolojax.config.resolved import ResolvedConfig
from yolojax.config.user_code import get_backbone_spec, read_code, redirect_to_stored_code
from yolojax.detection.slots import Level
from yolojax.errors import InputError
from yolojax.models import fingerprint
from yolojax.models.builders import build_levels, build_model
from yolojax.models.model import Model
from yolojax.models.registry import MODEL_REGISTRIES
from yolojax.models.resolution import resolve_defaults
from yolojax.networks.pure import Weights
from yolojax.progress import report_progress
from yolojax.records import Size
from yolojax.store import checkpoints
from yolojax.store.run_directory import RunDirectory

log = logging.getLogger(__name__)


class StoredModel(NamedTuple):
    config: ResolvedConfig
    code: Code
    classes: tuple[str, ...]  # Empty for an imported trunk.
    landmarks: tuple[str, ...]
    levels: list[Level]
    model: Model
    weights: Weights
    most_objects: int  # In any image of its data.


@report_progress("Loading the model")
def load_model(run: RunDirectory, overrides: Mapping[str, Any], *, trust_code: bool) -> StoredModel:
    """Returns the model of `run` with the EMA of its last checkpoint. `overrides` replace its config keys."""
    record = run.read_record()
    settings = redirect_to_stored_code(run, get_recorded_settings(record) | {"backbone": get_backbone_spec(record)})
    requested = load_requested_config(RequestedConfig.from_settings(settings), {"trust_code": trust_code, **overrides})
    config = resolve_defaults(requested)  # An imported model leaves some keys unspecified.
    code = read_code(config, {}, [registry.key for registry in MODEL_REGISTRIES])
    classes, landmarks = tuple(record["classes"]), tuple(record["landmarks"])
    levels = build_levels(config, validate_setting("anchors", record["anchors"]))
    model = build_model(config, code, len(classes) or 1, levels, len(landmarks))
    compute_fingerprints = partial(fingerprint.fingerprint_model, config, code, model.readout, levels)
    if changed := fingerprint.find_changed_components(record["behaviour"], code, compute_fingerprints):
        raise InputError(f"{run.path}: its weights were trained with other code. Undo this: {'; '.join(changed)}.")
    step, weights = checkpoints.restore_ema(run, model.network.shapes)
    if step < record["steps"]:
        log.warning("These are the weights of step %d, and the run is meant to have %d.", step, record["steps"])
    return StoredModel(config, code, classes, landmarks, levels, model, weights, record["most_objects"])


def resize_model(stored: StoredModel, image_size: Size) -> StoredModel:
    """Returns `stored` for inputs of `image_size`. Its anchors keep their size in pixels."""
    if image_size == stored.config.image_size:
        return stored
    config = stored.config.override({"image_size": image_size})
    levels = build_levels(config, [level.anchors for level in stored.levels])
    model = build_model(config, stored.code, len(stored.classes), levels, len(stored.landmarks))
    if config.grid or model.network.shapes != stored.model.network.shapes:
        width, height = stored.config.image_size
        raise InputError(
            f"--image-size: this network has a fixed grid or a dense head, and takes only {width},{height}."
        )
    return stored._replace(config=config, levels=levels, model=model)
