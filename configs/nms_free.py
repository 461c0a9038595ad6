"""`yolov8` trained to find each object once, as YOLOv10 is, so that it needs no NMS.

A second head with many positives for each object trains the network. With an NMS, that head detects.
"""

from ml_collections import ConfigDict

from yolojax import load_config

SETTINGS = {
    "assigner": "one_to_one(equal_objects=False, as_published=True)",
    "loss.one_to_many": (0.8, 0.1),
    "nms": "none",
}


def get_config() -> ConfigDict:
    return load_config("yolov8", SETTINGS)
