"""Plans the trials of a study's setups, so that every input error is raised before the first trial trains."""

import math
import os
from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import groupby

from etils import epath

from yolojax import filesystem
from yolojax.config.keys import RequestedConfig, filter_by_scope, validate_setting
from yolojax.config.schema import KeyScope, Settings
from yolojax.data.cutting.sizing import UNIT
from yolojax.data.dataset import Dataset
from yolojax.errors import InputError
from yolojax.records import Size
from yolojax.store.run_directory import RunDirectory
from yolojax.store.schemas import RunRecord, SetupRecord
from yolojax.study import tuning
from yolojax.study.arms import Arm, Block, Candidate, format_arm_name
from yolojax.study.comparability import require_comparable_arms, require_distinct_data
from yolojax.study.experiment import format_block_label, format_directory_name, format_settings, format_value
from yolojax.study.results import list_started_runs, read_precision
from yolojax.study.search import plan_rungs
from yolojax.study.trials import Trial
from yolojax.training.plan import Plan, plan_run
from yolojax.training.recorded_choices import (
    FLIP_KEY,
    GROUP_KEY,
    POOL_KEY,
    PROGRAM_KEY,
    SIZE_KEYS,
    find_recorded_choices,
)


class Design:
    """Every arm in every block. The first `seed_count` seeds are planned at once, and later ones on demand."""

    def __init__(
        self,
        setups: Sequence[SetupRecord],
        blocks: Sequence[Block],
        seed_count: int,
        study: epath.Path,
        open_dataset: Callable[[str], Dataset],
        explicit_keys: Collection[str] = (),
        *,
        is_search: bool = False,
    ) -> None:
        candidate_count = sum(setup["varied"] == setups[0]["varied"] for setup in setups)
        self._rungs = plan_rungs(candidate_count) if is_search else []
        self.program_plans: list[Plan] = []  # One for each value of `Trial.program`.
        self._programs: dict[Hashable, int] = {}
        self._plans_by_setup: dict[Hashable, Plan] = {}
        self._study, self._open_dataset, self._seed_count = study, open_dataset, seed_count
        precisions = {setup["settings"]["train.precision"] for setup in setups}
        precision = read_precision(study) if precisions == {"auto"} else None
        self._study_choices = {"train.precision": precision} if precision else {}
        self._explicit_keys = explicit_keys
        self._records = {block: self._read_records(setups, block) for block in blocks}
        self._shared_sizes: dict[Hashable, Size] = {}
        self.arms = [arm for block in blocks for arm in self._plan_block(setups, block)]
        first_arms = [arm for arm in self.arms if arm.name == self.arms[0].name]
        require_distinct_data([(arm.block.source, arm.requested[0].plan) for arm in first_arms])

    def plan_next_tuning_round(self, arm: Arm) -> list[Trial]:
        """Returns the further tuning trials that the scores of `arm` call for."""
        return self._promote_candidates(arm) if self._rungs else self._extend_tuning_grid(arm)

    def get_plan(self, trial: Trial) -> Plan:
        """Returns a plan that costs what `trial` does. It may be that of another seed."""
        plan = self._plans_by_setup[_make_setup_key(trial)]
        return replace(plan, config=plan.config.override({PROGRAM_KEY: trial.runs_per_program}))

    def _promote_candidates(self, arm: Arm) -> list[Trial]:
        """Gives the best candidates of `arm` a trial in the next rung of the search, if there is one."""
        length_divisor = min(min(candidate.tuning_trials) for candidate in arm.candidates)
        if not (rung := next((rung for rung in self._rungs if rung.length_divisor < length_divisor), None)):
            return []
        promoted = sorted(arm.candidates, key=Candidate.read_rank)[: rung.trial_count]
        for candidate in promoted:
            trial, _ = self._plan_trial(candidate.setup, arm.block, tuning_divisor=rung.length_divisor)
            candidate.tuning_trials[rung.length_divisor] = trial
        return [candidate.tuning_trials[rung.length_divisor] for candidate in promoted]

    def _extend_tuning_grid(self, arm: Arm) -> list[Trial]:
        """Adds a candidate to `arm` beyond each edge that has the best score, and returns their tuning trials."""
        if len(arm.extensions) >= tuning.MAX_EXTENSIONS:
            return []
        best, added = arm.select_candidate().setup, []
        for key, value in arm.extrapolate_edges().items():
            if tuning.is_extensible(key, value):
                setup = best.copy()
                setup["tuned"] = best["tuned"] | {key: format_value(value)}
                setup["settings"] = best["settings"] | {key: value}
                with suppress(InputError):  # The value may conflict with other keys.
                    added.append(self._plan_candidate(setup, arm.block))
        if added:
            arm.extensions.append(added)
        return [trial for candidate in added for trial in candidate.tuning_trials.values()]

    def _read_records(self, setups: Sequence[SetupRecord], block: Block) -> list[tuple[dict[str, str], RunRecord]]:
        """Returns the varied settings and the record of each started run of `setups` in `block`."""
        return [
            (setup["varied"], run.read_record())
            for setup in setups
            for run in list_started_runs(self._get_setup_directory(setup, block))
            if run.path.parent == self._get_setup_directory(setup, block)
        ]

    def _get_setup_directory(self, setup: SetupRecord, block: Block) -> epath.Path:
        return self._study.joinpath(block.directory, *map(format_directory_name, (setup["varied"], setup["tuned"])))

    def _plan_block(self, setups: Sequence[SetupRecord], block: Block) -> list[Arm]:
        """Arms whose parameterizations reach the boxes at different automatic sizes all get the smallest of those."""
        first_seeds = [self._plan_trial(setup, block) for setup in setups]
        for _, plan in sorted(first_seeds, key=lambda entry: math.prod(entry[1].config.image_size)):
            if plan.requested.image_size == "auto":
                self._shared_sizes.setdefault(_make_sizing_key(plan.requested, block), plan.config.image_size)
        candidates, named_plans = [], []
        for setup, (trial, plan) in zip(setups, first_seeds, strict=True):
            keeps_size = self._shared_sizes.get(_make_sizing_key(trial.config, block)) in (None, plan.config.image_size)
            candidates.append(self._plan_candidate(setup, block, (trial, plan) if keeps_size else None))
            named_plans.append((format_arm_name(setup["varied"] | setup["tuned"]), candidates[-1].plan))
        require_comparable_arms(named_plans)
        by_arm = groupby(candidates, lambda candidate: candidate.setup["varied"])
        return [Arm(varied, block, list(group)) for varied, group in by_arm]

    def _find_choices(self, config: RequestedConfig, setup: SetupRecord, block: Block) -> Settings:
        """Returns the values that the study has fixed for keys that `config` leaves unspecified.

        Groups and view pools are the whole study's, flips the data set's, and the input size is the block's.
        """
        scopes = {
            (GROUP_KEY, POOL_KEY): list(self._records),
            (FLIP_KEY,): [sibling for sibling in self._records if sibling.data == block.data],
            SIZE_KEYS: [block],
        }
        shared_size = self._shared_sizes.get(_make_sizing_key(config, block))
        choices = self._study_choices | ({"image_size": shared_size} if shared_size else {})
        for keys, blocks in scopes.items():
            started = [entry for sibling in blocks for entry in self._records[sibling]]
            records = [record for _, record in sorted(started, key=lambda entry: entry[0] != setup["varied"])]
            choices |= find_recorded_choices(config, records, keys, self._explicit_keys)
        return choices

    def _plan_candidate(self, setup: SetupRecord, block: Block, first: tuple[Trial, Plan] | None = None) -> Candidate:
        """`first` is the result of `_plan_trial` for the first seed, if that is planned already."""
        first_trial, plan = first or self._plan_trial(setup, block)
        get_trial = cache(lambda index: self._plan_trial(setup, block, index)[0] if index else first_trial)
        if setup["tuned"]:  # Only the selected candidate needs further seeds.
            divisor = self._rungs[0].length_divisor if self._rungs else 1
            return Candidate(
                setup, {divisor: self._plan_trial(setup, block, tuning_divisor=divisor)[0]}, get_trial, plan
            )
        for index in range(self._seed_count):
            get_trial(index)
        return Candidate(setup, {}, get_trial, plan)

    def _plan_trial(
        self, setup: SetupRecord, block: Block, seed_index: int = 0, *, tuning_divisor: int | None = None
    ) -> tuple[Trial, Plan]:
        """With `tuning_divisor`, it is a tuning trial of the setup's length divided by that."""
        settings, is_tuning = block.make_settings(setup["settings"], seed_index), tuning_divisor is not None
        run_name = "tuning" if is_tuning else f"seed-{settings['seed']}"
        if tuning_divisor and tuning_divisor > 1:
            settings, run_name = _shorten_schedule(settings, tuning_divisor), f"tuning-1-in-{tuning_divisor}"
        labels = format_settings(setup["varied"] | setup["tuned"]), format_block_label(block.data, block.fold)
        name = " ".join(filter(None, labels))
        run = RunDirectory(self._get_setup_directory(setup, block) / run_name)
        try:
            config = RequestedConfig.from_settings(settings)
            dataset = self._open_dataset(config.data.source)
            choices = self._find_choices(config, setup, block)
            plan = plan_run(config, dataset, setup["code"], tuning=is_tuning, run=run, choices=choices)
        except InputError as error:
            raise InputError(f"Arm {name}: {error}") from error
        identity, failure = plan.identity, run.read_failure()
        identity.require_same_run(run)
        if (program := self._programs.setdefault(plan.program_key, len(self._programs))) == len(self.program_plans):
            self.program_plans.append(plan)
        has_width = config.train.runs_per_program != "auto" or run.record_file.exists()
        trial = Trial(
            name=f"{name} {run_name}",
            arm=format_arm_name(setup["varied"]),
            data=block.data or filesystem.get_data_name(dataset.source),
            fold=block.fold,
            directory=str(run.path),
            study=str(self._study),
            config=config,
            choices=choices,
            code=plan.code,
            tuning=is_tuning,
            training_key=(*filter_by_scope(identity.settings, KeyScope.TRAINING).items(), plan.data.train.fingerprint),
            program=program,
            runs_per_program=plan.config.train.runs_per_program if has_width else None,
            data_fingerprints=plan.data.fingerprints,
            done=bool(identity.read_current_summary(run) or (failure and failure["status"] == "diverged")),
        )
        self._plans_by_setup.setdefault(_make_setup_key(trial), plan)
        return trial, plan


def _make_setup_key(trial: Trial) -> Hashable:
    """Returns a key that the seeds of one setup in one block share."""
    return trial.directory if trial.tuning else os.path.dirname(trial.directory)


def _shorten_schedule(settings: Settings, divisor: int) -> Settings:
    steps, epochs = (validate_setting(key, settings[key]) for key in ("train.steps", "train.epochs"))
    return settings | ({"train.steps": math.ceil(steps / divisor)} if steps else {"train.epochs": epochs / divisor})


def _make_sizing_key(config: RequestedConfig, block: Block) -> Hashable:
    """Returns all that decides an automatic input size, apart from the parameterization's reach."""
    data, unit = config.data, max(UNIT, *config.strides)
    request = config.image_size, config.tile, config.auto_side, config.auto_zoom
    return block, *request, unit, data.source, data.train_split, data.crops
