"""The result of `inspect`, as tables."""

from collections.abc import Mapping
from typing import Any

from yolojax.study.analysis.tables import SYNTHETIC, Table

COUNTS = ("images", "boxes", "empty_images", "most_boxes", "crowd", "difficult", "small", "medium", "large")
MAX_GROUP_ROWS = 20


def inspection_tables(result: Mapping[str, Any]) -> list[Table]:
    splits, (width, height) = result["splits"], result["image_size"]
    tiled = " that shows tiles of {}×{}".format(*result["tile"]) if result["tile"] else ""
    groups = sorted(result["groups"].items(), key=lambda item: -sum(item[1].values()))
    tables = [
        Table(
            f"Splits ({SYNTHETIC if result['synthetic'] else result['format']})",
            ["split", *(name.replace("_", " ") for name in COUNTS)],
            [[name, *(str(split[key]) for key in COUNTS)] for name, split in splits.items()],
        ),
        Table(
            "Boxes of each class",
            ["class", *splits],
            [[name, *(str(split["per_class"][name]) for split in splits.values())] for name in result["classes"]],
        ),
        Table(
            "The same photo in two splits",
            ["splits", "images", "such as"],
            [
                [" and ".join(one["splits"]), str(len(one["images"])), " = ".join(dict.fromkeys(one["images"][0]))]
                for one in result["duplicates"]
                if not one["expected"]
            ],
        ),
        Table(
            "Images of each group, such as a clip",
            ["group", *splits],
            [[group, *(str(counts.get(name, 0)) for name in splits)] for group, counts in groups[:MAX_GROUP_ROWS]],
            f"These are the largest of {len(groups)}. --json lists them all." if len(groups) > MAX_GROUP_ROWS else "",
        ),
        Table(
            f"Boxes of {result['train_split']}, in the pixels of a {width}×{height} input{tiled}",
            ["", "min", "5%", "median", "95%", "max"],
            [[name, *(f"{value:g}" for value in values.values())] for name, values in result["box_sizes"].items()],
        ),
        Table(
            "Fitted anchors",
            ["k", "mean IoU", "sizes"],
            [
                [str(one["k"]), f"{one['mean_iou']:.3f}", " ".join(f"{w:.0f}×{h:.0f}" for w, h in one["sizes"])]
                for one in result["anchors"]
            ],
            "" if result["grids"] else "Add --config=quick to count the objects that collide at each grid size.",
        ),
        Table(
            "Assignment at the first step",
            ["grid", "objects", "collide in a slot", "get no slot"],
            [
                [
                    ", ".join(f"{x}×{y}" for x, y in row["grids"]) + " (config)" * row["configured"],
                    str(row["objects"]),
                    *(f"{row[key]} ({row[key] / max(1, row['objects']):.1%})" for key in ("colliding", "unassigned")),
                ]
                for row in result["grids"]
            ],
            "".join(
                f"In {row['images']} training images, without augmentation. A slot is one anchor in one cell, and"
                " objects collide if they claim the same one. That does little harm while each gets some slot."
                for row in result["grids"][:1]
            ),
        ),
    ]
    return [table for table in tables if table.rows]
