"""Finds the values that a run or its study recorded for the keys that a config leaves unspecified."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from yolojax.config.keys import RequestedConfig
from yolojax.config.loading import get_recorded_settings
from yolojax.config.schema import Settings
from yolojax.store.schemas import RunRecord

FLIP_KEY, GROUP_KEY, SIZE_KEYS = "augment.flip", "data.group", ("image_size", "tile")
POOL_KEY, PROGRAM_KEY = "train.view_pool", "train.runs_per_program"
HARDWARE_KEYS = ("train.precision", "warp_on", PROGRAM_KEY)


def find_recorded_choices(
    requested: RequestedConfig,
    records: Sequence[RunRecord],
    keys: Collection[str] = (FLIP_KEY, GROUP_KEY, POOL_KEY, *SIZE_KEYS),
    explicit_keys: Collection[str] = (),
) -> Settings:
    """Returns the recorded value of each of `keys` that both `requested` and one of `records` left unspecified.

    The first such record decides. For `HARDWARE_KEYS`, any record does. `explicit_keys` are the user's overrides:
    among them, `data.group=auto` asks for clip detection, also in a run that began without it.
    """
    is_unspecified = {key: requested[key] == "auto" for key in HARDWARE_KEYS} | {
        FLIP_KEY: requested.augment.flip is None,
        POOL_KEY: requested.train.view_pool is None and requested.train.caches_features,
        GROUP_KEY: requested.data.group == "auto" and GROUP_KEY not in explicit_keys,
        "image_size": requested.image_size == "auto",
        "tile": requested.image_size == requested.tile == "auto",
    }
    choices = {}
    for key in filter(is_unspecified.get, keys):
        if record := next((record for record in records if _decides_key(record, key, requested)), None):
            choices[key] = get_recorded_settings(record)[key]
    return choices


def describe_kept_choices(choices: Mapping[str, Any]) -> list[str]:
    """Returns a message that lists `choices`, the values that replace the defaults, or none if there are none."""
    listed = ", ".join(f"{key}={'none' if value is None else value}" for key, value in choices.items())
    return [f"Using {listed}, to match the other runs or steps in this workdir."] if choices else []


def _decides_key(record: RunRecord, key: str, requested: RequestedConfig) -> bool:
    if key == POOL_KEY and record["config"]["train"]["view_pool"] is None:  # That run has no cached views.
        return False
    if key not in SIZE_KEYS:
        return key in HARDWARE_KEYS or key in record["left_open"]
    recorded_request = get_recorded_settings(record) | record["left_open"]
    return all(recorded_request[name] == requested[name] for name in (*SIZE_KEYS, "auto_side", "auto_zoom"))
