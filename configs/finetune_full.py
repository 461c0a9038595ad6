"""`finetune` for an accelerator: DINOv2-small trains too, on fresh views at a larger size.

The backbone's rates follow RF-DETR's recipe. No setting has been tuned, and the recipe has not run on an accelerator.
"""

from ml_collections import ConfigDict

from yolojax import load_config

SETTINGS = {
    "auto_zoom": 1.6,
    "train.frozen": None,
    "train.cached_views": None,
    "train.batch_size": 16,
    "train.steps": 1500,
    "train.backbone_rate": 0.003,  # The last block's rate is 4.5e-5, and the first one's 3.9e-6.
    "train.layer_decay": 0.8,
    "train.checkpoint_every": 500,
}


def get_config() -> ConfigDict:
    return load_config("finetune", SETTINGS)
