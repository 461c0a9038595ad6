"""Converts the JSON of earlier formats to the current one, in memory. The files are not changed.

Nothing here reads the current defaults, so they can change. An added key gets the value that earlier formats used.
"""

from typing import Any

ADDED_KEYS = {
    # Since format 2.
    "resize": "letterbox",
    "neck": "top_down",
    "head": "coupled",
    "objectness_score": "sigmoid",
    "class_score": "sigmoid",
    "nms": "greedy",
    "trust_code": False,
    "warp_on": "host",
    "loss.background_gain": 1,
    "loss.small_box_gain": 0,
    "loss.objectness_target": "quality",
    "loss.class_target": "one",
    "loss.divide_by": "positives",
    "data.skip_bad": False,
    "augment.mosaic": 0,
    "augment.mosaic_until": 0.9,
    "augment.size_range": None,
    "train.backbone_rate": 1,
    "train.inherit_neck": True,
    "train.frozen": None,
    "train.schedule": "linear",
    "train.final_rate": 0.01,
    "train.milestones": [0.8, 0.9],
    "train.momentum": 0.9,
    "train.steps_per_dispatch": None,
    # Since format 3.
    "landmarks": False,
    "loss.landmark_gain": 2,
    "data.crops": False,
    "eval.sigma": 0.5,
    "windows.side": None,
    "windows.widths": [16, 32, 48],
    "windows.hidden": 64,
    "windows.drawn": 128,
    "windows.convolutional": True,
    # Since format 4.
    "pixel_range": [0, 65535],
    "deterministic": True,
    "init": None,
    "class_loss": "bce",
    "loss.extra": None,
    "augment.vertical_flip": 0,
    "augment.rotate": 0,
    "augment.mixup": 0,
    "augment.extra": None,
    "train.callback": None,
    "eval.metric": None,
    "norm_epsilon": 1e-5,
    "loss.l1_gain": 0,
    "loss.one_to_many": None,
    "auto_side": 288,
    "tile": None,
    "train.cached_views": None,
    "cache_gigabytes": 10,
    "data.group": None,
}
# Up to format 4, a checkpoint's `tally` is a vector of those of these sums that its run has.
TALLY_ORDER = (
    *("steps", "learning_rate", "loss_box", "loss_parameterization", "loss_objectness", "loss_classes"),
    *("loss_landmarks", "loss_extra", "loss_one_to_many", "objects", "unassigned", "positives", "unreachable"),
)


def migrate_record(record: dict[str, Any]) -> dict[str, Any]:
    if record["yolojax_format"] <= 3:
        record = _migrate_record_to_format_4(record)
    return _migrate_record_to_format_5(record) if record["yolojax_format"] <= 4 else record


def _migrate_record_to_format_5(record: dict[str, Any]) -> dict[str, Any]:
    """Lists the keys whose defaults have changed in `left_open`, so that a resume restores their values."""
    config, left_open = record["config"], dict(record["left_open"])
    if config["augment"]["flip"] == "auto":  # An imported run never resolved it.
        config["augment"]["flip"] = None
    if "augment.flip" in left_open:
        left_open["augment.flip"] = None
    if config["data"]["group"] is None:
        left_open["data.group"] = "auto"
    config["auto_zoom"], train = 1, config["train"]
    has_views = train["cached_views"] and "backbone" in (train["frozen"] or ())
    train |= {"method": None, "layer_decay": 1, "runs_per_program": 1, "view_pool": 1 if has_views else None}
    left_open["train.view_pool"] = None
    return record | {"left_open": left_open, "resumable": _is_resumable(record)}


def _migrate_record_to_format_4(record: dict[str, Any]) -> dict[str, Any]:
    config = record["config"]
    for key, value in ADDED_KEYS.items():
        group, _, name = key.rpartition(".")
        (config.setdefault(group, {}) if group else config).setdefault(name, value)

    train = config["train"]
    hardware_settings = {"train.precision": train["precision"], "warp_on": config["warp_on"]}
    left_open: dict[str, Any] = {key: value for key, value in hardware_settings.items() if value == "auto"}
    left_open |= {"pixel_range": None, "tile": "auto"}
    if train["weight_decay"] == 0.05 and train["optimizer"] != "sgd":  # It was the default.
        left_open["train.weight_decay"] = None
    if config["augment"]["flip"] == 0.5:  # It was the default.
        left_open["augment.flip"] = None
    config["warp_on"] = record.get("warped_on", "host")
    if train["precision"] == "auto":
        train["precision"] = "float32" if "× cpu" in record["environments"][0]["device"] else "bfloat16"
    if config["eval"]["max_detections"] == 300:  # It was the default, and is what most data gets now.
        config["eval"]["max_detections"] = None

    unrecorded: dict[str, Any] = {"trunk": None, "init": None, "imported": None, "landmarks": [], "behaviour": None}
    return unrecorded | {"most_objects": 0, "left_open": left_open} | record


def migrate_row(row: dict[str, Any]) -> dict[str, Any]:
    return row | {key: row.get(key) for key in ("images_per_second", "input_wait_seconds_per_step")}


def migrate_summary(summary: dict[str, Any]) -> dict[str, Any]:
    unmeasured = {"images_per_second": None, "input_wait_share": None, "images_at_limit": None}
    unrecorded: dict[str, Any] = {"mistakes": [], "cautions": []}
    return unrecorded | _migrate_scoring(summary) | {"diagnostics": unmeasured | summary["diagnostics"]}


def migrate_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    if manifest["yolojax_format"] == 4:
        manifest["resumable"] = _is_resumable(manifest)
        for setup in manifest["setups"]:
            setup["settings"] |= {
                "auto_zoom": 1,
                "train.method": None,
                "train.layer_decay": 1,
                "train.runs_per_program": "auto",
                "train.view_pool": None,
            }
            if setup["settings"]["augment.flip"] == "auto":  # The study's runs hold the value that it resolved to.
                setup["settings"]["augment.flip"] = None
    if manifest["yolojax_format"] > 3:
        return manifest
    study_fields = {"data": manifest["data"], "synthetic": manifest["synthetic"], "fold": None, "cautions": []}
    arms: list[Any] = [study_fields | _migrate_scoring(arm) for arm in manifest["arms"]]
    seeds = len(arms[0]["runs"])
    looks = [{"seeds": seeds, "share": 0.85, "for_all": True, "taken": False}] if seeds > 1 else []
    budget = {"seeds": seeds, "sources": [], "folds": None, "until": None, "looks": looks}
    return {"resumable": False, "files": {}, "setups": []} | budget | manifest | {"arms": arms}


def _is_resumable(stored: dict[str, Any]) -> bool:
    """Format 4 gave a run or a study that began under an earlier format `conventions` that are all false."""
    return any(stored.get("conventions", {}).values())


def _migrate_scoring(scored: dict[str, Any]) -> dict[str, Any]:
    defaults: dict[str, Any] = {
        key: ADDED_KEYS[key] for key in ("nms", "eval.sigma", "windows.convolutional", "eval.metric", "data.group")
    }
    defaults |= {"limit_per_class": 100, "limit_with_landmarks": 20, "photos": scored["scoring"]["images"], "code": {}}
    return scored | {"scoring": defaults | scored["scoring"]}
