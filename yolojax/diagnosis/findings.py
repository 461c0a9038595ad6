"""All that is known about why one run fails on one split."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from yolojax.data.dataset import Dataset
from yolojax.diagnosis.mistakes import (
    Confusion,
    FalsePositive,
    Miss,
    find_confusions,
    find_false_positives,
    find_misses,
)
from yolojax.errors import InputError
from yolojax.filesystem import PathLike
from yolojax.inference.evaluation import RunEvaluation, score_run
from yolojax.metrics.scores import Scores
from yolojax.store.run_directory import RunDirectory

PERCENTILES = 2.5, 97.5


@dataclass(frozen=True)
class Findings:
    folder: RunDirectory
    evaluation: RunEvaluation
    gains: dict[str, float]  # In AP50, by kind of error, the largest first.
    resampled: dict[str, np.ndarray]  # The same, on each resample of the images that holds an object.
    misses: list[Miss]
    false_positives: list[FalsePositive]
    confusions: list[Confusion]
    scoring_flags: dict[str, Any]  # The values of the flags that selected the scored images, by name.

    def interval(self, kind: str) -> tuple[float, float]:
        """Over the choice of images."""
        low, high = np.percentile(self.resampled[kind], PERCENTILES).tolist()
        return low, high

    def is_larger(self, kind: str, other: str) -> bool:
        return bool(np.percentile(self.resampled[kind] - self.resampled[other], PERCENTILES[0]) > 0)


def resample_gains(scores: Scores, photos: Sequence[Sequence[int]]) -> dict[str, Float[np.ndarray, "resamples"]]:
    """The bootstrap of each kind's gain, plus normal noise with the variance that it misses in rare classes."""
    class_terms, resampled = scores.compute_class_terms(photos)["errors"], {}
    for kind, values in scores.resampled_errors(photos).items():
        noise = np.random.default_rng(0).normal(size=(len(values), len(class_terms[kind])))  # The same for all kinds.
        gains = np.array(values, float) + noise @ class_terms[kind]
        resampled[kind] = gains[~np.isnan(gains)].clip(0, 1)
    return resampled


def diagnose(
    run: PathLike,
    data: PathLike | Dataset | None,
    split: str | None,
    *,
    overrides: Mapping[str, Any] | None = None,
    trust_code: bool,
) -> Findings:
    """Scores `run` on `split` of `data`, with the config keys in `overrides`, and classifies its errors."""
    evaluation = score_run(run, data, split, overrides=overrides, trust_code=trust_code)
    scores = evaluation.scores
    if scores.metrics["AP50"] is None:
        raise InputError(f"{evaluation.dataset.source}: split {evaluation.split.name!r} has no objects to find.")
    gains = dict(sorted(scores.metrics["errors"].items(), key=lambda item: -item[1]))
    resampled = resample_gains(scores, evaluation.photos)
    mistakes = find_misses(evaluation), find_false_positives(evaluation), find_confusions(evaluation)
    scoring_flags = {"data": evaluation.dataset.source if data else None, "split": split}
    scoring_flags |= {f"config.{key}": str(value) for key, value in (overrides or {}).items()}
    return Findings(RunDirectory(run), evaluation, gains, resampled, *mistakes, scoring_flags)
