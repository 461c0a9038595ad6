"""In the style of YOLO11n: `yolov8` with lighter blocks, attention on the coarsest map, and a separable class branch.

docs/family.md lists the other sizes, and where it departs from the original.
"""

from ml_collections import ConfigDict

from yolojax import load_config

SETTINGS = {
    "backbone": "attentive_csp",
    "neck": "pan(block='c3k2', laterals=False, last_block='c3k', narrow_finest=True)",
    "head": "decoupled(box_width=64, class_width=80, separable=True)",
}


def get_config() -> ConfigDict:
    return load_config("yolov8", SETTINGS)
