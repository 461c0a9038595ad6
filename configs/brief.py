"""The default network, for studies of hundreds of runs: 400 steps on small 4:3 images, scored only at the end."""

from ml_collections import ConfigDict

from yolojax import default_config, load_config

SETTINGS = {
    "image_size": (224, 160),
    "prior_size": 32,
    "parameterization": "dfl",  # It reaches boxes of up to 240 px. A larger input may need more bins.
    "train.steps": 400,
    "train.learning_rate": 0.02,
    "train.eval_every": 0,
    "train.checkpoint_every": 0,
}


def get_config() -> ConfigDict:
    return load_config(default_config(), SETTINGS)
