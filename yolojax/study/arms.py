"""A study's arms in each of its blocks, with the candidates that tuning chooses from."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from yolojax import filesystem
from yolojax.config.keys import validate_setting
from yolojax.config.schema import Settings
from yolojax.data.splits import fold_name
from yolojax.errors import InputError
from yolojax.store.schemas import SetupRecord
from yolojax.study import tuning
from yolojax.study.experiment import format_directory_name, format_settings
from yolojax.study.trials import Trial
from yolojax.training.plan import Plan

FOLD_SEED_STRIDE = 1000  # Between the first seeds of consecutive folds. Stored studies depend on it.


def format_arm_name(settings: Mapping[str, str]) -> str:
    return format_settings(settings) or "config"  # The only arm of a sweep that varies nothing.


@dataclass(frozen=True)
class Block:
    """One data set, or one fold of it. Each block is tuned separately, so no evaluation image takes part in tuning."""

    data: str | None  # This name and `source` are None in a study of one data set.
    source: str | None
    fold: int | None
    directory: str  # Relative to the study.
    eval_split: str | None  # The name of the fold's split.

    def make_settings(self, settings: Settings, seed_index: int) -> Settings:
        """Returns a setup's `settings` for one seed. Each fold has separate seeds, so that folds are independent."""
        seed = validate_setting("seed", settings["seed"]) + seed_index + FOLD_SEED_STRIDE * ((self.fold or 1) - 1)
        if self.fold and validate_setting("data.eval_split", settings["data.eval_split"]):
            raise InputError("Folds are scored on parts of the training split. Set data.eval_split=none.")
        data_settings = {"data.eval_split": self.eval_split, "data.source": self.source}
        return settings | {"seed": seed} | {key: value for key, value in data_settings.items() if value}


@dataclass(frozen=True)
class Candidate:
    """A setup with its planned trials."""

    setup: SetupRecord
    tuning_trials: dict[int, Trial]  # By length divisor. A search adds a longer one when it promotes the candidate.
    get_trial: Callable[[int], Trial]  # Takes the index of a seed.
    plan: Plan  # Of the first seed.

    def read_tuning_score(self) -> float | None:
        """Returns the AP of the longest tuning trial, if that has finished."""
        return self.tuning_trials[min(self.tuning_trials)].read_score() if self.tuning_trials else None

    def read_rank(self) -> tuple[float, ...]:
        """Returns a key that is least for the best candidate. A longer trial outranks all shorter ones."""
        score = self.read_tuning_score()
        return (math.inf, min(self.tuning_trials, default=1)) if score is None else (min(self.tuning_trials), -score)


@dataclass(frozen=True)
class Arm:
    """The candidates of one arm in one block."""

    settings: Mapping[str, str]
    block: Block
    requested: list[Candidate]
    extensions: list[list[Candidate]] = field(default_factory=list)  # One list for each extension of the tuning grid.

    @property
    def name(self) -> str:
        return format_arm_name(self.settings)

    @property
    def candidates(self) -> list[Candidate]:
        return sum(self.extensions, self.requested)

    @property
    def tuning_trials(self) -> list[Trial]:
        return [trial for candidate in self.candidates for trial in candidate.tuning_trials.values()]

    def select_candidate(self) -> Candidate:
        """Returns the first candidate with the best tuning score so far. Those without a score rank last."""
        return min(self.candidates, key=Candidate.read_rank)

    def list_trials(self, seed_count: int) -> list[Trial]:
        """Returns the selected candidate's trials for the first `seed_count` seeds."""
        return list(map(self.select_candidate().get_trial, range(seed_count)))

    def extrapolate_edges(self) -> dict[str, float]:
        """Returns the next value of each tuned key whose best value lies at an edge of the grid."""
        length_divisor = min(self.select_candidate().tuning_trials, default=1)  # Scores of shorter trials are omitted.
        scores = [
            (
                candidate.setup["tuned"],
                trial.read_score() if (trial := candidate.tuning_trials.get(length_divisor)) else None,
            )
            for candidate in self.candidates
        ]
        edges = tuning.find_best_edges(scores)
        return {key: value for key, *ends in edges if (value := tuning.extrapolate_value(key, *ends)) is not None}


def make_blocks(sources: Sequence[str], fold_count: int | None) -> list[Block]:
    """Returns a block for each fold of each of `sources`. Without `sources`, the setups name the data."""
    names = list(map(filesystem.get_data_name, sources))
    if len(set(names)) < len(names):
        names = [os.path.relpath(source, os.path.commonpath(sources)) for source in sources]
    blocks, count = [], fold_count or 0
    for name, source in list(zip(names, sources, strict=True)) or [(None, None)]:
        directory = format_directory_name({"data": name}) if name else ""
        blocks += [
            Block(name, source, fold, os.path.join(directory, f"fold={fold}-of-{count}"), fold_name(fold, count))
            for fold in range(1, count + 1)
        ] or [Block(name, source, None, directory, None)]
    return blocks
