"""Checks the attributes of Ultralytics' modules that change the computation, but not the shape of any weight."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from yolojax.pretrained.torch_file import Inert, TorchFile

STRIDES = [8, 16, 32]
ATTENTION_HEAD_WIDTH = 64
DFL_TOLERANCE = 0.01  # In bins. The moving average of the weights, and float16, round these constants.
BATCH_NORMS = ("BatchNorm2d", "SyncBatchNorm")
DETECT_CHILDREN = {"cv2", "cv3", "one2one_cv2", "one2one_cv3", "dfl"}
FIXED_ATTRIBUTES = {
    "Upsample": {"size": None, "scale_factor": 2, "mode": "nearest"},
    "Concat": {"d": 1},
    "MaxPool2d": {"kernel_size": 5, "stride": 1, "padding": 2, "dilation": 1},
    "PSABlock": {"add": True},
}


def find_unsupported_attributes(file: TorchFile, network: Inert, *, has_attention: bool) -> Iterator[str]:
    """Describes each module of the `Sequential` `network` that computes something else than its import would.

    An attribute that a module lacks is from a later release of Ultralytics, and has its standard value.
    """
    modules = dict(_walk_modules(network, "model"))
    # The top-level convolutions are the ones that downsample.
    downsampling_paths = {f"model.{name}.conv" for name in network.children}
    expected_by_kind = FIXED_ATTRIBUTES | {"SPPF": {"n": 3} | ({} if has_attention else {"add": False})}
    expected_by_kind |= {kind: {"eps": modules["model.0.bn"].state["eps"]} for kind in BATCH_NORMS}
    for path, module in modules.items():
        expected = expected_by_kind.get(module.kind, {})
        if module.kind == "Conv2d":
            expected = _get_convolution_attributes(file, module, stride=2 if path in downsampling_paths else 1)
        elif module.kind == "Attention":
            expected = _get_attention_attributes(file, module)
        elif module.kind in ("Conv", "DWConv"):
            yield from _check_conv_block(file, module, path)
        elif module.kind == "Detect":
            yield from _check_detect(file, module, path)
        for name, value in expected.items():
            if not _is_equal(actual := module.state.get(name, value), value):
                yield f"its layer {path} ({module.kind}) has {name}={actual!r}, expected {value!r}"


def _walk_modules(module: Inert, path: str) -> Iterator[tuple[str, Inert]]:
    yield path, module
    for name, child in module.children.items():
        yield from _walk_modules(child, f"{path}.{name}")


def _is_equal(actual: Any, expected: Any) -> bool:
    """PyTorch stores a size as one number, or as one for each axis."""
    if isinstance(actual, tuple | list):
        return all(_is_equal(value, expected) for value in actual)
    if isinstance(actual, float) and isinstance(expected, float):
        return math.isclose(actual, expected, rel_tol=1e-6)
    return actual == expected


def _get_convolution_attributes(file: TorchFile, convolution: Inert, stride: int) -> dict[str, Any]:
    output_channels, group_channels, kernel_size, _ = file.tensors(convolution)["weight"].shape
    is_same_padding = convolution.state.get("padding") == "same" and stride == 1
    return {
        "stride": stride,
        "dilation": 1,
        "groups": output_channels if group_channels == 1 else 1,
        "padding": "same" if is_same_padding else kernel_size // 2,
        "padding_mode": "zeros",
    }


def _get_attention_attributes(file: TorchFile, attention: Inert) -> dict[str, Any]:
    width = len(file.tensors(attention.children["proj"].children["conv"])["weight"])
    head_count = max(1, width // ATTENTION_HEAD_WIDTH)
    key_width = width // head_count // 2
    return {"num_heads": head_count, "head_dim": width // head_count, "key_dim": key_width, "scale": key_width**-0.5}


def _check_conv_block(file: TorchFile, block: Inert, path: str) -> Iterator[str]:
    kinds = {name: child.kind for name, child in block.children.items() if name != "act"}
    if kinds not in [{"conv": "Conv2d", "bn": kind} for kind in BATCH_NORMS]:
        yield f"its layer {path} holds {', '.join(kinds.values())}, expected Conv2d and BatchNorm2d"
    elif "bias" in file.tensors(block.children["conv"]):
        yield f"its layer {path}.conv has a bias before its BatchNorm"


def _check_detect(file: TorchFile, detect: Inert, path: str) -> Iterator[str]:
    if unknown_names := detect.children.keys() - DETECT_CHILDREN:
        yield f"its layer {path} (Detect) has the additional module {min(unknown_names)}"
    for name in sorted(detect.children.keys() & DETECT_CHILDREN - {"dfl"}):
        for level, branch in detect.children[name].children.items():
            index, output = list(branch.children.items())[-1]
            if output.kind != "Conv2d" or file.tensors(output)["weight"].shape[2:] != (1, 1):
                yield f"its layer {path}.{name}.{level}.{index} is not a 1×1 Conv2d"

    strides = detect.state.get("stride", STRIDES)
    strides = file.read_array(strides).tolist() if isinstance(strides, Inert) else list(strides)
    if strides != STRIDES:
        yield f"its layer {path} (Detect) has stride={strides}, expected {STRIDES}"
    if (dfl := detect.children.get("dfl")) and dfl.kind != "Identity":
        bins = file.tensors(dfl.children["conv"])["weight"].ravel().astype(float)
        if not np.allclose(bins, np.arange(len(bins)), rtol=0, atol=DFL_TOLERANCE):
            yield f"its layer {path}.dfl has other bin positions than 0 to {len(bins) - 1}"
