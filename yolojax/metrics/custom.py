"""A user's own metric. It is made of sums over images, so it gets resamples and intervals as AP does."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from yolojax.metrics.ranking import ImageCounts
from yolojax.records import Annotation, Detections


class Metric(ABC):
    @property
    @abstractmethod
    def higher_is_better(self) -> bool:
        """If not, NAME is reported negated, as `minus_NAME`. A verdict of `better` always means higher."""

    @abstractmethod
    def measure(self, truth: Annotation, found: Detections) -> ArrayLike:
        """A few numbers for one image, which add up over images. `found` holds all down to `eval.score`."""

    @abstractmethod
    def summarize(self, totals: Float[np.ndarray, "numbers"]) -> Mapping[str, float]:
        """Named figures, from the sums of those numbers."""


def resampler(
    metric: Metric, truths: Sequence[Annotation], found: Sequence[Detections]
) -> Callable[[ImageCounts], dict[str, np.ndarray]]:
    measured = np.array([np.ravel(metric.measure(*image)) for image in zip(truths, found, strict=True)], float)
    prefix, sign = ("", 1) if metric.higher_is_better else ("minus_", -1)

    def score(counts: ImageCounts) -> dict[str, np.ndarray]:
        with np.errstate(divide="ignore", invalid="ignore"):  # A resample may hold nothing to measure.
            figures = list(map(metric.summarize, counts @ measured))
        return {prefix + name: sign * np.array([one[name] for one in figures], float) for name in figures[0]}

    return score
