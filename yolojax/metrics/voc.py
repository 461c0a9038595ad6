"""Pascal VOC's average precision, in its 11-point form of 2007 and its all-point form of 2010 to 2012."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from yolojax.metrics.class_terms import ClassScores, compute_class_aps
from yolojax.metrics.coco import overlap
from yolojax.metrics.matching import Judged, Ranking, close_pairs, joined
from yolojax.metrics.ranking import ImageCounts, mean_average_precision
from yolojax.records import Annotation, Detections

# As the reference code has them: in floats, 0.3, 0.6 and 0.7 come out one step too high.
RECALLS = {"VOC07": np.arange(0, 1.1, 0.1), "VOC12": None}


class VocScores:
    def __init__(self, truths: Sequence[Annotation], found: Sequence[Detections], threshold: float = 0.5) -> None:
        hits, ignored = zip(*(_judge(*pair, threshold) for pair in zip(truths, found, strict=True)), strict=True)
        judged = Judged(np.concatenate(hits)[None], np.concatenate(ignored)[None], ~joined(truths, "ignored"))
        self._matches = Ranking(truths, found).by_class(judged)

    def resampled(self, counts: ImageCounts) -> dict[str, Float[np.ndarray, "resamples"]]:
        return {name: mean_average_precision(self._matches, counts, recalls)[:, 0] for name, recalls in RECALLS.items()}

    def score_classes(self) -> dict[str, ClassScores]:
        return {
            name: ClassScores(self._matches, compute_class_aps(self._matches, recalls)[:, 0])
            for name, recalls in RECALLS.items()
        }


def _judge(
    truth: Annotation, found: Detections, threshold: float
) -> tuple[Bool[np.ndarray, "found"], Bool[np.ndarray, "found"]]:
    """Which detections of one image are hits, and which are ignored."""
    hit, ignored = np.zeros(len(found.scores), bool), truth.get_unverified_mask(found.labels)
    pairs = close_pairs(truth, found, overlap, np.nextafter(threshold, 1))
    own, other, values = map(np.concatenate, zip(*pairs, strict=True))
    # VOC has no crowds. As in COCO, a miss that lies mostly inside one is ignored.
    ignored[own[truth.crowd[other]]] = True

    # A detection looks only at the object that it overlaps most, even one that is already taken.
    order = np.lexsort((-values, own))
    order = order[~truth.crowd[other[order]]]
    nearest = order[np.unique(own[order], return_index=True)[1]]
    claims = nearest[~truth.difficult[other[nearest]]]
    hit[own[claims[np.unique(other[claims], return_index=True)[1]]]] = True
    ignored[own[nearest[truth.difficult[other[nearest]]]]] = True
    return hit, ignored & ~hit
