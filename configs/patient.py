"""The default network, wider, on larger images and for longer: about a quarter of an hour on two slow cores."""

from ml_collections import ConfigDict

from yolojax import default_config, load_config

SETTINGS = {
    "image_size": 352,
    "backbone": "plain(widths=(24, 48, 96, 128))",
    "prior_size": 48,
    "parameterization": "dfl(bins=24)",  # With 8 px cells, it reaches a box as large as the image.
    "augment.mosaic": 0.5,
    "train.steps": 3200,
    "train.eval_every": 1000,
    "train.checkpoint_every": 500,
}


def get_config() -> ConfigDict:
    return load_config(default_config(), SETTINGS)
