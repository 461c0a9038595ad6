"""Loads a config from a name, a file, a run or a `ConfigDict`, which is the form that users edit."""

import os
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from yolojax.config import python_files
from yolojax.config.keys import RequestedConfig, validate_setting
from yolojax.config.schema import Settings, apply_overrides, flatten_config
from yolojax.config.user_code import STORED, redirect_to_stored_code
from yolojax.errors import InputError
from yolojax.filesystem import is_remote
from yolojax.store.run_directory import RunDirectory
from yolojax.store.schemas import RunRecord

type ConfigLike = ConfigDict | RequestedConfig | str | os.PathLike[str]
"""A config, the name of a shipped one, the path of a file that defines `get_config()`, or a run's directory."""


def default_config() -> ConfigDict:
    return load_config(RequestedConfig.from_settings({}))


def load_config(config: ConfigLike, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """Returns a validated, editable copy of `config`, with `overrides` applied by their dotted keys."""
    return _make_config_dict(load_requested_config(config, overrides).to_dict()).lock()


def load_requested_config(config: ConfigLike, overrides: Mapping[str, Any] | None = None) -> RequestedConfig:
    if isinstance(config, RequestedConfig):
        settings = config.to_settings()
    elif isinstance(config, ConfigDict):
        settings = flatten_config(config)
    elif is_run(config):
        # The keys that it left to the data or the hardware are unspecified again, since either may have changed.
        run = RunDirectory(config)
        settings = read_run_settings(run) | run.read_record()["left_open"]
    else:
        path = python_files.find_file("config", config, python_files.CONFIGS)
        settings = flatten_config(python_files.call_function(path, "get_config", returns=ConfigDict))
    requested = RequestedConfig.from_settings(apply_overrides(settings, overrides or {}))
    return (
        requested.override({"data.source": requested.data.source.removeprefix(STORED)})
        if requested.trust_code
        else requested
    )


def is_run(config: str | os.PathLike[str]) -> bool:
    """Whether `config` is a run's directory. The name of a shipped config takes precedence."""
    is_shipped = config in python_files.list_shipped_files(python_files.CONFIGS)
    return not is_shipped and (is_remote(config) or os.path.isdir(os.path.expanduser(config)))


def read_run_settings(run: RunDirectory) -> Settings:
    """Returns the settings that `run` was trained with. Its components refer to its stored code."""
    settings = redirect_to_stored_code(run, get_recorded_settings(run.read_record()))
    return settings | {"train.runs_per_program": "auto"}  # A resume finds the recorded number, and a new run is alone.


def get_recorded_settings(record: RunRecord) -> Settings:
    """Returns the validated settings of `record`, with tuples where JSON has lists."""
    return {name: validate_setting(name, value) for name, value in flatten_config(record["config"]).items()}


def check_scoring_overrides(command: str, overrides: Mapping[str, Any] | None) -> Mapping[str, Any]:
    """Returns `overrides` if they set no key but `data.skip_bad`, which is all that `command` reads."""
    overrides = overrides or {}
    if unsupported_keys := sorted(overrides.keys() - {"data.skip_bad"}):
        raise InputError(f"`{command}` takes no config key but data.skip_bad, got {unsupported_keys[0]}.")
    return overrides


def _make_config_dict(values: Mapping[str, Any]) -> ConfigDict:
    nested = {name: _make_config_dict(value) if isinstance(value, dict) else value for name, value in values.items()}
    return ConfigDict(nested, type_safe=False)  # `anchors`, for one, takes values of three types.
