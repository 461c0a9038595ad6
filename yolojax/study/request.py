"""Builds a sweep's request from an experiment or from a stored study.

A setup is an arm at one combination of the tuned values.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from etils import epath

from yolojax.config.components import find_user_files
from yolojax.config.keys import RequestedConfig, validate_setting
from yolojax.config.loading import load_requested_config
from yolojax.config.schema import LENGTH_KEYS, Settings, apply_overrides
from yolojax.config.user_code import get_stored_code, mark_stored_reader, read_code, require_trusted_code
from yolojax.errors import InputError
from yolojax.records import Hardware
from yolojax.store.schemas import Manifest, SetupRecord
from yolojax.study.analysis.statistics import MAX_SEEDS
from yolojax.study.experiment import (
    DEFAULT_ACCELERATOR_SEED_COUNT,
    DEFAULT_CPU_SEED_COUNT,
    DEFAULT_UNTIL_SEED_COUNT,
    Experiment,
    format_value,
    list_combinations,
    validate_margin,
)
from yolojax.study.results import MANIFEST, read_manifest
from yolojax.study.search import sample_combinations
from yolojax.study.tuning import expand_range

MAX_FOLDS, MAX_TRIALS = 50, 1000


@dataclass(frozen=True)
class SweepBudget:
    """The seeds, data sets and folds that a sweep runs each arm on."""

    seeds: int
    sources: list[str]  # Empty in a study of one data set.
    folds: int | None
    until: float | None
    trials: int | None

    def __post_init__(self) -> None:
        if not isinstance(self.seeds, int) or not 1 <= self.seeds <= MAX_SEEDS:
            raise InputError(f"seeds is {self.seeds!r}, but must be a whole number from 1 to {MAX_SEEDS}.")
        if self.folds is not None and not (isinstance(self.folds, int) and 2 <= self.folds <= MAX_FOLDS):
            raise InputError(f"folds is {self.folds!r}, but must be a whole number from 2 to {MAX_FOLDS}.")
        if self.trials is not None and not (isinstance(self.trials, int) and 2 <= self.trials <= MAX_TRIALS):
            raise InputError(f"trials is {self.trials!r}, but must be a whole number from 2 to {MAX_TRIALS}.")
        validate_margin(self.until)


class Request(NamedTuple):
    setups: list[SetupRecord]
    budget: SweepBudget
    files: dict[str, str]
    command: str | None


def build_request(
    experiment: Experiment,
    overrides: Mapping[str, Any],
    budget_changes: Mapping[str, Any],
    command: str | None,
    default_seeds: int,
) -> Request:
    """`budget_changes` replaces fields of the `SweepBudget` that `experiment` specifies."""
    sources = [experiment.data] if isinstance(experiment.data, str) else list(map(str, experiment.data))
    until = experiment.until if len(list_combinations(experiment.vary)) > 1 else None  # One arm has no comparison.
    default_seeds = DEFAULT_UNTIL_SEED_COUNT if budget_changes.get("until", until) else default_seeds
    seeds = default_seeds if experiment.seeds is None else experiment.seeds
    budget, source = _change_budget(
        SweepBudget(seeds, sources, experiment.folds, until, experiment.trials), budget_changes
    )
    if not (experiment.vary or experiment.tune or budget.folds or budget.sources):
        raise InputError("A sweep needs an experiment, at least one --vary=KEY=A,B or --tune, or a study's workdir.")
    if budget.trials and not experiment.tune:
        raise InputError("--trials needs keys to search. Give --tune=KEY=LOW..HIGH.")
    if budget.sources and "data.source" in experiment.list_varied_keys():
        raise InputError("data.source cannot be varied in a study of several data sets.")
    experiment = replace(experiment, overrides=apply_overrides(experiment.overrides, {**overrides, **source}))
    return Request(
        list(map(_snapshot_code, _expand_setups(experiment, budget.trials))), budget, experiment.read_files(), command
    )


def choose_default_seed_count(study: epath.Path, hardware: Hardware) -> int:
    """A `study` that has either hardware's default keeps it, so that its command means the same on all hardware."""
    manifest = read_manifest(study) if (study / MANIFEST).exists() else None
    if (
        manifest
        and not manifest["until"]
        and manifest["seeds"] in (DEFAULT_CPU_SEED_COUNT, DEFAULT_ACCELERATOR_SEED_COUNT)
    ):
        return manifest["seeds"]
    return DEFAULT_ACCELERATOR_SEED_COUNT if hardware.is_accelerator else DEFAULT_CPU_SEED_COUNT


def read_stored_request(
    study: epath.Path, overrides: Mapping[str, Any], budget_changes: Mapping[str, Any], command: str | None
) -> Request:
    manifest = read_manifest(study)
    trust_code = validate_setting("trust_code", overrides.get("trust_code", False))
    sources = [source if trust_code else mark_stored_reader(source) for source in manifest["sources"]]
    stored = SweepBudget(manifest["seeds"], sources, manifest["folds"], manifest["until"], manifest.get("trials"))
    if budget_changes.get("trials", stored.trials) != stored.trials:
        raise InputError(
            f"{study}: stores its sampled values, and not their ranges. To change --trials, give --tune too."
        )
    if 0 < len(budget_changes.get("sources", ())) < len(stored.sources):
        raise InputError(f"{study}: has {len(stored.sources)} data sets. Give --data for each of them, or for none.")
    min_seeds = DEFAULT_UNTIL_SEED_COUNT if "until" in budget_changes and not stored.until else 1
    budget, source = _change_budget(stored, {"seeds": max(stored.seeds, min_seeds), **budget_changes})
    overrides = {**overrides, **source}
    changes = budget != stored or overrides.keys() - {"trust_code"}
    command = "\n".join(filter(None, [manifest["command"], command if changes else None])) or None
    setups = _restore_setups(study, manifest, overrides, trust_code)
    return Request(list(map(_snapshot_code, setups)), budget, manifest["files"], command)


def _snapshot_code(setup: SetupRecord) -> SetupRecord:
    """Reads `setup`'s code once, so that an edit during the sweep does not reach seeds that are planned later."""
    with suppress(InputError):  # Planning the setup raises it again, with the arm's name.
        setup["code"] = read_code(RequestedConfig.from_settings(setup["settings"]), setup["code"])
    return setup


def _change_budget(budget: SweepBudget, changes: Mapping[str, Any]) -> tuple[SweepBudget, Settings]:
    """Returns `budget` with `changes`, and config overrides. A single source becomes the override `data.source`."""
    budget = replace(budget, **changes)
    if len(budget.sources) == 1:
        return replace(budget, sources=[]), {"data.source": budget.sources[0]}
    return budget, {}


def _expand_setups(experiment: Experiment, trial_count: int | None) -> list[SetupRecord]:
    grid = {key: expand_range(key, axis) for key, axis in experiment.tune.items()}
    combinations = sample_combinations(experiment.tune, trial_count) if trial_count else list_combinations(grid)
    fixed = [key for key, value in experiment.overrides.items() if value is not None or key not in LENGTH_KEYS]
    keys = [*experiment.list_varied_keys(), *experiment.tune, *fixed]
    if repeated := [key for key in keys if keys.count(key) > 1]:
        raise InputError(f"{repeated[0]} can be only one of varied, tuned and fixed.")

    base = load_requested_config(experiment.config, experiment.overrides).to_settings()
    return [
        SetupRecord(
            varied=_format_values(varied),
            tuned=_format_values(tuned),
            settings=apply_overrides(base, {**experiment.expand_settings(varied), **tuned}),
            code={},
        )
        for varied in list_combinations(experiment.vary)
        for tuned in combinations
    ]


def _restore_setups(study: epath.Path, manifest: Manifest, overrides: Settings, trust_code: bool) -> list[SetupRecord]:
    """Returns the setups of the last sweep in `study`. They need no file but the data and any pretrained weights."""
    setups = manifest["setups"]
    for key in overrides:
        differs = len({repr(setup["settings"].get(key)) for setup in setups}) > 1  # As a named group's keys do.
        if differs or key in setups[0]["varied"] | setups[0]["tuned"]:
            raise InputError(f"{key} is varied or tuned in {study}, and cannot be fixed too.")
    restored = []
    for setup in setups:
        files = {key: file for key, file in find_user_files(setup["settings"]).items() if key not in overrides}
        code = require_trusted_code(study / MANIFEST, files, get_stored_code(setup), trust_code)
        source = setup["settings"]["data.source"]
        trust = {"trust_code": trust_code, "data.source": source if trust_code else mark_stored_reader(source)}
        settings = apply_overrides(setup["settings"] | trust, overrides)
        restored.append(SetupRecord(varied=setup["varied"], tuned=setup["tuned"], settings=settings, code=code))
    return restored


def _format_values(settings: Mapping[str, Any]) -> dict[str, str]:
    return {key: format_value(value) for key, value in settings.items()}
