"""Classification with localization: one object or none in each image, learnt on crops of any detection set.

It is a grid of one cell, so `cell`'s numbers are fractions of the image. The loss is the squared error of all of
[p_c, b_x, b_y, b_h, b_w, c_1 … c_C] where there is an object, and of p_c alone where there is none.
"""

from ml_collections import ConfigDict

from yolojax import load_config

SETTINGS = {
    "data.crops": True,
    "image_size": 64,
    "backbone": "plain(widths=(24, 48, 64))",
    "neck": "none",
    "head": "dense(hidden=0)",
    "strides": 16,
    "grid": 1,
    "prior_size": 32,
    "nms": "best",
    "augment.scale": 0.1,
    "train.steps": 1500,
    "train.batch_size": 32,
    "train.learning_rate": 0.005,
    "train.eval_every": 500,
    "train.checkpoint_every": 500,
    "eval.batch_size": 64,
}


def get_config() -> ConfigDict:
    return load_config("course", SETTINGS)
