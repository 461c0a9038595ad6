"""Writes study.json, which lists the runs of a study.

It lists only what the last sweep requested, so a study never mixes the arms of two sweeps.
"""

import os
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from etils import epath

from yolojax import filesystem
from yolojax.config.user_code import record_missing_modules
from yolojax.store.run_directory import RunDirectory
from yolojax.store.schemas import FORMAT, ArmRecord, InterimAnalysis, Manifest, RunEntry, StoredSetup, TuningRecord
from yolojax.store.sources import serialize_modules, serialize_texts
from yolojax.study.arms import Arm, Candidate
from yolojax.study.request import Request
from yolojax.study.results import MANIFEST, read_manifest
from yolojax.study.trials import Trial


def write_manifest(
    study: epath.Path, request: Request, arms: Sequence[Arm], seeds: Mapping[str, int], looks: list[InterimAnalysis]
) -> str:
    """Returns the study's id, which never changes. `seeds` holds each arm's number of scheduled seeds."""
    path = study / MANIFEST
    empty = {"id": uuid.uuid4().hex[:16], "arms": [], "left_out": []}
    previous: Any = read_manifest(study) if path.exists() else empty

    records, budget = [build_arm_record(study, arm, seeds[arm.name]) for arm in arms], request.budget
    excluded = _list_run_directories(previous["arms"]).union(previous["left_out"]) - _list_run_directories(records)
    manifest = Manifest(
        yolojax_format=FORMAT,
        id=previous["id"],
        command=request.command,
        files=request.files,
        seeds=budget.seeds,
        sources=budget.sources,
        folds=budget.folds,
        until=budget.until,
        trials=budget.trials,
        looks=looks,
        arms=records,
        setups=[_serialize_setup(entry) for arm in arms if arm.block == arms[0].block for entry in arm.requested],
        left_out=[directory for directory in sorted(excluded) if (study / directory).exists()],
    )
    for arm in arms:
        for trial in (*arm.tuning_trials, *arm.list_trials(seeds[arm.name])):
            record_missing_modules(RunDirectory(trial.directory), trial.code)
    filesystem.write_json(path, manifest)
    return previous["id"]


def build_arm_record(study: epath.Path, arm: Arm, seed_count: int) -> ArmRecord:
    selected, trials = arm.select_candidate(), arm.list_trials(seed_count)
    tuning: list[TuningRecord] = [
        {
            "settings": candidate.setup["tuned"],
            "AP": trial.read_score(),
            "length_divisor": length_divisor,
            "run": _build_run_entry(study, trial),
            "failure": RunDirectory(trial.directory).read_failure(),
        }
        for candidate in arm.candidates
        for length_divisor, trial in candidate.tuning_trials.items()
    ]
    edge_warnings = [
        f"Tuning chose {key}={selected.setup['tuned'][key]}, at the edge of those tried. A better one may lie beyond."
        for key in arm.extrapolate_edges()
    ]
    return ArmRecord(
        name=arm.name,
        settings=dict(arm.settings),
        data=trials[0].data,
        synthetic=selected.plan.data.dataset.synthetic,
        fold=arm.block.fold,
        tuned=selected.setup["tuned"],
        tuning=tuning,
        scoring=selected.plan.identity.scoring,
        cautions=[*selected.plan.data_warnings, *edge_warnings],
        runs=[_build_run_entry(study, trial) for trial in trials],
    )


def _build_run_entry(study: epath.Path, trial: Trial) -> RunEntry:
    return {"seed": trial.config.seed, "name": trial.name, "folder": os.path.relpath(trial.directory, str(study))}


def _list_run_directories(records: Sequence[ArmRecord]) -> set[str]:
    return {run["folder"] for record in records for run in record["runs"]}


def _serialize_setup(candidate: Candidate) -> StoredSetup:
    """Returns `candidate`'s setup with absolute sources and its code, and without the split of its fold."""
    plan, setup = candidate.plan, candidate.setup
    settings = plan.requested.to_settings() | plan.sources | {"data.eval_split": setup["settings"]["data.eval_split"]}
    code, modules = serialize_texts(plan.code), serialize_modules(plan.code)
    return StoredSetup(varied=setup["varied"], tuned=setup["tuned"], settings=settings, code=code, modules=modules)
