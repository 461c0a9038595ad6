"""In the style of YOLOv8n, with its COCO schedule: box distributions, task alignment and no objectness.

docs/family.md lists where it departs from the original.
"""

from ml_collections import ConfigDict

from yolojax import load_config

SETTINGS = {
    "backbone": "csp(width=0.25, depths=(1, 2, 2, 1), block='c2f', stem_kernel=3)",
    "neck": "pan(block='c2f', laterals=False)",
    "head": "decoupled(box_width=64, class_width=80)",
    "head_depth": 2,
    "norm_epsilon": 0.001,
    "anchors": None,
    "prior_size": 32,
    "parameterization": "dfl",
    "assigner": "task_aligned(equal_objects=False, as_published=True)",
    "objectness": False,
    "loss.box_gain": 7.5 * 64,  # YOLOv8 multiplies its loss by the batch size.
    "loss.class_gain": 0.5 * 64,
    "loss.parameterization_gain": 1.5 * 64,
    "augment.mosaic_until": 0.98,
    "train.epochs": 500,
    "train.warmup": 3 / 500,
}


def get_config() -> ConfigDict:
    return load_config("yolov5", SETTINGS)
