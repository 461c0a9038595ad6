"""The one rule for when two images are the same photo, and so for what counts as trained on.

They are if their files are equal, if an exporter named them as variants of one original, or if they look alike.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from yolojax.data.looks import alike

# Roboflow calls each flipped, cropped or noisy variant of photo.jpg `photo_jpg.rf.HASH.jpg`.
VARIANT = re.compile(r"([^/]+?)[.-]rf[.-][0-9A-Za-z]{6,}[._][^/]*$")


class Mark(NamedTuple):
    """What an image is known by. A run keeps those of the images that it trained on."""

    name: str
    checksum: str
    look: bytes = b""


def find_copies(known: Sequence[Mark], asked: Sequence[Mark]) -> dict[int, int]:
    """For each position in `asked` whose photo is among `known`, a position there. The surest reason goes first."""
    return dict(sorted({own: other for other, own in reversed(list(_links(known, asked)))}.items()))


def group_copies(marks: Sequence[Mark], named: Sequence[str] = ()) -> list[list[int]]:
    """Positions, with each photo's copies together, and in the order of their first. Equal `named` groups join too."""
    from scipy.cluster.hierarchy import DisjointSet  # Here, so that `predict` starts without SciPy.

    groups = DisjointSet(range(len(marks)))
    for one, other in _links(marks, marks):
        groups.merge(one, other)
    first: dict[str, int] = {}
    for place, name in enumerate(named):
        groups.merge(place, first.setdefault(name, place) if name else place)
    return sorted(map(sorted, groups.subsets()))


def _links(known: Sequence[Mark], asked: Sequence[Mark]) -> Iterator[tuple[int, int]]:
    first = {key: place for place, mark in reversed(list(enumerate(known))) for key in _keys(mark)}
    yield from ((first[key], place) for place, mark in enumerate(asked) for key in _keys(mark) if key in first)
    distinct = np.array(sorted({mark.look: place for place, mark in enumerate(known)}.values()), int)
    for other, own in alike([known[place].look for place in distinct], [mark.look for mark in asked]).tolist():
        yield int(distinct[other]), own


def _keys(mark: Mark) -> list[tuple[str, ...]]:
    original = [("original", variant[1])] if (variant := VARIANT.search(mark.name)) else []
    return [("listed", mark.name, mark.checksum), ("file", mark.checksum), *original]
