"""What lowers a score for a reason that lies in the data, and not in the detector."""

from collections.abc import Sequence
from functools import lru_cache

from yolojax.data.canvas import Canvas, box_sizes
from yolojax.data.clips import find_dominant_clip
from yolojax.data.dataset import Split
from yolojax.data.groups import group_mates
from yolojax.records import Size

MOST_NAMED = 5
MIN_TINY_FRACTION = 0.01  # Fewer sub-pixel boxes than this barely move a score, and only `inspect` reports them.


@lru_cache(maxsize=64)  # Every trial of a sweep asks the same.
def find_cautions(
    classes: Sequence[str], train: Split, scored: Split, canvas: Canvas, tile: Size | None = None
) -> list[str]:
    cautions = []
    if untrained := [repr(classes[label]) for label in sorted(_labels(scored) - _labels(train))]:
        named = ", ".join(untrained[:MOST_NAMED]) + (", …" if len(untrained) > MOST_NAMED else "")
        cautions.append(
            f"{len(untrained)} class(es) are scored on {scored.name!r} but never trained on, since the"
            f" {len(train.samples)} training images have no such object: {named}."
            " Each lowers the AP as a class of score 0."
        )
    if train is not scored and (mates := group_mates(train, scored)):
        remedy = (
            "Nearly all training images are frames of one clip: score on another, or set data.group if they are not."
            if find_dominant_clip(train.samples)
            else "Folds and data.eval_split=held_out keep groups apart."
        )
        cautions.append(
            f"{len(mates)} of the {len(scored.samples)} images of {scored.name!r} are in groups that {train.name!r} has"
            f" too, such as {next(iter(mates.values())).group}, so the scores are too good for new groups. {remedy}"
        )
    return cautions + describe_tiny_boxes((train, scored), canvas, tile, MIN_TINY_FRACTION)


def describe_tiny_boxes(
    splits: Sequence[Split], canvas: Canvas, tile: Size | None, min_fraction: float = 0
) -> list[str]:
    """Returns a warning for each of `splits` in which over `min_fraction` of the boxes have a side under one pixel."""
    warnings = []
    for split in dict.fromkeys(splits):
        sizes = box_sizes(split.samples, canvas, tile)
        if (tiny_count := int((sizes < 1).any(1).sum())) > min_fraction * len(sizes):
            example = next(sample for sample in split.samples if (box_sizes([sample], canvas, tile) < 1).any())
            warnings.append(
                f"{tiny_count} of the {len(sizes)} objects of {split.name!r} shrink to under a pixel at an input of"
                f" {canvas.size[0]}×{canvas.size[1]}, and can hardly be found. One is in {example.name}. Unless they"
                " are labelling errors, a larger image_size keeps them, as do tiles."
            )
    return warnings


def _labels(split: Split) -> set[int]:
    return {label for one in split.samples for label in one.annotation.labels[~one.annotation.ignored].tolist()}
