"""An Ultralytics checkpoint, or a Darknet .cfg and .weights pair, stored as an ordinary run."""

import logging
import re
import uuid
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from yolojax import filesystem
from yolojax.config.keys import RequestedConfig
from yolojax.config.loading import load_requested_config
from yolojax.config.schema import flatten_config
from yolojax.data.formats.yolo import read_names
from yolojax.errors import InputError
from yolojax.filesystem import PathLike
from yolojax.models.builders import build_levels, build_model, choose_anchors
from yolojax.models.provenance import describe_environment
from yolojax.models.resolution import resolve_defaults
from yolojax.networks.pure import PureNetwork, Weights
from yolojax.pretrained.darknet import read_darknet
from yolojax.pretrained.darknet_weights import read_weights
from yolojax.pretrained.pytorch import Arrays
from yolojax.pretrained.ultralytics import SUPPORTED, read_ultralytics
from yolojax.store import checkpoints
from yolojax.store.run_directory import RunDirectory
from yolojax.store.schemas import FORMAT
from yolojax.store.state import hash_weights

log = logging.getLogger(__name__)

PARTIAL_WEIGHTS = re.compile(r".*\.conv\.(\d{1,4})(\.weights)?")  # Darknet's name for a network's first N layers.
AS_ULTRALYTICS_PREDICTS = {"resize": "letterbox_bilinear", "eval.iou": 0.7, "train.precision": "float32"}


def import_darknet(
    cfg: PathLike, weights: PathLike, workdir: PathLike, *, names: PathLike | None = None, layers: int | None = None
) -> dict[str, Any]:
    """With `layers`, or weights named like darknet53.conv.74, the run is a trunk for `backbone=run:WORKDIR`."""
    partial = PARTIAL_WEIGHTS.fullmatch(Path(weights).name)
    network = read_darknet(Path(cfg), layers or (int(partial[1]) if partial else None))
    arrays = read_weights(Path(weights), network)
    classes = _classes(names, network.classes) if network.classes else []

    return _import(RequestedConfig.from_settings(network.settings), classes, workdir, lambda _: arrays)


def import_ultralytics(checkpoint: PathLike, workdir: PathLike, *, image_size: Any = None) -> dict[str, Any]:
    """A YOLOv8, YOLO11 or YOLO26 detector. `image_size` replaces the one that it was trained at."""
    read = read_ultralytics(Path(checkpoint))
    if len(set(read.classes)) < len(read.classes):
        raise InputError(f"{checkpoint}: two classes are called {Counter(read.classes).most_common(1)[0][0]!r}.")

    def fitting(network: PureNetwork) -> Arrays:
        expected = {name: array.shape for name, array in network.shapes.by_name.items()} | network.activations
        actual = {name: array.shape for name, array in read.arrays.items()} | read.activations
        if differences := expected.items() ^ actual.items():
            name = min(dict(differences))
            raise InputError(
                f"{checkpoint}: is no usual {read.family}, since it differs at our {name}: it has"
                f" {actual.get(name, 'no such layer')}, expected {expected.get(name, 'no such layer')}. {SUPPORTED}"
            )
        return read.arrays

    if read.settings["loss.one_to_many"] and read.settings["nms"] != "none":
        log.info(
            "Like Ultralytics, it detects with NMS. In `predict`, `evaluate` and `export`, --config.nms=none chooses"
            " its NMS-free head instead."
        )
    settings = read.settings | AS_ULTRALYTICS_PREDICTS | ({"image_size": image_size} if image_size else {})
    return _import(load_requested_config(read.family, settings), read.classes, workdir, fitting)


def _import(
    requested: RequestedConfig, classes: list[str], workdir: PathLike, arrays_for: Callable[[PureNetwork], Arrays]
) -> dict[str, Any]:
    config = resolve_defaults(requested)
    anchors = choose_anchors(config, [])
    model = build_model(config, {}, len(classes) or 1, build_levels(config, anchors))
    blank = jax.tree.map(lambda one: np.zeros(one.shape, one.dtype), model.network.shapes)
    stored = blank.replaced(arrays_for(model.network))
    record = {
        "yolojax_format": FORMAT,
        "config": requested.override({"tile": config.tile, "image_size": config.image_size}).to_dict(),
        "code": {},
        "left_open": {},
        "trunk": None,
        "init": None,
        "imported": {"weights_sha256": hash_weights(stored)},
        "classes": classes,
        "landmarks": [],
        "anchors": anchors,
        "steps": 0,
        "behaviour": None,
        "most_objects": 0,
    }
    _store(RunDirectory(workdir), record, stored)
    return {"classes": classes, "image_size": config.image_size, "strides": config.strides} | {
        "parameters": model.parameters,
        **record["imported"],
    }


def _classes(names: PathLike | None, count: int) -> list[str]:
    if names is None:
        log.warning("Without --names=FILE, the %d classes are called by their numbers.", count)
        return list(map(str, range(count)))
    listed = read_names(str(names))
    if len(listed) != count or len(set(listed)) < count:
        raise InputError(f"{names}: must list the cfg's {count} classes, each once. It has {len(listed)} lines.")
    return listed


def _store(folder: RunDirectory, record: dict[str, Any], weights: Weights) -> None:
    """Importing the same files again completes the run, or changes nothing."""
    with filesystem.lock_directory(folder.path):
        if not folder.contains_run():
            filesystem.write_json(
                folder.record_file, record | {"id": uuid.uuid4().hex[:16], "environments": [describe_environment()]}
            )
        elif _compared(folder.read_record()) != _compared(record):
            raise InputError(f"{folder.path}: holds a different run. Choose another workdir.")
        if not checkpoints.list_checkpoints(folder.checkpoints):
            checkpoints.save_weights(folder, weights)


def _compared(record: Mapping[str, Any]) -> dict[str, Any]:
    """What the files decide, as today's format would store it."""
    config = RequestedConfig.from_settings(
        flatten_config(record["config"])
        | {"pixel_range": None, "warp_on": "auto", "data.workers": None, "augment.flip": None, "data.group": None}
        | {"train.runs_per_program": "auto"}
    ).to_dict()
    return filesystem.round_trip_json({"config": config, "imported": record["imported"], "classes": record["classes"]})
