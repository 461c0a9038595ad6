"""The defaults, with each object's landmarks as outputs too. For one, add `landmarks=true` to `localization`."""

from ml_collections import ConfigDict

from yolojax import default_config, load_config


def get_config() -> ConfigDict:
    return load_config(default_config(), {"landmarks": True, "head_depth": 2, "train.steps": 1200})
