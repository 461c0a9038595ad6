"""Greedy per-class non-maximum suppression: exact, jittable, batched and of fixed size.

Candidates are (slot, class) pairs. They are taken best first, a block at a time, until enough are kept or none is left,
so nothing is set aside beforehand and the result is that of the textbook algorithm on any input. Within a block all
overlaps are computed at once, so the sequential depth is the longest chain of boxes that suppress each other.
"""

from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from yolojax.boxes import iou
from yolojax.nms.kept import Boxes, Kept, Scores, Threshold, padded, split_pair_index
from yolojax.thresholds import IOU, MAX_DETECTIONS, SCORE

BLOCK, UNROLLED_BLOCK = 128, 32


class _Ranked(NamedTuple):
    """Pairs, best first. A score of -inf marks an empty row, since onnxruntime cannot select among booleans."""

    boxes: Float[Array, "*batch pairs columns"]
    scores: Float[Array, "*batch pairs"]
    labels: Int[Array, "*batch pairs"]

    @property
    def valid(self) -> Bool[Array, "*batch pairs"]:
        return self.scores > -jnp.inf


class _Search(NamedTuple):
    best: Float[Array, "slots"]  # Of each slot's pairs that have not been taken yet, or -inf.
    last_score: Float[Array, ""]  # The last pair taken. Those ranked after it remain.
    last_pair: Int[Array, ""]
    kept: _Ranked


def nms(
    boxes: Boxes,
    scores: Scores,
    score_threshold: Threshold = SCORE,
    iou_threshold: Threshold = IOU,
    max_detections: int = MAX_DETECTIONS,
    *,
    unrolled: bool = False,
) -> Kept:
    """Keeps pairs that score above `score_threshold` and overlap no better one by more than `iou_threshold`.

    Equal scores go to the lower slot, then the lower class. Only `max_detections` must be static.
    The `unrolled` form gives the same result without a nested or a batched loop, both of which OpenCV gets wrong.
    """
    (*batch, slots, classes), columns = scores.shape, boxes.shape[-1]
    most = min(max_detections, slots * classes)
    of_image = partial(_suppress, score_threshold, iou_threshold, most, unrolled)
    boxes, scores = jnp.reshape(boxes, (-1, slots, columns)), jnp.reshape(scores, (-1, slots, classes))
    if len(boxes) == 1:
        kept = of_image(boxes[0], scores[0])
    elif unrolled:
        kept = _Ranked(*map(jnp.stack, zip(*map(of_image, boxes, scores, strict=True), strict=True)))
    else:
        kept = jax.vmap(of_image)(boxes, scores)
    fields = jnp.where(kept.valid, kept.scores, 0), kept.labels, kept.valid
    return padded(
        Kept(kept.boxes.reshape(*batch, -1, columns), *(one.reshape(*batch, -1) for one in fields)), max_detections
    )


def _suppress(
    score_threshold: Threshold,
    iou_threshold: Threshold,
    most: int,
    unrolled: bool,
    boxes: Float[Array, "slots columns"],
    scores: Float[Array, "slots classes"],
) -> _Ranked:
    slots, classes = scores.shape
    block = min(UNROLLED_BLOCK if unrolled else BLOCK, slots * classes)

    def any_left(search: _Search) -> Bool[Array, ""]:
        return ~search.kept.valid[-1] & (search.best.max() > -jnp.inf)

    def take_block(search: _Search) -> _Search:
        # The best pairs lie in the best slots. In the order of the slots, ties fall as promised.
        chosen = jnp.sort(jax.lax.top_k(search.best, min(block, slots))[1])
        rows, pairs = scores[chosen], chosen[:, None] * classes + jnp.arange(classes)

        def after(score: Array, pair: Array) -> Array:
            later = (rows < score) | ((rows == score) & (pairs > pair))
            return jnp.where(later & (rows > score_threshold), rows, -jnp.inf)

        top, index = jax.lax.top_k(after(search.last_score, search.last_pair).ravel(), block)
        taken = pairs.ravel()[index]
        slot, label = split_pair_index(taken, classes)
        survivors = _survivors(_Ranked(boxes[slot], top, label), search.kept, iou_threshold, unrolled)
        last = top.min(), jnp.where(top == top.min(), taken, -1).max()  # A slice would turn XLA's top_k into a sort.
        best = search.best.at[chosen].set(after(*last).max(-1), unique_indices=True)  # So it needs no atomics.
        return _Search(best, *last, _append(search.kept, survivors))

    best = jnp.where(scores > score_threshold, scores, -jnp.inf).max(-1)
    no_boxes = jnp.zeros((most, boxes.shape[1]), boxes.dtype)
    nothing = _Ranked(no_boxes, jnp.full(most, -jnp.inf, best.dtype), jnp.zeros(most, int))
    start = _Search(best, jnp.full((), jnp.inf, best.dtype), jnp.full((), -1, int), nothing)
    return jax.lax.while_loop(any_left, take_block, start).kept


def _survivors(candidates: _Ranked, earlier: _Ranked, threshold: Threshold, unrolled: bool) -> _Ranked:
    def suppressed_by(better: _Ranked) -> Bool[Array, "better candidates"]:
        rivals = better.valid[:, None] & (better.labels[:, None] == candidates.labels)
        return rivals & (iou(better.boxes[:, None, :4], candidates.boxes[:, :4]) > threshold)

    alive, rank = (candidates.valid & ~suppressed_by(earlier).any(0)).astype(float), jnp.arange(len(candidates.scores))
    beats = (suppressed_by(candidates) & (rank[:, None] < rank)).astype(float)

    # A box stays unless one that stays beats it. Each pass settles one more link of every chain.
    def settle(passes: tuple[Array, Array]) -> tuple[Array, Array]:
        return passes[1], jnp.where(passes[1] @ beats > 0, 0, alive)

    start = 1 - alive, alive
    if unrolled:
        _, staying = reduce(lambda passes, _: settle(passes), range(len(alive) - 1), start)
    else:
        _, staying = jax.lax.while_loop(lambda passes: (passes[0] != passes[1]).any(), settle, start)
    return candidates._replace(scores=jnp.where(staying > 0, candidates.scores, -jnp.inf))


def _append(kept: _Ranked, new: _Ranked) -> _Ranked:
    """Fills the next empty rows with the valid ones of `new`."""
    wanted = jnp.arange(len(kept.scores)) - kept.valid.sum()
    source = (jnp.cumsum(new.valid.astype(int)) <= wanted[:, None]).sum(1).clip(max=len(new.scores) - 1)
    fresh = (wanted >= 0) & (wanted < new.valid.sum())
    return _Ranked(
        jnp.where(fresh[:, None], new.boxes[source], kept.boxes),
        jnp.where(fresh, new.scores[source], kept.scores),
        jnp.where(fresh, new.labels[source], kept.labels),
    )
