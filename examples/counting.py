"""How well a detector counts, as a metric with intervals and verdicts of its own.

yolojax sweep --vary=eval.iou=0.3,0.6 --config.eval.metric=examples/counting.py:CountError --workdir=STUDY
yolojax compare STUDY --metric=minus_count_error
"""

from dataclasses import dataclass

from yolojax.metrics.custom import Metric


@dataclass(frozen=True)
class CountError(Metric):
    """The mean gap between the numbers of confident detections and of objects in an image."""

    score: float = 0.25

    higher_is_better = False

    def measure(self, truth, found):
        return abs((found.scores > self.score).sum() - (~truth.ignored).sum()), 1

    def summarize(self, totals):
        return {"count_error": totals[0] / totals[1]}
