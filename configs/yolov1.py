"""YOLOv1, with its VOC schedule: 7×7 cells of two boxes and one set of classes.

docs/family.md lists where it departs from the original.
"""

from ml_collections import ConfigDict

from yolojax import default_config, load_config

SETTINGS = {
    "image_size": 448,
    "resize": "stretch",
    "backbone": "extraction",
    "neck": "none",
    "head": "dense(hidden=4096)",
    "strides": 64,
    "grid": 7,
    "anchors": ((96, 96), (224, 224)),  # Only where the two boxes start.
    "parameterization": "sqrt",
    "assigner": "responsible",
    "box_loss": "squared_error",
    "objectness": True,
    "objectness_score": "linear",
    "class_score": "linear",
    "loss.box_gain": 5,
    "loss.background_gain": 0.5,
    "loss.divide_by": "images",
    "augment.flip": 0.5,
    "augment.scale": 0.2,
    "augment.shift": 0.2,
    "augment.brightness": 0.4,
    "augment.contrast": 0,
    "augment.saturation": 0.4,
    "augment.hue": 0.1,
    "train.steps": 40_000,
    "train.batch_size": 64,
    "train.optimizer": "sgd",
    "train.learning_rate": 0.0025,  # Darknet's 0.005 is for half this loss.
    "train.warmup": 0.015,
    "train.schedule": "steps",
    "train.milestones": (0.5, 0.75),
    "train.weight_decay": 0.001,
    "train.clip_norm": 100,
    "train.eval_every": 5000,
    "train.checkpoint_every": 1000,
}


def get_config() -> ConfigDict:
    return load_config(default_config(), SETTINGS)
