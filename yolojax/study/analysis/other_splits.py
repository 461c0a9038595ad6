"""A study's results on another split than its sweep's. Each run stores those scores beside its summary."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from yolojax import filesystem
from yolojax.errors import InputError
from yolojax.store.schemas import SplitScores, Summary
from yolojax.study.results import BlockResult, RunResult, Study, list_blocks

log = logging.getLogger(__name__)


def score_study(
    study: Study, split: str | None, data: filesystem.PathLike | None, overrides: Mapping[str, Any], *, trust_code: bool
) -> Study:
    """Returns `study` on `split`, and first scores the runs that lack current scores.

    `data` names data that has moved.
    """
    if not split:
        if data or overrides:
            raise InputError(f"{study.path}: is a study, for which --data and data.skip_bad need --split.")
        return study
    if split in list_own_splits(study) and not data:
        return study
    _require_independent_split(study, split, has_data=bool(data))
    from yolojax.study.split_scoring import update_split_scores  # Not at the top: it imports JAX.

    update_split_scores(study, split, data, overrides, trust_code=trust_code)
    return select_split(study, split)


def list_own_splits(study: Study) -> list[str]:
    """Returns the names of the splits that the sweep scored."""
    return list(dict.fromkeys(record["scoring"]["data.eval_split"] for record in study.manifest["arms"]))


def list_other_splits(study: Study) -> list[str]:
    """Returns the further splits that all finished runs of `study` have stored scores for."""
    stored = [run.directory.read_split_scores() for _, run in study.started_runs if run.summary]
    splits = dict.fromkeys(split for scores in stored for split in scores if [split] != list_own_splits(study))
    for split in (incomplete := [split for split in splits if not all(split in scores for scores in stored)]):
        log.warning("Not all runs have been scored on split %s, so it is left out. Give --split=%s.", split, split)
    return [split for split in splits if split not in incomplete]


def select_split(study: Study, split: str) -> Study:
    """Returns `study` with the stored scores of `split`, which each of its finished runs must have."""

    def convert_block(block: BlockResult) -> BlockResult:
        scores = {run.name: run.directory.read_split_scores()[split] for run in block.runs if run.summary}
        runs = [
            replace(run, summary=_merge_scores(run.summary, scores[run.name])) if run.summary else run
            for run in block.runs
        ]
        record, first = block.record.copy(), next(iter(scores.values()), None) or any_scores[block.record["data"]]
        record["scoring"], record["cautions"] = record["scoring"] | first["scoring"], first["cautions"]
        return BlockResult(record, runs)

    finished: dict[str, RunResult] = {
        block.record["data"]: run for _, block in list_blocks(study.arms) for run in block.runs if run.summary
    }
    any_scores = {data: run.directory.read_split_scores()[split] for data, run in finished.items()}
    arms = [replace(arm, blocks=list(map(convert_block, arm.blocks))) for arm in study.arms]
    return replace(study, arms=arms, original=study)


def _merge_scores(summary: Summary, scores: SplitScores) -> Summary:
    merged = summary.copy()
    merged.update(
        scoring=summary["scoring"] | scores["scoring"],
        metrics=scores["metrics"],
        diagnostics={**summary["diagnostics"], "images_at_limit": scores["images_at_limit"]},
        precision_curves=scores["precision_curves"],
        resampled=scores["resampled"],
        cautions=scores["cautions"],
        class_terms=scores["class_terms"],
    )
    return merged


def _require_independent_split(study: Study, split: str, *, has_data: bool) -> None:
    manifest, data_sets = study.manifest, study.arms[0].data_sets
    if manifest["folds"]:
        raise InputError(
            f"{study.path}: has folds, whose intervals assume that each is scored on its own images. For"
            " --split, sweep without --folds."
        )
    if any(setup["tuned"] and setup["settings"]["data.tune_split"] == split for setup in manifest["setups"]):
        raise InputError(f"{study.path}: was tuned on split {split!r}, whose scores would therefore be too high.")
    if has_data and len(data_sets) > 1:
        raise InputError(f"{study.path}: has several data sets. If they have moved, give them to `sweep` as --data.")
    for data in data_sets:
        if not any(run.summary for arm in study.arms for run in arm.select_data_set(data).runs):
            raise InputError(f"{study.path}: has no finished run on {data} to score.")
