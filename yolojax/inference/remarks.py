"""What a reader must know about a score, in the same words for a run and for a study. It needs no JAX."""

from collections.abc import Mapping
from typing import Any

from yolojax.thresholds import COCO_LANDMARK_LIMIT, COCO_LIMIT

COCO_LIMITS = {
    "limit_per_class": (COCO_LIMIT, "AP and AR100 count"),
    "limit_with_landmarks": (COCO_LANDMARK_LIMIT, "OKS AP counts"),
}


def named_limits(scoring: Mapping[str, Any], images_at_limit: int | None) -> dict[str, int | None]:
    return {
        "per_image": scoring["eval.max_detections"],
        "per_class": scoring["limit_per_class"],
        "with_landmarks": scoring["limit_with_landmarks"],
        "images_at_limit": images_at_limit,
    }


def on_scoring(scoring: Mapping[str, Any]) -> list[str]:
    remarks = [
        f"The images are crowded, so {what} up to {scoring[key]} detections of a class in each, where COCO has {usual}."
        for key, (usual, what) in COCO_LIMITS.items()
        if scoring[key] != usual
    ]
    if shared := scoring["trained_on"]:
        remarks.append(
            f"{shared} of the {scoring['images']} evaluation images were trained on, as they are or as copies, by the"
            " run or by one that it started from. The scores are therefore too high. Either the split overlaps the"
            " training split, or it holds copies, which `inspect` lists."
        )
    return remarks


def on_limit(scoring: Mapping[str, Any], images_at_limit: int | None) -> list[str]:
    reached = f"{images_at_limit} image(s) reached the limit of {scoring['eval.max_detections']} detections"
    return [f"{reached}, and may have lost objects to it. Raise eval.max_detections."] if images_at_limit else []
