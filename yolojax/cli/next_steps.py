"""The commands that the terminal suggests after a result. Each function maps labels to shell commands."""

import os
from argparse import Namespace
from collections.abc import Mapping
from typing import Any

from yolojax.config.command_lines import format_command, format_flags, format_path_argument, get_trust_flags
from yolojax.config.components import names_user_file
from yolojax.config.finetune_commands import could_train_backbone, list_finetune_flags
from yolojax.filesystem import is_remote, resolve_path
from yolojax.store.run_directory import RunDirectory
from yolojax.study.experiment import DEFAULT_UNTIL_SEED_COUNT
from yolojax.study.results import read_manifest

SUGGESTED_MARGIN = 0.01  # In AP.


def suggest_after_train(result: Mapping[str, Any]) -> dict[str, str]:
    """`result` is that of `yolojax.train`, with the run's `workdir`."""
    run, run_directory = format_path_argument(result["workdir"]), RunDirectory(result["workdir"])
    trust_flags = get_trust_flags(run_directory)
    has_examples = not is_remote(run) and run_directory.examples.exists()  # `predict` reads only local images.
    image = os.path.join(run, run_directory.examples.name, "0.jpg") if has_examples else "IMAGE"
    commands = {"Try it with": format_command("predict", run, image, *trust_flags)}
    if result["AP50"] is not None:  # `report` refuses a split without objects.
        commands["See why it fails with"] = format_command("report", run, *trust_flags)
    if could_train_backbone(record := run_directory.read_record()):
        flags = *list_finetune_flags(record), f"--data={record['config']['data']['source']}", *trust_flags
        commands["Train the backbone too with"] = format_command("train", *flags)
    return commands


def suggest_after_sweep(comparison: Mapping[str, Any], arguments: Namespace) -> dict[str, str]:
    """`comparison` includes the study's `workdir`. More seeds run and log where the sweep's `arguments` said."""
    study, commands = comparison["workdir"], {}
    required_seeds = max((arm["difference"] or {}).get("seeds_needed") or 0 for arm in comparison["arms"])
    if required_seeds and not comparison["margin"]:
        seed_count = min(required_seeds, 2 * len(comparison["seeds"]))
        manifest = read_manifest(resolve_path(study))
        setups = manifest["setups"]
        has_reader = any(
            map(names_user_file, [*manifest["sources"], *(setup["settings"]["data.source"] for setup in setups)])
        )
        flags = {
            "workdir": study,
            "until": SUGGESTED_MARGIN,
            "seeds": seed_count if seed_count > DEFAULT_UNTIL_SEED_COUNT else None,
            "trust-code": has_reader or any(setup["code"] or setup["settings"]["trust_code"] for setup in setups),
            "jobs": arguments.jobs,
            "wandb": arguments.wandb,
            "wandb-models": arguments.wandb_models,
        }
        slurm_flags = [f"--slurm={option}" for option in arguments.slurm or ()]
        commands["Add seeds until it is settled with"] = format_command("sweep", *format_flags(flags), *slurm_flags)
    return commands | {"Write its report with": format_command("report", format_path_argument(study))}


def suggest_after_import(result: Mapping[str, Any]) -> dict[str, str]:
    """`result` is that of an import, with the run's `workdir`. A pretrained backbone has no classes."""
    run = format_path_argument(result["workdir"])
    if result["classes"]:
        return {"Try it on an IMAGE of yours with": format_command("predict", run, "IMAGE")}
    return {"Train on it with": format_command("train", "--config=finetune", f"--config.backbone=run:{run}")}
