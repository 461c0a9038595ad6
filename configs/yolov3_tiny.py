"""YOLOv3-tiny: `yolov3` on 13 convolutions and two levels."""

from ml_collections import ConfigDict

from yolojax import load_config

SETTINGS = {
    "backbone": "darknet_tiny",
    "neck": "pyramid(tiny=True)",
    "strides": (16, 32),
    "anchors": ((10, 14), (23, 27), (37, 58), (81, 82), (135, 169), (344, 319)),
}


def get_config() -> ConfigDict:
    return load_config("yolov3", SETTINGS)
