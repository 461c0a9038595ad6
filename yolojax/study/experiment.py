"""An experiment: which config keys to cross, and with how many seeds."""

import hashlib
import itertools
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from yolojax.config import python_files
from yolojax.config.keys import validate_setting
from yolojax.config.loading import ConfigLike
from yolojax.errors import InputError, make_unknown_name_error

Axis = Sequence[Any] | Mapping[str, Mapping[str, Any]]
Axes = Mapping[str, Axis]
"""For each config key, the values to try. Or, under a name of your own, named groups of settings."""

MAX_DIRECTORY_NAME_LENGTH = 80
DEFAULT_CPU_SEED_COUNT, DEFAULT_ACCELERATOR_SEED_COUNT = 3, 10
DEFAULT_UNTIL_SEED_COUNT = 10  # With `until`, the seed count is a maximum.


@dataclass(frozen=True)
class Experiment:
    """Every combination of `vary` is an arm. Each arm uses its best-scoring combination of `tune`."""

    vary: Axes = field(default_factory=dict)
    config: ConfigLike = "quick"
    overrides: Mapping[str, Any] = field(default_factory=dict)
    seeds: int | None = None  # By default 3 on a CPU, 10 on an accelerator, or up to 10 with `until`.
    tune: Axes = field(default_factory=dict)
    data: Sequence[str] = ()  # One or more data sets, in place of the config's.
    folds: int | None = None
    until: float | None = None  # An equivalence margin of AP. An arm then gets no more seeds once it has a verdict.
    trials: int | None = None  # The number of combinations to sample from `tune`, in place of its whole grid.
    file: Path | None = field(default=None, compare=False)  # The file that it was loaded from.

    def expand_settings(self, arm: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the config settings of `arm`, with each group name replaced by the group's settings."""
        settings: dict[str, Any] = {}
        for key, value in arm.items():
            settings |= axis[value] if isinstance(axis := self.vary[key], Mapping) else {key: value}
        return settings

    def select_axis_values(self, key: str, values: Sequence[Any]) -> Axis:
        """Returns the axis `key` with `values`. On an axis of groups, `values` select groups by name."""
        if not isinstance(groups := self.vary.get(key), Mapping):
            return values
        if missing := [name for name in values if name not in groups]:
            raise make_unknown_name_error(key, missing[0], groups)
        return {name: groups[name] for name in values}

    def read_files(self) -> dict[str, str]:
        """Returns the text of the experiment's file and of a user's config file, for the study to store."""
        is_file = isinstance(self.config, str | os.PathLike) and str(self.config).endswith(".py")
        files = {"experiment": self.file, "config": Path(str(self.config)).expanduser() if is_file else None}
        return {f"{role} {path.name}": python_files.read_text(path) for role, path in files.items() if path}

    def list_varied_keys(self) -> list[str]:
        """Returns the config keys in `vary`, each once for every axis that sets it."""
        keys = []
        for name, axis in self.vary.items():
            groups = (self.expand_settings({name: value}) for value in _validate_axis(name, axis))
            keys += dict.fromkeys(itertools.chain(*groups))
        return keys


def validate_margin(margin: float | None) -> float | None:
    if margin is not None and not (isinstance(margin, int | float) and 0 < margin < 1):
        raise InputError(f"The margin is {margin!r}, but must lie between 0 and 1, as AP does. One point is 0.01.")
    return margin


def load_experiment(name_or_path: str | os.PathLike[str]) -> Experiment:
    """Loads a built-in experiment by name, or calls `get_experiment` in the Python file `name_or_path`."""
    path = python_files.find_file("experiment", name_or_path, python_files.EXPERIMENTS)
    return replace(python_files.call_function(path, "get_experiment", returns=Experiment), file=path)


def list_combinations(axes: Axes) -> list[dict[str, Any]]:
    """Returns the Cartesian product of `axes` as validated settings, with the last key changing fastest."""
    values_by_key = [_validate_axis(key, values) for key, values in axes.items()]
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*values_by_key)]


def _validate_axis(key: str, axis: Any) -> list[Any]:
    is_grouped = isinstance(axis, Mapping) and all(isinstance(group, Mapping) for group in axis.values())
    if not (is_grouped or (isinstance(axis, Sequence) and not isinstance(axis, str))) or not axis:
        raise InputError(f"The axis {key} needs a list of values, or groups of settings by name, not {axis!r}.")
    if key == "seed" or (is_grouped and any("seed" in group for group in axis.values())):
        raise InputError("seed cannot be an axis, since arms are compared seed by seed. Use --seeds.")
    return list(axis) if is_grouped else [validate_setting(key, value) for value in axis]


def format_value(value: Any) -> str:
    """Formats a config `value` in command-line syntax."""
    if isinstance(value, tuple):
        is_square = len(value) == 2 and value[0] == value[1] and isinstance(value[0], int)
        return str(value[0]) if is_square else f"({','.join(map(format_value, value))}{',' * (len(value) == 1)})"
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def format_settings(settings: Mapping[str, Any]) -> str:
    return ",".join(f"{key}={format_value(value)}" for key, value in settings.items())


def format_block_label(data: str | None, fold: int | None) -> str:
    """Returns the label of a run's `data` set and `fold`, omitting either that is None."""
    return ", ".join(filter(None, [data, f"fold {fold}" if fold else None]))


def format_directory_name(settings: Mapping[str, Any]) -> str:
    """Returns a name that is valid on any file system, unique to `settings`, and independent of the key order."""
    name = format_settings(dict(sorted(settings.items())))
    sanitized = re.sub(r"[^a-z0-9_.=,-]+", "_", name.lower())[:MAX_DIRECTORY_NAME_LENGTH]
    return sanitized if sanitized == name else f"{sanitized}-{hashlib.sha256(ascii(name).encode()).hexdigest()[:8]}"
