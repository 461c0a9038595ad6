"""The defaults on small images, for a first look: about half a minute a run on two cores."""

from ml_collections import ConfigDict

from yolojax import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.image_size = (160, 128)
    config.prior_size = 24
    config.parameterization = "dfl"
    config.train.steps = 500
    config.train.eval_every = 125
    return config
