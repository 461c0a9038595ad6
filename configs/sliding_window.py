"""Sliding windows: a classifier of 24 px crops, run at every position of a dozen window sizes and shapes.

It learns from tight crops and from the negatives that it finds hardest. A box can only be a window.
"""

from ml_collections import ConfigDict

from yolojax import load_config

SETTINGS = {
    "windows.side": 24,
    "strides": 4,  # A sixth of a window.
    "anchors": 12,  # The windows' sizes, fitted to the training boxes.
    "parameterization": "window",
    "assigner": "overlap",
    "loss.background_gain": 6,  # Objects are far commoner among the training windows than in an image.
    "eval.iou": 0.3,
}


def get_config() -> ConfigDict:
    return load_config("brief", SETTINGS)
