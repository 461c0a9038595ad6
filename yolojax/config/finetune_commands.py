"""The flags with which a run's next steps and its page recommend `finetune` or `finetune_full`."""

from yolojax.config.command_lines import format_flags
from yolojax.config.keys import KEYS
from yolojax.config.schema import flatten_config
from yolojax.store.schemas import RunRecord

DATA_KEYS = "data.train_split", "data.eval_split", "data.group", "data.crops", "data.skip_bad", "landmarks"


def list_finetune_flags(record: RunRecord) -> list[str]:
    """Returns the config that suits the hardware of the run `record`, with its splits and any frozen transformer."""
    settings = flatten_config(record["config"]) | record["left_open"]
    keys = [*DATA_KEYS, *["backbone"] * could_train_backbone(record)]
    overrides = {f"config.{key}": str(settings[key]) for key in keys if settings[key] != KEYS[key].default}
    return format_flags({"config": "finetune_full" if _used_accelerator(record) else "finetune", **overrides})


def could_train_backbone(record: RunRecord) -> bool:
    """Whether the run kept a DINO backbone frozen on an accelerator, where `finetune_full` would train it."""
    is_dino = record["trunk"] is not None and record["trunk"]["backbone"].startswith("dino")
    return is_dino and "backbone" in (record["config"]["train"]["frozen"] or ()) and _used_accelerator(record)


def _used_accelerator(record: RunRecord) -> bool:
    return any("× cpu" not in environment["device"] for environment in record["environments"][-1:])
