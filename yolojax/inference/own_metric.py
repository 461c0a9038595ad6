"""Building the metric that `eval.metric` names, and trying it before it is needed."""

import re

import numpy as np

from yolojax.config.components import Code, ComponentRegistry
from yolojax.config.resolved import ResolvedConfig
from yolojax.data.dataset import Sample
from yolojax.metrics.custom import Metric, resampler
from yolojax.metrics.names import PRECISIONS, RECALLS
from yolojax.records import Detections

METRIC = ComponentRegistry("eval.metric", Metric)

# A metric's figures stand beside these in results and rows.
TAKEN = re.compile(
    "|".join(PRECISIONS + RECALLS)
    + r"|OKS_AP\d*|accuracy|IoU|per_class|per_threshold|added_metrics|split|images\w*|step|trained_on|limits|warnings"
    + r"|synthetic|unmatched|diagnostics|workdir|weights_sha256|loss(_\w+)?|learning_rate|objects|unassigned|positives"
    + r"|unreachable|errors|rows|threshold|\w*seconds_per_step"
)


def build_metric(config: ResolvedConfig, code: Code, sample: Sample) -> Metric | None:
    """It is tried on `sample`, with every object found and with none."""
    if metric := METRIC.build(config, code):
        truth = sample.annotation
        perfect = Detections(truth.boxes, np.ones(len(truth.labels), np.float32), truth.labels, truth.landmarks)
        with METRIC.wrap_errors(config):
            names = resampler(metric, [truth, truth], [perfect, perfect.only(slice(0))])(np.ones((1, 2)))
            if taken := [name for name in names if TAKEN.fullmatch(name)]:
                raise ValueError(f"the name {taken[0]!r} is already that of another figure")
    return metric
