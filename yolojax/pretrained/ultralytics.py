"""An Ultralytics checkpoint of YOLOv8, YOLO11 or YOLO26 in our terms: a config, and weights by our names.

Everything is read from the stored modules, since the YAML beside them has changed its meaning between releases.
"""

import math
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from yolojax.errors import InputError
from yolojax.pretrained.pytorch import Arrays, as_weights, conv_blocks, spell
from yolojax.pretrained.torch_file import Inert, TorchFile
from yolojax.pretrained.ultralytics_attributes import find_unsupported_attributes

SUPPORTED = "Only the detectors YOLOv8, YOLO11 and YOLO26 can be imported, with their three usual levels."
TASKS = {"Segment": "segmentation", "Pose": "pose", "OBB": "oriented boxes", "Classify": "classification"}

# Our name for each of their layers. None stands for one without weights.
TRUNK = ["backbone.stem", *(f"backbone.stages.{stage}.layers.{index}" for stage in range(4) for index in (0, 1))]
NECK = [None, None, "0.down", None, None, "1.down", "1.halve", None, "1.up", "0.halve", None, "0.up"]

CROSS_STAGE = {"cv1": ".split", "cv2": ".merge", "m": ".bottlenecks"}
CHILDREN = {
    "C2f": CROSS_STAGE,
    "C3k2": CROSS_STAGE,
    "C3k": {"cv1": ".through.layers.0", "m": ".through.layers", "cv2": ".around", "cv3": ".merge"},
    "Bottleneck": {"cv1": ".layers.0", "cv2": ".layers.1"},
    "SPPF": {"cv1": ".squeeze", "m": "", "cv2": ".merge"},
    "C2PSA": {"cv1": ".split", "m": ".blocks.layers", "cv2": ".merge"},
    "PSABlock": {"attn": "", "ffn": ".mlp.layers"},
    "Attention": {"qkv": ".project", "pe": ".position", "proj": ".merge"},
}
WEIGHTLESS_KINDS = ["Upsample", "Concat"] * 2 + ["Concat"] * 2  # Of the layers that are None in NECK.
ACTIVATIONS = {"SiLU": "silu", "Identity": "linear"}


class Ultralytics(NamedTuple):
    family: str  # The named config that trains it.
    settings: dict[str, Any]
    classes: list[str]
    arrays: Arrays
    activations: dict[str, str]  # Of each convolution, by our name for it.


class _UnsupportedError(Exception):
    pass


def read_ultralytics(path: Path) -> Ultralytics:
    try:
        with zipfile.ZipFile(path) as archive:
            return _read(TorchFile(archive))
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror or error}).") from None
    except _UnsupportedError as error:
        raise InputError(f"{path}: {error}. {SUPPORTED}") from None
    except Exception as error:  # A pickle can hold anything anywhere.
        raise InputError(f"{path}: is not a whole Ultralytics checkpoint ({error!r:.200}).") from None


def _read(file: TorchFile) -> Ultralytics:
    model = file.content.get("ema") or file.content.get("model") if isinstance(file.content, dict) else file.content
    if not isinstance(model, Inert):
        raise _UnsupportedError("holds no network. Give the .pt that training saved, and not a state_dict")
    *layers, detect = model.children["model"].children.values()
    if task := next((task for start, task in TASKS.items() if detect.kind.startswith(start)), None):
        raise _UnsupportedError(f"is a model for {task}")
    attends = "C2PSA" in [layer.kind for layer in layers]
    places = [*TRUNK, "backbone", *["backbone.attention"] * attends, *(one and f"neck.joints.{one}" for one in NECK)]
    _check_wiring(layers, detect, places)

    convs = dict(
        pair for layer, place in zip(layers, places, strict=True) if place for pair in _convolutions(layer, place)
    )
    if not all("bn" in block.children for block in convs.values()):
        raise _UnsupportedError("was fused, and has lost its BatchNorm. Give the .pt that training saved")
    if reason := next(find_unsupported_attributes(file, model.children["model"], has_attention=attends), None):
        raise _UnsupportedError(reason)
    arrays, is_dual = Arrays(), "one2one_cv2" in detect.children
    for ours, branch in _branches(detect, is_dual):
        *tower, output = branch.children.values()
        blocks = [block for one in tower for _, block in _convolutions(one, "")]
        convs |= {f"{ours}.layers.0.layers.{index}": block for index, block in enumerate(blocks)}
        own = file.tensors(output)
        arrays |= {f"{ours}.layers.1.kernel": own["weight"][:, :, 0, 0].T, f"{ours}.layers.1.bias": own["bias"]}
    for ours, block in convs.items():
        own = {
            f"{part}.{name}": one for part in ("conv", "bn") for name, one in file.tensors(block.children[part]).items()
        }
        arrays |= conv_blocks(own, {ours: ("conv", "bn")})
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise _UnsupportedError("holds weights that are not finite")

    kinds = {ours: block.children["act"].kind for ours, block in convs.items()}
    activations = {ours: ACTIVATIONS.get(kind, kind) for ours, kind in kinds.items()}
    pool_activation = ACTIVATIONS.get(kinds["backbone.squeeze"], "silu")  # Any other is refused as a mismatch.
    settings = _trunk(layers, arrays, pool_activation, attends) | _head(arrays, is_dual)
    settings["norm_epsilon"] = convs["backbone.stem"].children["bn"].state["eps"]
    settings["nms"] = "none" if is_dual and detect.state.get("_end2end") else "greedy"  # As Ultralytics chooses.
    settings["image_size"] = _image_size(file.content, model)
    family = "yolo26" if settings["parameterization"] == "distances" else "yolo11" if attends else "yolov8"
    names = model.state["names"]
    return Ultralytics(
        family, settings, [str(names[one]) for one in range(len(names))], as_weights(arrays), activations
    )


def _check_wiring(layers: Sequence[Inert], detect: Inert, names: Sequence[str | None]) -> None:
    count = len(names)
    if detect.kind != "Detect" or len(layers) != count:
        raise _UnsupportedError(f"has {len(layers)} layers before a {detect.kind} head")
    neck = count - len(NECK)
    joined = {neck + 1: 6, neck + 4: 4, neck + 7: neck + 2, neck + 10: neck - 1}
    wanted = [[-1, joined[index]] if index in joined else -1 for index in range(count)] + [
        [neck + 5, neck + 8, neck + 11]
    ]
    weightless_kinds = [layer.kind for layer, name in zip(layers, names, strict=True) if not name]
    if [layer.state["f"] for layer in (*layers, detect)] != wanted or weightless_kinds != WEIGHTLESS_KINDS:
        raise _UnsupportedError("joins its layers in a way of its own")


def _convolutions(module: Inert, ours: str, first: int = 0) -> Iterator[tuple[str, Inert]]:
    """Each convolution with its BatchNorm and activation, by our name. In a list, ours count from `first`."""
    if module.kind in ("Conv", "DWConv"):
        yield ours, module
    elif module.kind in ("Sequential", "ModuleList"):
        for index, child in enumerate(module.children.values(), first):
            yield from _convolutions(child, f"{ours}.{index}" + ".layers" * (child.kind == "Sequential"))
    else:
        if module.children.keys() != CHILDREN.get(module.kind, {"": ""}).keys():
            raise _UnsupportedError(f"has a {module.kind} layer that is not one of theirs")
        ours += ".block" * (module.kind == "Bottleneck" and bool(module.state["add"]))
        for name, child in module.children.items():
            if (module.kind, name) != ("SPPF", "m"):
                yield from _convolutions(child, ours + CHILDREN[module.kind][name], first=int(module.kind == "C3k"))
            elif child.kind != "MaxPool2d":
                raise _UnsupportedError(f"pools with {child.kind} in its SPPF layer, expected MaxPool2d")


def _branches(detect: Inert, is_dual: bool) -> Iterator[tuple[str, Inert]]:
    """The box branch and the class branch, of each level and each head."""
    for ours, prefix in {".main": "one2one_", ".many": ""}.items() if is_dual else [("", "")]:
        for number, name in enumerate(("cv2", "cv3")):
            for level, branch in enumerate(detect.children[prefix + name].children.values()):
                yield f"heads.{level}{ours}.branches.{number}", branch


def _trunk(layers: Sequence[Inert], arrays: Arrays, pool_activation: str, attends: bool) -> dict[str, Any]:
    def depth(layer: Inert) -> int:
        return len(layer.children["m"].children)

    def block(layer: Inert) -> str:
        inner = layer.children["m"].children["0"].kind
        return "c2f" if layer.kind == "C2f" else {"C3k": "c3k", "Sequential": "psa"}.get(inner, "c3k2")

    width, pool = arrays["backbone.stem.conv.kernel"].shape[-1] / 64, layers[len(TRUNK)]
    most_channels = round(arrays["backbone.merge.conv.kernel"].shape[-1] / width)
    shared = {"width": width, "most_channels": most_channels, "pool_activation": pool_activation}
    if attends:
        own = {"depth": depth(layers[2]), "early_block": block(layers[2]), "pool_residual": bool(pool.state.get("add"))}
    else:
        own = {"depths": tuple(map(depth, layers[2:9:2])), "block": "c2f", "stem_kernel": 3}
    mixer = layers[2 - len(NECK)]
    neck = {"block": block(mixer), "depth": depth(mixer), "laterals": False, "last_block": block(layers[-1])}
    return {
        "backbone": spell("attentive_csp" if attends else "csp", shared | own),
        "neck": spell("pan", neck | {"narrow_finest": attends}),
    }


def _head(arrays: Arrays, is_dual: bool) -> dict[str, Any]:
    branches = f"heads.0{'.main' * is_dual}.branches"
    (box_width, outputs), (class_width, _) = (arrays[f"{branches}.{one}.layers.1.kernel"].shape for one in (0, 1))
    separable = f"{branches}.1.layers.0.layers.2.conv.kernel" in arrays
    return {
        "head": spell("decoupled", {"box_width": box_width, "class_width": class_width, "separable": separable}),
        "parameterization": "distances" if outputs == 4 else f"dfl(bins={outputs // 4})",
        "assigner": f"{'one_to_one' if is_dual else 'task_aligned'}(equal_objects=False, as_published=True)",
        "loss.one_to_many": (0.8, 0.1) if is_dual else None,
    }


def _image_size(checkpoint: Any, model: Inert) -> int:
    """The side that it was trained at. Ultralytics' default is 640, and it rounds up to the stride."""
    trained = checkpoint.get("train_args") if isinstance(checkpoint, dict) else model.state.get("args")
    sides = (trained.get("imgsz") if isinstance(trained, dict) else None) or 640
    return 32 * math.ceil((max(sides) if isinstance(sides, list | tuple) else sides) / 32)
