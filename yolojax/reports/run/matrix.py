"""A confusion matrix that is small enough to read, however many classes there are."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from yolojax.metrics.errors import NONE

MOST_CLASSES = 20
OTHERS = -2


class Cell(NamedTuple):
    objects: int
    share: float  # Of its row.
    is_right: bool


class Matrix(NamedTuple):
    columns: list[str]
    rows: list[tuple[str, list[Cell]]]
    merged: int  # Classes that share one row and one column.


def confusion_matrix(counts: Counter[tuple[int, int]], classes: Sequence[str]) -> Matrix:
    """It names the classes that are confused most, and then the commonest."""
    confused, seen = Counter[int](), Counter[int]()
    for pair, count in counts.items():
        for label in set(pair) - {NONE}:
            seen[label] += count
            confused[label] += count * (NONE not in pair and pair[0] != pair[1])
    named = sorted(sorted(seen, key=lambda label: (-confused[label], -seen[label]))[:MOST_CLASSES])
    merged, shown = len(seen) - len(named), Counter[tuple[int, int]]()
    for pair, count in counts.items():
        label, said = (one if one == NONE or one in named else OTHERS for one in pair)
        shown[label, said] += count

    names = {label: classes[label] for label in named} | ({OTHERS: f"{merged} others"} if merged else {})
    rows = []
    for label, name in (names | {NONE: "no label"}).items():
        own = {said: shown[label, said] for said in [*names, NONE]}
        total = max(1, sum(own.values()))
        rows.append((name, [Cell(count, count / total, said == label) for said, count in own.items()]))
    return Matrix([*names.values(), "missed"], rows, merged)
