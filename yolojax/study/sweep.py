"""`yolojax.sweep`, which runs the trials of an experiment that have not finished yet."""

import logging
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypedDict

from yolojax import filesystem
from yolojax.config.data_readers import DatasetCache
from yolojax.config.keys import validate_setting
from yolojax.data.groups import describe_groups
from yolojax.errors import InputError
from yolojax.runtime.allocator import keep_freed_memory
from yolojax.runtime.devices import describe_hardware
from yolojax.store.run_directory import RunDirectory
from yolojax.study.analysis.comparison import compare
from yolojax.study.arms import Arm
from yolojax.study.example_images import store_example_images
from yolojax.study.experiment import Experiment, load_experiment
from yolojax.study.latency import plan_latency_job
from yolojax.study.manifest import write_manifest
from yolojax.study.progress import Progress
from yolojax.study.request import build_request, choose_default_seed_count, read_stored_request
from yolojax.study.results import EXAMPLE_IMAGES_FILE, MANIFEST, read_manifest, read_study
from yolojax.study.runners import Runner
from yolojax.study.scheduler import SweepScheduler, group_trials
from yolojax.study.trial_groups import run_groups
from yolojax.study.trials import Trial, find_training_trials
from yolojax.study.wandb_logger import Project, StudyMetadata, WandbLogger
from yolojax.training.callbacks import Callback, require_read_only_callbacks
from yolojax.training.cost_estimate import CostEstimator
from yolojax.training.recorded_choices import describe_kept_choices

log = logging.getLogger(__name__)


class ArmOutline(TypedDict):
    name: str
    trials: int
    to_run: int


class SweepOutline(TypedDict):
    """The result of a dry run. Each cost holds the fields of `Cost`."""

    arms: list[ArmOutline]
    programs: list[int]  # The number of trials in each group that is certain to run.
    cost: dict[str, float | str]
    cost_at_most: dict[str, float | str] | None  # If `until` settles no arm early.


def sweep(
    experiment: Experiment | str | os.PathLike[str] | None = None,
    workdir: filesystem.PathLike | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    seeds: int | None = None,
    data: Sequence[filesystem.PathLike] | filesystem.PathLike = (),
    folds: int | None = None,
    until: float | None = None,
    trials: int | None = None,
    runner: Runner | None = None,
    callbacks: Sequence[Callback] = (),
    wandb: Project | None = None,
    dry_run: bool = False,
    command: str | None = None,
) -> dict[str, Any]:
    """Trains every arm with every seed, and returns their comparison. A `dry_run` returns a `SweepOutline` instead.

    Without an `experiment`, it resumes the study in `workdir`. `seeds`, `data`, `folds`, `until` and `trials`
    replace the experiment's or the study's. Trials run in this process, observed by `callbacks`, unless a `runner` is
    given. `command` is recorded for the report.
    """
    keep_freed_memory()
    if workdir is None:
        raise InputError("sweep needs a workdir.")
    study, open_dataset = filesystem.resolve_path(workdir), DatasetCache()
    if RunDirectory(study).record_file.exists():
        raise InputError(f"{study}: holds a run, not a study. Choose another workdir.")
    if (study / MANIFEST).exists() and not read_manifest(study).get("resumable", True):
        raise InputError(
            f"{study}: began under yolojax 0.3 or earlier, whose training this release cannot repeat. `compare` and"
            " `report` open it. For further runs, sweep in a new workdir."
        )
    overrides = dict(overrides or {})
    sources = [data] if isinstance(data, str | os.PathLike) else list(data)
    sources += [overrides.pop("data.source")] if "data.source" in overrides else []
    sources = [validate_setting("data.source", source) for source in sources]
    arguments = {"seeds": seeds, "sources": sources or None, "folds": folds, "until": until, "trials": trials}
    budget_changes = {name: value for name, value in arguments.items() if value is not None}
    hardware = runner.hardware if runner else describe_hardware()
    if not all(callback.observes_groups for callback in callbacks):
        hardware = hardware._replace(core_count=1)  # So that a CPU trains one run at a time.
    if experiment is None:
        request = read_stored_request(study, overrides, budget_changes, command)
    else:
        loaded = experiment if isinstance(experiment, Experiment) else load_experiment(experiment)
        request = build_request(loaded, overrides, budget_changes, command, choose_default_seed_count(study, hardware))
    budget = replace(request.budget, sources=[open_dataset(source).source for source in request.budget.sources])
    scheduler = SweepScheduler(request.setups, budget, study, open_dataset, hardware, explicit_keys=overrides)
    arms = scheduler.design.arms
    require_read_only_callbacks(callbacks)
    if dry_run:
        log.info("All arms passed their checks. Timing a few steps for the estimate.")
        return dict(_outline_sweep(scheduler))

    def record_study() -> str:
        (study / EXAMPLE_IMAGES_FILE).unlink(missing_ok=True)  # It describes the previous arms and seeds.
        return write_manifest(study, request._replace(budget=budget), arms, scheduler.seed_counts, scheduler.looks)

    if wandb:
        wandb.require_login()
    with filesystem.lock_directory(study):
        _log_messages_once(arms)
        for goal, round_trials in scheduler.iterate_rounds():
            for trial in (trial for trial in round_trials if trial.done):
                RunDirectory(trial.directory).record_data_source(open_dataset(trial.config.data.source).source)
            if not (pending := [trial for trial in round_trials if not trial.done]):
                continue
            study_id, pending_arms = record_study(), [trial.arm for trial in pending]
            progress = Progress(goal, [trial.arm for trial in round_trials], pending_arms, scheduler.settled)
            observers = () if runner else callbacks
            pending = [_attach_loggers(trial, progress, observers, wandb, study_id) for trial in pending]
            stages = [group_trials(stage) for stage in _partition_by_checkpoint_reuse(pending) if stage]
            if runner:
                for groups in stages:
                    runner(groups)
            else:
                run_groups(stages, open_dataset, compiles_ahead=hardware.is_accelerator)
        record_study()
        results = read_study(study)
        store_example_images(results, arms)
        seed_trials = [trial for arm in arms for trial in arm.list_trials(scheduler.seed_counts[arm.name])]
        if job := plan_latency_job(results, seed_trials):
            log.info("Timing the arms in alternation.")
            runner([job]) if runner else job.run(open_dataset)
    return dict(compare(study))


def _log_messages_once(arms: Sequence[Arm]) -> None:
    """Logs the kept choices, the groups and the warnings of `arms`, once for each data set."""
    messages = []
    for arm in arms:
        plan = arm.select_candidate().plan
        notes = *describe_kept_choices(plan.kept_choices), *describe_groups((plan.data.train, plan.data.eval))
        messages += [(logging.INFO, arm.block.data, note) for note in notes]
        messages += [(logging.WARNING, arm.block.data, warning) for warning in plan.warnings]
    for level, data, message in dict.fromkeys(messages):
        log.log(level, "%s", f"In {data}: {message}" if data else message)


def _attach_loggers(
    trial: Trial, progress: Progress, callbacks: Sequence[Callback], wandb: Project | None, study_id: str
) -> Trial:
    metadata = StudyMetadata(filesystem.resolve_path(trial.study).name, study_id, trial.arm, trial.data, trial.fold)
    loggers = [WandbLogger(wandb, trial.name, metadata)] if wandb else []
    return replace(trial, progress=progress, callbacks=[*callbacks, *loggers])


def _partition_by_checkpoint_reuse(trials: Sequence[Trial]) -> list[list[Trial]]:
    """Splits `trials` into those that train, and those that can then copy the checkpoint of one that did."""
    first = find_training_trials(trials)
    return [[trial for trial in trials if (first[trial.training_key] is trial) == trains] for trains in (True, False)]


def _outline_sweep(scheduler: SweepScheduler) -> SweepOutline:
    """Counts the trials of the rounds that are certain to run, and estimates their cost.

    Where a round depends on scores that do not exist yet, the first candidates stand for the best ones.
    """
    trials, rounds = [], []
    for _, round_trials in scheduler.iterate_rounds():
        trials += round_trials
        rounds.append([trial for trial in round_trials if not trial.done])
        if rounds[-1] and not round_trials[0].tuning:
            break
    pending = [trial for round_trials in rounds for trial in round_trials]
    trial_counts, pending_counts = (Counter(trial.arm for trial in listed) for listed in (trials, pending))
    arms = [
        ArmOutline(name=name, trials=trial_counts[name], to_run=pending_counts[name]) for name in scheduler.seed_counts
    ]
    programs = [len(group.trials) for round_trials in rounds for group in group_trials(round_trials)]

    get_plan = scheduler.design.get_plan
    certain, possible = [(trial.training_key, get_plan(trial)) for trial in pending], []
    for arm in scheduler.design.arms if pending else ():
        seed_count = scheduler.seed_counts[arm.name]
        if arm.name not in scheduler.settled:
            trial = scheduler.assign_group_sizes(arm.list_trials(seed_count))[0]
            possible += [
                ((trial.training_key, index), get_plan(trial)) for index in range(seed_count, scheduler.budget.seeds)
            ]
    estimate_cost = CostEstimator()
    max_cost = estimate_cost(certain + possible)._asdict() if possible else None
    return {"arms": arms, "programs": programs, "cost": estimate_cost(certain)._asdict(), "cost_at_most": max_cost}
