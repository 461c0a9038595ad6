"""PyTorch's names and layouts for weights, in ours."""

from collections.abc import Mapping
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]
ConvNames = Mapping[str, tuple[str, str | None]]
"""Our name for each `ConvBlock`, with PyTorch's for its convolution and for its BatchNorm, if it has one."""

NORM_NAMES = {"weight": "scale", "bias": "bias", "running_mean": "mean", "running_var": "var"}


def conv_blocks(tensors: Mapping[str, np.ndarray], names: ConvNames) -> Arrays:
    arrays = {}
    for ours, (conv, norm) in names.items():
        arrays[f"{ours}.conv.kernel"] = tensors[f"{conv}.weight"].transpose(2, 3, 1, 0)
        if norm:
            arrays |= {f"{ours}.norm.{name}": tensors[f"{norm}.{key}"] for key, name in NORM_NAMES.items()}
        else:
            arrays[f"{ours}.conv.bias"] = tensors[f"{conv}.bias"]
    return arrays


def as_weights(arrays: Arrays, prefix: str = "") -> Arrays:
    return {prefix + name: np.ascontiguousarray(array, np.float32) for name, array in arrays.items()}


def spell(component: str, arguments: Mapping[str, Any]) -> str:
    """As a config would name it."""
    return f"{component}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})"
