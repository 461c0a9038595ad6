"""`yolojax inspect`: counts, problems, copies, box sizes, anchors and collisions."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from itertools import combinations
from typing import Any

import numpy as np

from yolojax.config.data_readers import open_data
from yolojax.config.loading import ConfigLike, load_requested_config
from yolojax.config.user_code import read_code
from yolojax.data.canvas import box_sizes
from yolojax.data.cautions import describe_tiny_boxes, find_cautions
from yolojax.data.cutting.crops import as_crops
from yolojax.data.dataset import Dataset, Sample, Split, most_objects
from yolojax.data.groups import count_group_images, grouped
from yolojax.data.pixel_range import common_range
from yolojax.data.splits import choose_splits, named_split, role, shared_images
from yolojax.detection.anchors import Sizes, fit_anchors, mean_best_iou
from yolojax.errors import InputError
from yolojax.filesystem import PathLike, round_trip_json
from yolojax.inspection.collisions import count_collisions
from yolojax.models.builders import build_canvas
from yolojax.models.resolution import resolve_input_size
from yolojax.training.plan import Plan, plan_run

log = logging.getLogger(__name__)

ANCHOR_COUNTS = (1, 2, 3, 5, 7, 9)
PERCENTILES = (0, 5, 50, 95, 100)
COCO_SIZES = {"small": 32**2, "medium": 96**2, "large": np.inf}
MEANT_TO_OVERLAP = {"trainval", "train"}, {"trainval", "val"}


def inspect(
    data: PathLike | None = None,
    config: ConfigLike | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    boxes: bool = False,
    out: PathLike | None = None,
) -> dict[str, Any]:
    """Problems in the data are part of the result, and not raised. docs/data.md lists the keys."""
    fixed = {"data.skip_bad": True} | ({} if data is None else {"data.source": data})
    settings = load_requested_config(config or "quick", {**(overrides or {}), **fixed})
    dataset = open_data(settings.data.source)
    dataset = (dataset.read_landmarks() if settings.landmarks else None) or dataset
    grouped_dataset = grouped(dataset, settings.data.group)
    splits = [read() for read in grouped_dataset.readers.values()]
    problems = dict.fromkeys([*dataset.problems, *(problem for split in splits for problem in split.problems)])

    train, scored = _splits(grouped_dataset, settings.data.train_split, settings.data.eval_split)
    train, scored = (as_crops(train), as_crops(scored)) if settings.data.crops else (train, scored)
    settings = resolve_input_size(settings, read_code(settings, {}, ["parameterization"]), train.samples)
    canvas, plan = build_canvas(settings), None
    sizes = box_sizes(train.samples, canvas, settings.tile)
    if config or overrides or out:
        try:
            plan = plan_run(settings, dataset)
        except InputError as error:
            log.warning("Collisions and batches are left out, since training could not start: %s", error)
    warnings = [
        *find_cautions(dataset.classes, train, scored, canvas, settings.tile),
        *describe_tiny_boxes((train, scored), canvas, settings.tile),
        *(warning for split in splits for warning in split.label_warnings),
    ]
    result = {
        "format": dataset.format,
        "synthetic": dataset.synthetic,
        "classes": list(dataset.classes),
        "landmarks": list(dataset.landmarks),
        "splits": {split.name: _count(split, dataset.classes) for split in splits},
        "problems": list(map(asdict, problems)),
        "duplicates": _duplicates(splits),
        "groups": _count_groups(splits),
        "warnings": list(dict.fromkeys(warnings)),
        "pixel_range": round_trip_json(settings.pixel_range or common_range(one.pixel_range for one in train.samples)),
        "train_split": train.name,
        "image_size": list(settings.image_size),
        "tile": round_trip_json(settings.tile),
        "box_sizes": _percentiles(sizes),
        "anchors": _fit_anchors(sizes, settings.seed),
        "grids": count_collisions(plan) if plan else [],
    }
    if boxes:
        result["labels"] = {one.path: _labels(one, dataset.classes) for split in splits for one in split.samples}
    return result | {"pictures": _draw(out, result, sizes, plan) if out else []}


def _splits(dataset: Dataset, name: str | None, eval_name: str | None) -> tuple[Split, Split]:
    """Those to train and to score on, or all images for both, where no run could choose."""
    if name:
        named_split(dataset, name)  # A name that the user gave must exist.
    try:
        return choose_splits(dataset, name, eval_name)
    except InputError:
        return named_split(dataset, "all"), named_split(dataset, "all")


def _count(split: Split, classes: Sequence[str]) -> dict[str, Any]:
    def joined(field: str) -> np.ndarray:
        return np.concatenate([np.zeros(0, int), *(getattr(one.annotation, field) for one in split.samples)])

    by_size = np.bincount(np.searchsorted(list(COCO_SIZES.values()), joined("areas")), minlength=len(COCO_SIZES))
    boxes = [len(sample.annotation.boxes) for sample in split.samples]
    return {
        "images": len(boxes),
        "boxes": sum(boxes),
        "empty_images": boxes.count(0),
        "most_boxes": most_objects(split.samples),
        "crowd": int(joined("crowd").sum()),
        "difficult": int(joined("difficult").sum()),
        "repeated_boxes": sum(sample.repeated_box_count for sample in split.samples),
        **dict(zip(COCO_SIZES, by_size.tolist(), strict=True)),
        "per_class": dict(zip(classes, np.bincount(joined("labels"), minlength=len(classes)).tolist(), strict=True)),
    }


def _duplicates(splits: Sequence[Split]) -> list[dict[str, Any]]:
    return [
        {
            "splits": [first.name, second.name],
            "images": [[one.path, other.path] for one, other in shared],
            "expected": {role(first.name), role(second.name)} in MEANT_TO_OVERLAP,
        }
        for first, second in combinations(splits, 2)
        if (shared := shared_images(first, second))
    ]


def _count_groups(splits: Sequence[Split]) -> dict[str, dict[str, int]]:
    """Returns each group's number of images in each of the `splits` that has any."""
    groups: dict[str, dict[str, int]] = {}
    for split in splits:
        for group, image_count in count_group_images(split).items():
            groups.setdefault(group, {})[split.name] = image_count
    return dict(sorted(groups.items()))


def _percentiles(sizes: Sizes) -> dict[str, dict[str, float]]:
    width, height = sizes[(sizes > 0).all(1)].T
    return {
        name: dict(zip(map(str, PERCENTILES), np.percentile(values, PERCENTILES).round(2).tolist(), strict=True))
        for name, values in {"width": width, "height": height, "aspect": width / height}.items()
        if len(values)
    }


def _fit_anchors(sizes: Sizes, seed: int) -> list[dict[str, Any]]:
    fits = []
    for count in ANCHOR_COUNTS:
        try:
            anchors = fit_anchors(sizes, count, seed)
        except ValueError:  # The boxes have fewer sizes than that.
            break
        fits.append(
            {"k": count, "mean_iou": mean_best_iou(sizes, np.array(anchors)), "sizes": list(map(list, anchors))}
        )
    return fits


def _labels(sample: Sample, classes: Sequence[str]) -> list[dict[str, Any]]:
    one = sample.annotation
    fields = zip(one.boxes.tolist(), one.labels, one.crowd.tolist(), one.difficult.tolist(), strict=True)
    return [
        {"box": box, "class_name": classes[label], "crowd": crowd, "difficult": difficult}
        for box, label, crowd, difficult in fields
    ]


def _draw(out: PathLike, result: Mapping[str, Any], sizes: Sizes, plan: Plan | None) -> list[str]:
    from yolojax.inspection.pictures import write_pictures  # matplotlib takes a second to import.

    return write_pictures(out, result, sizes, plan)
