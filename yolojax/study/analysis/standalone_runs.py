"""Runs and COCO results files that belong to no study, as arms to compare."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from yolojax import filesystem
from yolojax.config.keys import filter_by_scope
from yolojax.config.schema import KeyScope, flatten_config
from yolojax.config.user_code import compute_stored_digests
from yolojax.errors import InputError
from yolojax.store.run_directory import RunDirectory
from yolojax.store.schemas import ArmRecord
from yolojax.study.results import ArmResult, BlockResult, RunResult, list_environment_warnings

SEEDLESS_WARNING = (
    "There are no seeds to compare, so an interval covers only the choice of evaluation images. A verdict is about"
    " these very models. It does not say that training again would rank them alike."
)


class ModelScores(NamedTuple):
    summaries: dict[str, Any]  # By path, the scoring, metrics, resamples and diagnostics of a run's summary.
    data: str
    synthetic: bool


def load_arms(
    paths: Sequence[filesystem.PathLike],
    data: filesystem.PathLike | None,
    split: str | None,
    overrides: Mapping[str, Any],
    *,
    trust_code: bool,
) -> tuple[list[ArmResult], list[str]]:
    """Returns arms for `paths`, and warnings. Runs that differ only in seed form an arm, if every arm has several."""
    names = list(map(str, paths))
    runs = {name: RunDirectory(name) for name in names if not filesystem.resolve_path(name).is_file()}
    ids = [runs[name].read_record()["id"] if name in runs else filesystem.resolve_path(name) for name in names]
    if duplicates := [name for name, id_ in zip(names, ids, strict=True) if ids.count(id_) > 1]:
        raise InputError(f"{duplicates[0]} and {duplicates[1]} are one and the same. A copy is no further evidence.")
    if unfinished := [name for name, run in runs.items() if not run.is_complete()]:
        raise InputError(f"{unfinished[0]}: has not finished, or has diverged, and so cannot be compared.")

    stored_scores = None if data or split or len(runs) < len(names) else _read_stored_scores(runs)
    scores = stored_scores or _score_models(names, data, split, overrides, run_names=runs, trust_code=trust_code)
    seeds = {name: run.read_record()["config"]["seed"] for name, run in runs.items()}
    models, by_identity = [], defaultdict(list)
    for name in names:
        models.append(RunResult(seeds.get(name, 0), name, RunDirectory(name), "finished", "", scores.summaries[name]))
        by_identity[_compute_arm_identity(runs[name]) if name in runs else name].append(models[-1])
    counts = Counter(seeds.values())  # The most common seeds come first, so that equal seeds are paired.
    groups = [sorted(group, key=lambda model: (-counts[model.seed], model.seed)) for group in by_identity.values()]
    seeds_by_group = [tuple(model.seed for model in group) for group in groups]
    warnings = list_environment_warnings(list(runs.values()))
    if len(groups) < 2 or not all(1 < len(group_seeds) == len(set(group_seeds)) for group_seeds in seeds_by_group):
        groups, warnings = [[model] for model in models], [SEEDLESS_WARNING, *warnings]
    elif len(set(seeds_by_group)) > 1:
        warnings.insert(0, "The arms' seeds differ. Equal ones are paired, then others, as far as both arms have any.")
    return [_make_arm(group, scores) for group in groups], warnings


def _read_stored_scores(runs: dict[str, RunDirectory]) -> ModelScores | None:
    """Returns None unless all `runs` have summaries of the same images. It loads neither data nor networks."""
    summaries = {name: summary for name, run in runs.items() if (summary := run.read_summary())}
    get_image_set = itemgetter("fingerprint", "photos", "data.group")
    if len(summaries) < len(runs) or len({get_image_set(summary["scoring"]) for summary in summaries.values()}) > 1:
        return None
    record = next(iter(runs.values())).read_record()
    return ModelScores(summaries, filesystem.get_data_name(record["config"]["data"]["source"]), record["synthetic"])


def _score_models(
    names: Sequence[str],
    data: filesystem.PathLike | None,
    split: str | None,
    overrides: Mapping[str, Any],
    *,
    run_names: Collection[str],
    trust_code: bool,
) -> ModelScores:
    from yolojax.inference.evaluation import Evaluation, score_results, score_run  # Not at the top: it imports JAX.

    evaluations: dict[str, Evaluation] = {}
    for name in run_names:
        evaluations[name] = score_run(name, data, split, overrides=overrides, trust_code=trust_code)
    for name in (name for name in names if name not in run_names):
        first = next(iter(evaluations.values()), None)
        dataset_and_split = (first.dataset, first.split) if first else (data, split)
        evaluations[name] = score_results(name, *dataset_and_split, overrides=overrides)
    first_name, first = next(iter(evaluations.items()))
    for name, evaluation in evaluations.items():
        if not evaluation.split.is_like(first.split):
            raise InputError(f"{first_name} and {name} would be scored on different images. Give --data and --split.")
        if evaluation.photos != first.photos:
            raise InputError(f"{first_name} and {name} group these images differently. They need one data.group.")
    summaries = {name: evaluation.summary() for name, evaluation in evaluations.items()}
    return ModelScores(summaries, filesystem.get_data_name(first.dataset.source), first.dataset.synthetic)


def _compute_arm_identity(run: RunDirectory) -> str:
    """Returns a string that is equal for runs that differ only in their seed."""
    record = run.read_record()
    settings = filter_by_scope(flatten_config(record["config"]), KeyScope.TRAINING, KeyScope.INFERENCE) | {"seed": None}
    starts = [start and start["weights_sha256"] for start in (record["trunk"], record["init"])]
    code = compute_stored_digests(record)
    identity = settings, starts, code, record.get("resumable", True), record.get("fingerprint", record["id"])
    return json.dumps(identity, sort_keys=True)


def _make_arm(runs: list[RunResult], scores: ModelScores) -> ArmResult:
    name, summary = runs[0].name, scores.summaries[runs[0].name]
    record = ArmRecord(
        name=name, settings={"model": name}, data=scores.data, synthetic=scores.synthetic, fold=None, tuned={},
        tuning=[], scoring=summary["scoring"], cautions=summary["cautions"], runs=[],
    )  # fmt: skip
    return ArmResult(name, record["settings"], [BlockResult(record, runs)])
