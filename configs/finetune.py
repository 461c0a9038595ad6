"""A new neck and head on a frozen DINOv2-small, for a few hundred photos. It needs no accelerator.

Its first use downloads the weights, 88 MB, from the model hub. docs/results.md has its APs and times.
"""

from ml_collections import ConfigDict

from yolojax import default_config, load_config

SETTINGS = {
    "image_size": "auto",
    "auto_side": 416,
    "auto_zoom": 1.4,
    "backbone": "hf:facebook/dinov2-small",
    "neck": "adapter",
    "neck_width": 96,
    "strides": (8, 16, 32),
    "prior_size": 24,
    "parameterization": "dfl",
    "loss.box_gain": 7.5,
    "loss.parameterization_gain": 3,
    "augment.scale": 0.5,
    "augment.shift": 0.2,
    "train.weight_decay": 0.4,  # For Muon and AdamW. With sgd, set it to None.
    "train.frozen": "backbone",
    "train.backbone_rate": 0.002,  # For train.frozen=none. A transformer forgets at much higher rates.
    "train.cached_views": 1200,
    "train.precision": "bfloat16",  # Recent CPUs have instructions for it, and the cache takes half the space.
    "train.steps": 1200,
    "train.learning_rate": 0.015,
    "train.eval_every": 0,
    "train.checkpoint_every": 400,
}


def get_config() -> ConfigDict:
    return load_config(default_config(), SETTINGS)
