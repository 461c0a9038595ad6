"""Joining the detections of overlapping tiles into those of their image.

Two neighbours see the same pixels where they overlap. So two of their boxes are one object if they agree there,
however much of it each tile has cut off.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float, Int

from yolojax.boxes import area, clipped, iou, size
from yolojax.records import Detections

Boxes = Float[np.ndarray, "found 4"]
Grid = Int[np.ndarray, "rows columns 4"]

AGREEMENT = 0.5  # The IoU, within the overlap, above which two boxes are one object.
MARGIN = 0.01  # Of a tile's side. A box that ends this near to a seam counts as cut by it.
OUTWARD = np.array([-1, -1, 1, 1])
NEIGHBOURS = (0, 1), (1, -1), (1, 0), (1, 1)  # In rows and columns, each pair once.


def join_tiles(in_tiles: Sequence[Detections], grid: Grid) -> Detections:
    """`in_tiles` go row by row, each in its tile's own pixels."""
    from scipy.sparse import coo_array, csgraph  # Here, so that a detector without tiles starts without SciPy.

    windows = grid.reshape(-1, 4).astype(float)
    found, tile = _side_by_side(in_tiles, windows)
    margins = MARGIN * np.tile(size(windows), 2)
    is_seam = windows != [0, 0, *windows[-1, 2:]]
    is_cut = is_seam[tile] & (OUTWARD * (windows[tile] - found.boxes) < margins[tile])

    members = np.split(np.arange(len(tile)), np.cumsum([len(one.scores) for one in in_tiles])[:-1])
    is_sliver, links = np.zeros(len(tile), bool), [np.zeros((0, 2), int)]
    for first, second in _neighbours(*grid.shape[:2]):
        for own, other in ((first, second), (second, first)):
            # The neighbour sees all of such a box, with its surroundings, and so knows better.
            inner = windows[other] - 2 * OUTWARD * margins[other] * is_seam[other]
            is_inside = (OUTWARD * (inner - found.boxes[members[own]]) >= 0).all(1)
            sees_beyond = OUTWARD * (windows[other] - windows[own]) > 0
            is_sliver[members[own]] |= is_inside & (is_cut[members[own]] & sees_beyond).any(1)
        shared = clipped(windows[first], windows[second])
        ours, theirs = (members[one][~is_sliver[members[one]]] for one in (first, second))
        links.append(_agreeing(found, ours, theirs, shared))
    pairs = np.concatenate(links)
    pairs = pairs[~is_sliver[pairs].any(1)]
    graph = coo_array((np.ones(len(pairs)), pairs.T), shape=(len(tile),) * 2)
    _, group = csgraph.connected_components(graph, directed=False)
    return _merged(found.only(~is_sliver), is_cut[~is_sliver], group[~is_sliver])


def _side_by_side(in_tiles: Sequence[Detections], windows: Boxes) -> tuple[Detections, Int[np.ndarray, "found"]]:
    """All detections in the image's pixels, and the tile of each."""
    tile = np.repeat(np.arange(len(in_tiles)), [len(one.scores) for one in in_tiles])
    boxes, scores, labels, landmarks = (
        None if field[0] is None else np.concatenate(field)
        for field in zip(*((one.boxes, one.scores, one.labels, one.landmarks) for one in in_tiles), strict=True)
    )
    corners = windows[tile, :2]
    landmarks = None if landmarks is None else landmarks + np.pad(corners, [(0, 0), (0, 1)])[:, None]
    return Detections(boxes + np.tile(corners, 2), scores, labels, landmarks), tile  # ty: ignore[invalid-argument-type]


def _neighbours(rows: int, columns: int) -> Iterator[tuple[int, int]]:
    for row, column in np.ndindex(rows, columns):
        for down, across in NEIGHBOURS:
            if row + down < rows and 0 <= column + across < columns:
                yield row * columns + column, (row + down) * columns + column + across


def _agreeing(found: Detections, first: np.ndarray, second: np.ndarray, shared: np.ndarray) -> Int[np.ndarray, "n 2"]:
    """The pairs of two tiles' boxes that are each other's best match."""
    first, second = (one[area(clipped(found.boxes[one], shared)) > 0] for one in (first, second))
    if not len(first) or not len(second):
        return np.zeros((0, 2), int)
    overlap = iou(clipped(found.boxes[first], shared)[:, None], clipped(found.boxes[second], shared))
    fit = overlap * (overlap > AGREEMENT) * (found.labels[first, None] == found.labels[second])
    fit *= found.scores[first, None] * found.scores[second]
    partner = fit.argmax(1)
    is_mutual = (fit.argmax(0)[partner] == np.arange(len(first))) & (fit.max(1) > 0)
    return np.column_stack([first, second[partner]])[is_mutual]


def _merged(found: Detections, is_cut: Bool[np.ndarray, "found 4"], group: Int[np.ndarray, "found"]) -> Detections:
    """A group has its best score. Each side is the mean by score of those that no seam cuts, or else the outermost."""
    by_score = np.argsort(-found.scores, kind="stable")
    _, best, group = np.unique(group[by_score], return_index=True, return_inverse=True)
    found, weights = found.only(by_score), ~is_cut[by_score] * found.scores[by_score, None]
    sums, totals, outermost = np.zeros((len(best), 4)), np.zeros((len(best), 4)), np.full((len(best), 4), -np.inf)
    np.add.at(sums, group, weights * found.boxes)
    np.add.at(totals, group, weights)
    np.maximum.at(outermost, group, OUTWARD * found.boxes)
    boxes = np.divide(sums, totals, out=OUTWARD * outermost, where=totals > 0)
    return replace(found.only(best), boxes=boxes).only(np.argsort(best))
