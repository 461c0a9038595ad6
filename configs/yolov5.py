"""In the style of YOLOv5s, with its COCO schedule: bounded anchors, neighbouring cells, CIoU and mosaic.

docs/family.md lists where it departs from the original.
"""

from ml_collections import ConfigDict

from yolojax import default_config, load_config

SETTINGS = {
    "image_size": 640,
    "backbone": "csp",
    "neck": "pan",
    "head_depth": 0,
    "strides": (8, 16, 32),
    "anchors": ((10, 13), (16, 30), (33, 23), (30, 61), (62, 45), (59, 119), (116, 90), (156, 198), (373, 326)),
    "parameterization": "bounded_anchor",
    "assigner": "neighbours",
    "box_loss": "ciou",
    "objectness": True,
    "loss.box_gain": 9.6,  # YOLOv5's means over each level, as sums over the positives.
    "loss.class_gain": 1.2,
    "loss.objectness_gain": 1.33,
    "augment.flip": 0.5,
    "augment.scale": 0.5,
    "augment.brightness": 0.4,
    "augment.contrast": 0,
    "augment.saturation": 0.7,
    "augment.hue": 0.015,
    "augment.mosaic": 1,
    "augment.mosaic_until": 1,
    "train.epochs": 300,
    "train.batch_size": 64,
    "train.optimizer": "sgd",
    "train.learning_rate": 0.01,
    "train.momentum": 0.937,
    "train.warmup": 0.01,
    "train.weight_decay": 0.0005,
    "train.average_decay": 0.9999,
    "train.eval_every": 10_000,
    "train.checkpoint_every": 2000,
}


def get_config() -> ConfigDict:
    return load_config(default_config(), SETTINGS)
