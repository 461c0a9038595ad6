"""One file that holds a run's network, decoding and NMS, and that runs without yolojax."""

import importlib.util
import json
import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt

from yolojax import filesystem
from yolojax.config.keys import validate_setting
from yolojax.data.canvas import FILL
from yolojax.data.pixel_range import FULL_RANGE, stretch, unstretch
from yolojax.errors import InputError
from yolojax.filesystem import PathLike
from yolojax.inference.detector import SizeLike, load_for_use
from yolojax.networks.kernels import plain_forms
from yolojax.networks.pure import Weights
from yolojax.nms import Kept
from yolojax.nms.suppressions import Greedy, UnrolledGreedy
from yolojax.runtime.compilation import with_true_float32
from yolojax.thresholds import IOU, SCORE

log = logging.getLogger(__name__)

PLATFORMS = ("cpu", "cuda", "tpu")
ONNX_OPSET = 21

Detect = Callable[[Array], tuple[Array, ...]]


def export(
    run: PathLike,
    out: PathLike,
    *,
    score: float = SCORE,
    iou: float = IOU,
    max_detections: int | None = None,
    batch_size: int = 1,
    image_size: SizeLike | None = None,
    float16: bool = False,
    overrides: Mapping[str, Any] | None = None,
    trust_code: bool = False,
) -> dict[str, Any]:
    """ONNX or StableHLO, by the end of the name. Returns the description that the file holds.

    With `float16`, the kernels are stored in that type. The network still computes in float32.
    """
    path, as_onnx = filesystem.resolve_path(out), Path(out).suffix.lower() == ".onnx"
    if not as_onnx and Path(out).suffix.lower() not in (".stablehlo", ""):
        raise InputError(f"{out}: must end in .onnx or .stablehlo, the two formats that are written.")
    if path.is_dir() or (path.exists() and b'"yolojax_export"' not in path.read_bytes()):
        raise InputError(f"{out}: exists, and is not an exported model. Choose another file.")
    if as_onnx and not importlib.util.find_spec("jax2onnx"):
        raise InputError(
            "ONNX needs a converter. `./launch.sh export` installs it. With pip, run `pip install jax2onnx`, and then"
            " `pip install --upgrade orbax-checkpoint` to undo its pin."
        )
    thresholds = validate_setting("eval.score", score), validate_setting("eval.iou", iou)
    given = validate_setting("eval.max_detections", max_detections)
    detector = load_for_use(run, overrides, trust_code=trust_code, precision="float32", image_size=image_size)
    if tile := detector.config.tile:
        log.warning("The file detects in one tile of %d×%d px. Whoever runs it must cut larger images up.", *tile)
    limits = *thresholds, given or detector.room
    # A model of narrow 16-bit images takes them as they are, so that no caller can scale them wrongly.
    narrow = None if detector.config.pixel_range == FULL_RANGE else detector.config.pixel_range
    dtype, fill = ("uint16", [unstretch(level, narrow) for level in FILL]) if narrow else ("uint8", list(FILL))
    stored = jax.device_get((_narrow_kernels(detector.weights) if float16 else detector.weights, detector.slots))

    model = detector.model
    model = replace(model, suppress=UnrolledGreedy()) if as_onnx and model.suppress == Greedy() else model

    def detect(images: UInt[Array, "batch height width 3"]) -> tuple[Array, ...]:
        weights, slots = jax.tree.map(jnp.asarray, stored)
        weights = jax.tree.map(lambda array: array.astype(jnp.float32), weights)
        images = stretch(images, narrow) if narrow else images
        with plain_forms():
            return tuple(jax.tree.leaves(model.detect(weights, slots, images, *limits)))

    width, height = detector.canvas.size
    images = jax.ShapeDtypeStruct((validate_setting("eval.batch_size", batch_size), height, width, 3), dtype)
    description = {
        "yolojax_export": 1,
        "classes": detector.classes,
        "landmarks": detector.landmarks,
        "input": {"shape": images.shape, "dtype": dtype, "channels": "RGB"},
        "preprocessing": {
            "resize": detector.config.resize,
            "interpolation": "area to shrink, bilinear to enlarge" if detector.canvas.averages else "bilinear",
            "fill": fill,
            "tile": detector.config.tile,
        },
        "pixel_range": detector.config.pixel_range,
        "outputs": [*Kept._fields, *["landmarks"] * bool(detector.landmarks)],
        "boxes": "x1, y1, x2, y2 in the input's pixels",
        **dict(zip(("score", "iou", "max_detections"), limits, strict=True)),
    }
    filesystem.write_bytes(path, (_to_onnx if as_onnx else _to_stablehlo)(detect, images, description))
    return filesystem.round_trip_json(description)


def _narrow_kernels(weights: Weights) -> Weights:
    """Biases and BatchNorm's arrays stay in float32. They are small, and a variance may be out of float16's range."""
    kernels = {name: np.asarray(array) for name, array in weights.params.items() if array.ndim > 1}
    if too_large := [name for name, kernel in kernels.items() if np.abs(kernel).max() > np.finfo(np.float16).max]:
        raise InputError(f"--float16: {too_large[0]} has values beyond the range of float16.")
    return weights.replaced({name: kernel.astype(np.float16) for name, kernel in kernels.items()})


def _to_stablehlo(detect: Detect, images: jax.ShapeDtypeStruct, description: Mapping[str, Any]) -> bytes:
    """The function's name is the only free text that the format has, so it holds the description."""
    frames = jax.config.values["jax_traceback_in_locations_limit"]
    jax.config.update("jax_traceback_in_locations_limit", 0)  # They would put this machine's paths into the file.
    try:
        exported = jax.export.export(jax.jit(with_true_float32(detect)), platforms=PLATFORMS)(images)
    finally:
        jax.config.update("jax_traceback_in_locations_limit", frames)
    return bytes(replace(exported, fun_name=json.dumps(description)).serialize())


def _to_onnx(detect: Detect, images: jax.ShapeDtypeStruct, description: Mapping[str, Any]) -> bytes:
    from jax2onnx import to_onnx

    model: Any = to_onnx(
        detect, [images], opset=ONNX_OPSET, input_names=["images"], output_names=description["outputs"]
    )
    model.metadata_props.add(key="yolojax", value=json.dumps(description))
    _drop_unused_constants(model.graph)
    return model.SerializeToString()


def _drop_unused_constants(graph: Any) -> set[str]:
    """The converter leaves many in loops, and onnxruntime warns of each. Gives the names that the graph reads."""
    used = {output.name for output in graph.output}
    for node in graph.node:
        used.update(node.input, *(_drop_unused_constants(one.g) for one in node.attribute if one.HasField("g")))
    for constant in [one for one in graph.initializer if one.name not in used]:
        graph.initializer.remove(constant)
    return used
