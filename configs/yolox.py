"""In the style of YOLOX-s, with its COCO schedule: no anchors, a decoupled head and SimOTA.

docs/family.md lists where it departs from the original.
"""

from ml_collections import ConfigDict

from yolojax import load_config

SETTINGS = {
    "backbone": "csp(depths=(1, 3, 3, 1))",
    "head": "decoupled(box_width=128, class_width=128, stem=True)",
    "head_depth": 2,
    "anchors": None,
    "prior_size": 8,  # With the stride as its prior, rcnn is YOLOX's box.
    "parameterization": "rcnn",
    "assigner": "sim_ota",
    "box_loss": "iou(squared=True)",
    "loss.box_gain": 5,
    "loss.class_gain": 1,
    "loss.objectness_gain": 1,
    "loss.objectness_target": "one",
    "loss.class_target": "iou",
    "augment.scale": 1,
    "augment.mosaic_until": 0.95,
    "augment.size_range": (0.75, 1.25),
    "train.momentum": 0.9,
    "train.warmup": 5 / 300,
    "train.schedule": "cosine",
    "train.final_rate": 0.05,
    "train.clip_norm": 100,
    "train.average_decay": 0.9998,
}


def get_config() -> ConfigDict:
    return load_config("yolov5", SETTINGS)
