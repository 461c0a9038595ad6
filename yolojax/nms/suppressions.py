"""The ways to suppress overlaps, as components that a config can name."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from yolojax.nms.felzenszwalb import felzenszwalb_nms
from yolojax.nms.greedy import nms
from yolojax.nms.kept import Boxes, Kept, Scores, Threshold, best_pair, best_pairs
from yolojax.nms.soft import soft_nms


class Limits(NamedTuple):
    score: Threshold
    iou: Threshold
    max_detections: int
    sigma: float  # Soft-NMS's.


class Suppression(ABC):
    @abstractmethod
    def __call__(self, boxes: Boxes, scores: Scores, limits: Limits) -> Kept:
        """Gives `limits.max_detections` rows for each image. `best_pairs` makes them from any lowered scores."""


@dataclass(frozen=True)
class Greedy(Suppression):
    def __call__(self, boxes: Boxes, scores: Scores, limits: Limits) -> Kept:
        return nms(boxes, scores, *limits[:3])


@dataclass(frozen=True)
class UnrolledGreedy(Suppression):
    """What `greedy` stands for in an ONNX file."""

    def __call__(self, boxes: Boxes, scores: Scores, limits: Limits) -> Kept:
        return nms(boxes, scores, *limits[:3], unrolled=True)


@dataclass(frozen=True)
class Soft(Suppression):
    def __call__(self, boxes: Boxes, scores: Scores, limits: Limits) -> Kept:
        return soft_nms(boxes, scores, *limits)


@dataclass(frozen=True)
class SoftLinear(Suppression):
    def __call__(self, boxes: Boxes, scores: Scores, limits: Limits) -> Kept:
        return soft_nms(boxes, scores, *limits[:3], sigma=None)


@dataclass(frozen=True)
class Felzenszwalb(Suppression):
    def __call__(self, boxes: Boxes, scores: Scores, limits: Limits) -> Kept:
        return felzenszwalb_nms(boxes, scores, *limits[:3])


@dataclass(frozen=True)
class BestPair(Suppression):
    def __call__(self, boxes: Boxes, scores: Scores, limits: Limits) -> Kept:
        return best_pair(boxes, scores, *limits[:3])


@dataclass(frozen=True)
class NoSuppression(Suppression):
    def __call__(self, boxes: Boxes, scores: Scores, limits: Limits) -> Kept:
        return best_pairs(boxes, scores, *limits[:3])


SUPPRESSIONS = {
    "greedy": Greedy,
    "soft": Soft,
    "soft_linear": SoftLinear,
    "felzenszwalb": Felzenszwalb,
    "best": BestPair,
    "none": NoSuppression,
}
