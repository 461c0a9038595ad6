"""A small detector that learns a few hundred images from scratch, in a minute or two on two cores."""

from ml_collections import ConfigDict

from yolojax import default_config, load_config

SETTINGS = {
    "image_size": "auto",
    "strides": (8, 16),
    "prior_size": 24,
    "parameterization": "dfl",
    "train.steps": 500,
    "train.learning_rate": 0.02,
    "train.eval_every": 0,
    "train.checkpoint_every": 250,
}


def get_config() -> ConfigDict:
    return load_config(default_config(), SETTINGS)
