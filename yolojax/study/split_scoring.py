"""Scores the stored weights of a study's runs on a further split."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from yolojax import filesystem
from yolojax.config.data_readers import DatasetCache
from yolojax.errors import InputError
from yolojax.inference.detector import load
from yolojax.inference.evaluation import RunEvaluation, open_scored_split, score_run
from yolojax.store.schemas import SplitScores, Summary
from yolojax.study.experiment import format_directory_name
from yolojax.study.results import RunResult, Study

log = logging.getLogger(__name__)


def update_split_scores(
    study: Study, split: str, data: filesystem.PathLike | None, overrides: Mapping[str, Any], *, trust_code: bool
) -> None:
    """Stores the scores on `split` of each finished run that has none, or has them for other images or labels."""
    open_dataset = DatasetCache()
    for name in study.arms[0].data_sets:
        fingerprints = {}
        for arm in study.arms:
            if runs := [run for run in arm.select_data_set(name).runs if run.summary]:
                fingerprints[arm.name] = _update_runs(runs, split, data, overrides, open_dataset, trust_code=trust_code)
        if len(set(fingerprints.values())) > 1:
            raise InputError(f"{study.path}: its arms would be scored on different images of split {split!r}.")


def _update_runs(
    runs: Sequence[RunResult],
    split: str,
    data: filesystem.PathLike | None,
    overrides: Mapping[str, Any],
    open_dataset: DatasetCache,
    *,
    trust_code: bool,
) -> str:
    """`runs` are one arm's on one data set. Returns the fingerprint of their split."""
    stored = [run.directory.read_split_scores().get(split) for run in runs]
    stored_fingerprints = [scores and scores["scoring"]["fingerprint"] for scores in stored]
    try:
        detector = load(runs[0].directory.path, overrides=overrides, trust_code=trust_code)
        dataset = open_dataset(str(data or detector.config.data.source))
    except InputError as error:
        if data or None in stored_fingerprints or len(set(stored_fingerprints)) > 1:
            raise
        log.info("Using the stored scores of %s, which cannot be checked against the data: %s", runs[0].name, error)
        return str(stored_fingerprints[0])
    _, images = open_scored_split(detector, runs[0].directory, dataset, split)
    for run, fingerprint in zip(runs, stored_fingerprints, strict=True):
        if run.summary and fingerprint != images.fingerprint:
            log.info("Scoring %s.", run.name)
            evaluation = score_run(run.directory.path, dataset, split, overrides=overrides, trust_code=trust_code)
            path = run.directory.split_scores / f"{format_directory_name({'split': split})}.json"
            filesystem.write_json(path, _serialize_scores(split, run.summary, evaluation))
    return images.fingerprint


def _serialize_scores(split: str, summary: Summary, evaluation: RunEvaluation) -> SplitScores:
    scores = evaluation.summary()
    return SplitScores(
        split=split,
        weights_sha256=summary["weights_sha256"],
        summary_scoring=summary["scoring"],
        scoring=scores["scoring"] | {"fingerprint": evaluation.split.fingerprint},
        metrics=scores["metrics"],
        images_at_limit=evaluation.images_at_limit,
        precision_curves=evaluation.scores.precision_curves(),
        resampled=scores["resampled"],
        cautions=scores["cautions"],
        class_terms=scores["class_terms"],
    )
