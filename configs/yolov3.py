"""YOLOv3, with its COCO schedule: Darknet-53, three levels of three anchors, and sigmoid classes.

docs/family.md lists where it departs from the original.
"""

from ml_collections import ConfigDict

from yolojax import load_config

SETTINGS = {
    "backbone": "darknet53",
    "neck": "pyramid",
    "strides": (8, 16, 32),
    "anchors": ((10, 13), (16, 30), (33, 23), (30, 61), (62, 45), (59, 119), (116, 90), (156, 198), (373, 326)),
    "assigner": "midpoint(ignore_iou=0.7)",
    "box_loss": "offset_cross_entropy",
    "objectness_score": "sigmoid",
    "class_score": "sigmoid",
    "loss.box_gain": 1,
    "loss.objectness_gain": 1,
    "loss.background_gain": 1,
    "loss.objectness_target": "one",
    "train.steps": 500_200,
    "train.warmup": 0.002,
    "train.milestones": (0.8, 0.9),
}


def get_config() -> ConfigDict:
    return load_config("yolov2", SETTINGS)
