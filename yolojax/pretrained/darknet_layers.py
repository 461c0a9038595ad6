"""From a cfg's sections to the layers of `DarknetGraph`, with the shape that each gives."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from yolojax.pretrained.darknet_cfg import Section

ACTIVATIONS = {name: name for name in ("linear", "relu", "leaky", "mish", "logistic")} | {"swish": "silu"}
PREDICTING = ("yolo", "region", "detection")


class Shape(NamedTuple):
    rows: int
    columns: int
    channels: int


class Node(NamedTuple):
    section: Section
    sources: tuple[int, ...]
    arguments: tuple[Any, ...]
    shape: Shape

    @property
    def layer(self) -> tuple[Any, ...]:
        return self.section.kind, self.sources, *self.arguments


def connect(sections: Sequence[Section], image: Shape) -> list[Node]:
    nodes: list[Node] = []
    for index, section in enumerate(sections):
        if section.kind not in READERS:
            raise section.error(f"is not a layer that can be imported. Those are: {', '.join(READERS)}")
        named = {"route": "layers", "shortcut": "from"}.get(section.kind)
        sources = [int(one + index if one < 0 else one) for one in (section.numbers(named) if named else [])]
        if not all(0 <= source < index for source in sources):
            raise section.error(f"has {named}={section.options[str(named)]}, which is not an earlier layer")
        sources = sources if section.kind == "route" else [index - 1, *sources]
        inputs = [nodes[source].shape if source >= 0 else image for source in sources]
        if len({shape[:2] for shape in inputs}) > 1:
            raise section.error("joins maps of different sizes")
        arguments, shape = READERS[section.kind](section, *inputs)
        if min(shape) < 1:
            raise section.error("is left with no cells at this width and height")
        if section.kind not in PREDICTING:
            section.refuse_unread()
        nodes.append(Node(section, tuple(sources), arguments, shape))
    return nodes


Read = tuple[tuple[Any, ...], Shape]


def _activation(section: Section, default: str = "logistic") -> str:
    if (name := section.text("activation", default)) not in ACTIVATIONS:
        raise section.error(f"has activation={name}, which is not supported")
    return ACTIVATIONS[name]


def _convolutional(section: Section, given: Shape) -> Read:
    filters, size, stride, groups = (section.whole(key, 1) for key in ("filters", "size", "stride", "groups"))
    padding = section.whole("padding", 0, least=0)
    padding = size // 2 if section.whole("pad", 0, least=0) else padding
    if given.channels % groups or filters % groups:
        raise section.error(f"has groups={groups}, which does not divide its channels")
    normalised = bool(section.whole("batch_normalize", 0, least=0))
    rows, columns = ((side + 2 * padding - size) // stride + 1 for side in given[:2])
    arguments = given.channels, filters, size, stride, padding, groups, normalised, _activation(section)
    return arguments, Shape(rows, columns, filters)


def _connected(section: Section, given: Shape) -> Read:
    outputs = section.whole("output")
    return (given.rows * given.columns * given.channels, outputs, _activation(section)), Shape(1, 1, outputs)


def _local(section: Section, given: Shape) -> Read:
    if [section.whole(key, 1) for key in ("size", "stride")] != [3, 1] or not section.whole("pad", 0, least=0):
        raise section.error("is supported only with size=3, stride=1 and pad=1")
    filters = section.whole("filters")
    return (*given, filters, _activation(section)), given._replace(channels=filters)


def _maxpool(section: Section, given: Shape) -> Read:
    stride = section.whole("stride", 1)
    size = section.whole("size", stride)
    section.whole("padding", size - 1, least=size - 1, most=size - 1)
    return (size, stride), Shape((given.rows - 1) // stride + 1, (given.columns - 1) // stride + 1, given.channels)


def _upsample(section: Section, given: Shape) -> Read:
    factor = section.whole("stride", 2, most=64)
    return (factor,), Shape(given.rows * factor, given.columns * factor, given.channels)


def _reorg(section: Section, given: Shape) -> Read:
    if section.whole("stride", 1) != 2 or given.rows % 2 or given.columns % 2 or given.channels % 4:
        raise section.error("is supported only with stride=2, on an even map whose channels are a multiple of 4")
    return (), Shape(given.rows // 2, given.columns // 2, 4 * given.channels)


def _route(section: Section, *given: Shape) -> Read:
    groups = section.whole("groups", 1)
    if any(shape.channels % groups for shape in given):
        raise section.error(f"has groups={groups}, which does not divide its channels")
    channels = sum(shape.channels for shape in given) // groups
    return (groups, section.whole("group_id", 0, least=0, most=groups - 1)), given[0]._replace(channels=channels)


def _shortcut(section: Section, *given: Shape) -> Read:
    if len(given) != 2:
        raise section.error("is supported only with one layer in from")
    return (_activation(section, "linear"),), given[0]


def _unchanged(section: Section, given: Shape) -> Read:
    return (), given


READERS: dict[str, Callable[..., Read]] = {
    "convolutional": _convolutional,
    "connected": _connected,
    "local": _local,
    "maxpool": _maxpool,
    "upsample": _upsample,
    "reorg": _reorg,
    "route": _route,
    "shortcut": _shortcut,
    **dict.fromkeys(["dropout", *PREDICTING], _unchanged),
}
