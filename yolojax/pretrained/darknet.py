"""A Darknet network in our terms: a backbone, plain heads, and the config keys that decode their outputs."""

from pathlib import Path
from typing import Any, NamedTuple

from yolojax.errors import InputError
from yolojax.pretrained.darknet_cfg import read_sections
from yolojax.pretrained.darknet_layers import PREDICTING, Node, Shape, connect

PLAIN_OUTPUT = (1, 1, 0, 1, False, "linear")  # Size, stride, padding, groups, BatchNorm and activation.


class Darknet(NamedTuple):
    nodes: list[Node]
    image: Shape
    heads: list[int]  # The layers that become the heads' outputs, the finest first.
    classes: int  # Like the heads, none for a trunk.
    settings: dict[str, Any]


def read_darknet(path: Path, layers: int | None = None) -> Darknet:
    """With `layers`, only a trunk of that many."""
    net, *sections = read_sections(path)
    if layers and layers > len(sections):
        raise InputError(f"{path}: has {len(sections)} layers, and not {layers}.")
    while layers and layers < len(sections) and sections[layers].kind == "shortcut":
        layers += 1  # darknet53.conv.74 ends inside a residual block, whose sum has no weights.
    image = Shape(net.whole("height", most=8192), net.whole("width", most=8192), net.whole("channels", 3, 3, 3))
    nodes = connect(sections[:layers], image)

    ends = sorted(
        (i for i, node in enumerate(nodes) if node.section.kind in PREDICTING), key=lambda i: -nodes[i].shape[0]
    )
    heads = [end - 1 for end in ends]
    if not ends and not layers:
        raise InputError(f"{path}: has no [yolo], [region] or [detection] layer. For a trunk, give --layers.")
    for end in ends:
        _check_head(nodes, end)
    kept = {index: node for index, node in enumerate(nodes) if index not in ends + heads}
    if layers:  # The last map of each size.
        maps = {image.rows // node.shape.rows: index for index, node in kept.items()}
    else:
        maps = {image.rows // nodes[head - 1].shape.rows: head - 1 for head in heads}
    for stride, index in maps.items():
        if (stride * nodes[index].shape.rows, stride * nodes[index].shape.columns) != image[:2]:
            raise nodes[index].section.error("gives a map whose cells do not divide the width and height evenly")
    if not layers and len(maps) < len(heads):
        raise InputError(f"{path}: two prediction layers have one stride, which is not supported.")

    graph = tuple(node.layer if index in kept else () for index, node in enumerate(nodes))
    settings = {
        "image_size": (image.columns, image.rows),
        "resize": "letterbox_bilinear" if net.whole("letter_box", 0, least=0) else "stretch",
        "backbone": f"darknet_graph(layers={graph!r}, maps={tuple(sorted(maps.items()))!r})",
        "neck": "none",
        "head_depth": 0,
        "strides": tuple(sorted(maps)),
        "train.precision": "float32",
    }
    if layers:
        return Darknet(nodes, image, [], 0, settings)
    classes = nodes[ends[0]].section.whole("classes")
    return Darknet(
        nodes, image, heads, classes, settings | _decoding([nodes[end] for end in ends], sorted(maps), classes)
    )


def _check_head(nodes: list[Node], end: int) -> None:
    section, (before, _, arguments, _) = nodes[end].section, nodes[end - 1]
    if section.kind == "detection":
        if end < 2 or before.kind != "connected" or arguments[-1] != "linear":
            raise section.error("must follow a linear [connected] layer")
    elif end < 2 or before.kind != "convolutional" or arguments[2:] != PLAIN_OUTPUT:
        raise section.error("must follow a linear 1×1 [convolutional] layer without batch_normalize")
    if readers := [node for index, node in enumerate(nodes) if index != end and {end, end - 1} & set(node.sources)]:
        raise readers[0].section.error("reads a layer's predictions, which is not supported")


def _decoding(ends: list[Node], strides: list[int], classes: int) -> dict[str, Any]:
    first = ends[0].section
    if first.kind != "yolo" and len(ends) > 1:
        raise first.error("must be the only prediction layer")
    if other := [
        one.section for one in ends if (one.section.kind, one.section.whole("classes")) != (first.kind, classes)
    ]:
        raise other[0].error("differs from another prediction layer in its kind or its classes")

    settings: dict[str, Any] = {"objectness": True, "assigner": "midpoint"}
    if first.kind == "detection":
        side, count = first.whole("side", 7), first.whole("num", 1, most=256)
        first.whole("sqrt", 0, least=1, most=1)
        _check_width(ends[0], side * side * (5 * count + classes))
        settings |= {"head": "dense(hidden=0)", "grid": side, "anchors": ((32.0, 32.0),) * count}  # No prior is read.
        settings |= {"parameterization": "sqrt", "objectness_score": "linear"}
        settings["class_score"] = "softmax" if first.whole("softmax", 0, least=0) else "linear"
    else:
        units = strides if first.kind == "region" else [1] * len(ends)  # A region's anchors are in cells.
        settings["anchors"] = tuple(_anchors(end, unit, classes) for end, unit in zip(ends, units, strict=True))
        if first.kind == "region":
            first.whole("softmax", 0, least=1, most=1)
            settings |= {"parameterization": "log_anchor", "class_score": "softmax"}
        else:
            spans = tuple(
                (stride, end.section.numbers("scale_x_y", 1)[0]) for stride, end in zip(strides, ends, strict=True)
            )
            settings["parameterization"] = f"levelled_anchor(spans={spans!r})"
    for end in ends:
        end.section.refuse_unread()
    return settings


def _anchors(end: Node, unit: int, classes: int) -> tuple[tuple[float, float], ...]:
    section, count = end.section, end.section.whole("num", 1, most=256)
    sides = [side * unit for side in section.numbers("anchors")]
    mask = section.numbers("mask", ",".join(map(str, range(count)))) if section.kind == "yolo" else range(count)
    if len(sides) < 2 * count or min(sides) <= 0 or not all(index in range(count) for index in mask):
        raise section.error("needs num pairs of positive anchors, and a mask among them")
    _check_width(end, len(mask) * (5 + classes))
    return tuple((sides[2 * int(index)], sides[2 * int(index) + 1]) for index in mask)


def _check_width(end: Node, needed: int) -> None:
    if end.shape.channels != needed:
        raise end.section.error(f"needs {needed} outputs from the layer before it, which has {end.shape.channels}")
