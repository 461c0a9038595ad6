"""On a frozen backbone, `dfl` beat `cell` and `ltrb`. Does it still when the backbone trains too, or from scratch?"""

from yolojax import Experiment

STEPS = 240
STARTS = {
    "frozen": {"train.steps": STEPS},
    "trained": {"train.steps": STEPS, "train.frozen": None},
    # A new transformer would learn nothing from so few images, and any new network needs more steps.
    "scratch": {
        "train.steps": 4 * STEPS,
        "train.frozen": None,
        "train.backbone_rate": 1,
        "train.precision": "float32",
        "backbone": "plain(widths=(32, 64, 128, 256))",
    },
}


def get_experiment() -> Experiment:
    return Experiment(
        config="finetune",
        # The input is so small that two cores can train DINOv2.
        overrides={"auto_side": 160, "auto_zoom": 1, "train.checkpoint_every": 0},
        vary={"start": STARTS, "parameterization": ["dfl", "cell", "ltrb"]},
        seeds=3,
        until=0.01,
    )
