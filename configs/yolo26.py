"""In the style of YOLO26n: the two heads of `nms_free` on a network like YOLO11's, and plain distances for boxes.

docs/family.md lists the other sizes, and where it departs from the original.
"""

from ml_collections import ConfigDict

from yolojax import load_config

SETTINGS = {
    "backbone": "attentive_csp(pool_activation='linear', pool_residual=True)",
    "neck": "pan(block='c3k', laterals=False, last_block='psa', narrow_finest=True)",
    "head": "decoupled(box_width=16, class_width=80, separable=True)",
    "parameterization": "distances",
    "loss.l1_gain": 1.5 * 64,
}


def get_config() -> ConfigDict:
    return load_config("nms_free", SETTINGS)
