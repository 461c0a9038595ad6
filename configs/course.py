"""The plain grid detector of Andrew Ng's course: 19×19 cells of [p_c, b_x, b_y, b_h, b_w, c_1 … c_C].

An object belongs to the cell of its midpoint. The loss is the squared error against `yolojax.course`'s label tensor.
"""

from ml_collections import ConfigDict

from yolojax import default_config, load_config

SETTINGS = {
    "grid": 19,
    "parameterization": "cell",
    "assigner": "midpoint(ignore_iou=1)",
    "box_loss": "squared_error",
    "objectness": True,
    "objectness_score": "squared_sigmoid",
    "class_score": "squared_sigmoid",
    "loss.box_gain": 1,
    "loss.divide_by": "images",
}


def get_config() -> ConfigDict:
    return load_config(default_config(), SETTINGS)
