"""How many detections count when a split is scored. The split alone decides, so every arm has the same limits."""

from collections.abc import Sequence

from yolojax.data.dataset import Sample, most_objects
from yolojax.metrics.matching import limit_for
from yolojax.records import Detections
from yolojax.thresholds import COCO_LANDMARK_LIMIT, COCO_LIMIT, SCORE, room_for


def scoring_limits(
    max_detections: int | None, samples: Sequence[Sample], landmark_names: Sequence[str]
) -> dict[str, int]:
    truths = [sample.annotation for sample in samples]
    return {
        "eval.max_detections": max_detections or room_for(most_objects(samples)),
        "limit_per_class": limit_for(truths, COCO_LIMIT),
        "limit_with_landmarks": limit_for(truths if landmark_names else [], COCO_LANDMARK_LIMIT),
    }


def count_at_limit(samples: Sequence[Sample], found: Sequence[Detections], limit: int) -> int:
    """Images that lose objects or confident detections to it. Faint ones fill nearly any limit, and cost little."""
    return sum(
        len(one.scores) >= limit and (len(sample.annotation.boxes) > limit or bool(one.scores[-1] > SCORE))
        for sample, one in zip(samples, found, strict=True)
    )
