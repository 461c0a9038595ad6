"""YOLOv2, with its VOC schedule: Darknet-19, a passthrough, five anchors and softmax classes.

docs/family.md lists where it departs from the original.
"""

from ml_collections import ConfigDict

from yolojax import load_config

SETTINGS = {
    "image_size": 416,
    "resize": "letterbox",
    "backbone": "darknet19",
    "neck": "passthrough",
    "head": "coupled",
    "head_depth": 0,
    "strides": 32,
    "grid": None,
    "anchors": ((42.31, 55.41), (102.17, 128.3), (161.79, 259.17), (303.08, 154.9), (359.56, 320.23)),
    "parameterization": "log_anchor",
    "assigner": "midpoint(ignore_iou=0.6)",
    "objectness_score": "squared_sigmoid",
    "class_score": "softmax",
    "loss.box_gain": 0.5,  # Darknet's gradients are those of half a squared error.
    "loss.small_box_gain": 1,
    "loss.objectness_gain": 2.5,
    "loss.background_gain": 0.2,
    "loss.objectness_target": "iou",
    "augment.scale": 0.3,
    "augment.size_range": (0.75, 1.5),  # 320 to 608.
    "train.steps": 80_200,
    "train.learning_rate": 0.001,
    "train.warmup": 0.0125,
    "train.weight_decay": 0.0005,
}


def get_config() -> ConfigDict:
    return load_config("yolov1", SETTINGS)
