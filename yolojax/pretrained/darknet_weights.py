"""A Darknet .weights file: a short header, then float32s in the cfg's order, with no names, shapes or checksum."""

import math
from itertools import accumulate
from pathlib import Path

import numpy as np

from yolojax.errors import InputError
from yolojax.pretrained.darknet import Darknet
from yolojax.pretrained.darknet_layers import Node, Shape

Arrays = dict[str, np.ndarray]


def read_weights(path: Path, network: Darknet) -> Arrays:
    """By our names, and in our layouts."""
    layouts = [_stored_shapes(node) for node in network.nodes]
    try:
        length = path.stat().st_size
        major, minor = np.fromfile(path, "<i4", count=2) if length >= 8 else (0, 0)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}).") from None
    header = 20 if max(major, minor) < 1000 and (major, minor) >= (0, 2) else 16
    ends = list(accumulate((4 * sum(map(math.prod, one.values())) for one in layouts), initial=header))
    if length != ends[-1]:
        hint = f" It would fit a trunk of --layers={ends.index(length)}." if length in ends[1:] else ""
        fault = "short" if length < ends[-1] else "long"
        raise InputError(f"{path}: is too {fault}. It has {length:,} bytes, and the cfg needs {ends[-1]:,}.{hint}")
    values = np.fromfile(path, "<f4", offset=header)
    if not np.isfinite(values).all():
        raise InputError(f"{path}: holds weights that are not finite.")

    arrays: Arrays = {}
    start = 0
    for index, (node, layout) in enumerate(zip(network.nodes, layouts, strict=True)):
        stored = {}
        for name, shape in layout.items():
            stored[name] = values[start : (start := start + math.prod(shape))].reshape(shape)
        given = network.nodes[index - 1].shape if index else network.image
        own = _converted(node, stored, given, transposed=max(major, minor) > 1000)
        if index in network.heads:
            own = _as_output_layer(own, network.nodes[index + 1], network.classes)
        owner = f"heads.{network.heads.index(index)}.output" if index in network.heads else f"backbone.layers.{index}"
        arrays |= {f"{owner}.{name}": np.ascontiguousarray(array) for name, array in own.items()}
    return arrays


def _stored_shapes(node: Node) -> dict[str, tuple[int, ...]]:
    if node.section.kind == "convolutional":
        inputs, filters, size, _, _, groups, normalised, _ = node.arguments
        names = ["norm.bias", "norm.scale", "norm.mean", "norm.var"] if normalised else ["conv.bias"]
        return dict.fromkeys(names, (filters,)) | {"conv.kernel": (filters, inputs // groups, size, size)}
    if node.section.kind == "connected":
        inputs, outputs, _ = node.arguments
        return {"dense.bias": (outputs,), "dense.kernel": (outputs, inputs)}
    if node.section.kind == "local":
        rows, columns, inputs, filters, _ = node.arguments
        return {"bias": (filters, rows, columns), "kernel": (rows * columns, filters, 9 * inputs)}
    return {}


def _converted(node: Node, stored: Arrays, given: Shape, transposed: bool) -> Arrays:
    """Darknet's maps have their channels first, and ours last."""
    if node.section.kind == "convolutional":
        return stored | {"conv.kernel": stored["conv.kernel"].transpose(2, 3, 1, 0)}
    if node.section.kind == "connected":
        kernel = stored["dense.kernel"].reshape(-1, node.shape.channels) if transposed else stored["dense.kernel"].T
        by_cell = kernel.reshape(given.channels, given.rows * given.columns, -1).swapaxes(0, 1)
        return stored | {"dense.kernel": by_cell.reshape(kernel.shape)}
    if node.section.kind == "local":
        return {"bias": stored["bias"].transpose(1, 2, 0), "kernel": stored["kernel"].swapaxes(1, 2)}
    return stored


def _as_output_layer(own: Arrays, end: Node, classes: int) -> Arrays:
    if "conv.kernel" in own:
        return {"kernel": own["conv.kernel"][0, 0], "bias": own["conv.bias"]}
    # YOLOv1 gives all classes, then all confidences, then all boxes. Our head gives them cell by cell.
    cells, count = end.section.whole("side", 7) ** 2, end.section.whole("num", 1)
    of_classes, confidences, boxes = np.split(
        np.arange(end.shape.channels), [cells * classes, cells * (classes + count)]
    )
    slots = np.column_stack([boxes.reshape(-1, 4), confidences]).reshape(cells, -1)
    order = np.column_stack([slots, of_classes.reshape(cells, -1)]).ravel()
    return {"kernel": own["dense.kernel"][:, order], "bias": own["dense.bias"][order]}
