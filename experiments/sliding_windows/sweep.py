"""Does a grid detector give tighter boxes than sliding windows, and sooner? Both learn from the same batches."""

from yolojax import Experiment, load_config
from yolojax.config.schema import flatten_config

# What a YOLO's config may have changed, and a window classifier cannot take over.
RESET = (
    "backbone",
    "train.frozen",
    "box_loss",
    "nms",
    "objectness",
    "class_score",
    "loss.objectness_target",
    "loss.divide_by",
)


def get_experiment() -> Experiment:
    """The size of the images and the schedule are the config's, for both."""
    base, own = (flatten_config(load_config(name)) for name in ("brief", "sliding_window"))
    windows = {key: value for key, value in own.items() if value != base[key] or key in RESET}
    methods = {
        "window_by_window": windows | {"windows.convolutional": False},
        "convolutional": windows,
        "yolo": {},
    }
    return Experiment(
        config="brief",
        overrides={"augment.flip": 0.5},
        vary={"method": methods},
        tune={"train.learning_rate": [0.01, 0.02, 0.04]},
        seeds=5,
    )
