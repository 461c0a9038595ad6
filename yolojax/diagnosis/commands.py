"""The shell commands that carry out a run's advice. Each is None if the data it needs is only in memory."""

import os
from collections.abc import Mapping
from typing import Any

from yolojax.config.command_lines import format_command, format_flags, get_trust_flags
from yolojax.config.components import names_user_file
from yolojax.config.finetune_commands import list_finetune_flags
from yolojax.data import memory
from yolojax.diagnosis.findings import Findings

TUNING_FACTOR = 3  # From the run's learning rate to each end of the tuned range.


def format_train(findings: Findings, overrides: Mapping[str, Any]) -> str | None:
    """Trains the run's config again with `overrides`. An imported run starts from its own weights."""
    initial_run = findings.folder.path if findings.folder.read_record()["imported"] else None
    return _format_with_run_config(findings, "train", _format_overrides({"init": initial_run, **overrides}))


def format_tuning_sweep(findings: Findings) -> str | None:
    """Tunes the learning rate of the run's config."""
    rate = findings.evaluation.detector.config.train.learning_rate
    tuned_range = f"{rate / TUNING_FACTOR:.2g}..{rate * TUNING_FACTOR:.2g}"
    return _format_with_run_config(findings, "sweep", [f"--tune=train.learning_rate={tuned_range}"])


def format_finetune(findings: Findings) -> str | None:
    """Trains `finetune`, or on an accelerator `finetune_full`, on the run's data and splits."""
    return _format_on_training_data(findings, "train", *list_finetune_flags(findings.folder.read_record()))


def format_evaluate(findings: Findings, overrides: Mapping[str, Any]) -> str | None:
    """Scores the run on the same images again, with `overrides`."""
    if findings.evaluation.dataset.source == memory.SOURCE:
        return None
    flags = [*format_flags(findings.scoring_flags), *_format_overrides(overrides), *get_trust_flags(findings.folder)]
    return format_command("evaluate", findings.folder.path, *flags)


def _format_with_run_config(findings: Findings, command: str, flags: list[str]) -> str | None:
    run_directory = findings.folder
    return _format_on_training_data(
        findings, command, f"--config={run_directory.path}", *flags, *get_trust_flags(run_directory)
    )


def _format_on_training_data(findings: Findings, *argv: str) -> str | None:
    """Adds the run's training data to `argv`, or the scored data if the run has none or its own has moved."""
    record = findings.folder.read_record()
    source = record["config"]["data"]["source"]
    has_moved = os.path.isabs(source) and not (names_user_file(source) or os.path.exists(source))
    if record["imported"] or source == memory.SOURCE or has_moved:
        source = findings.evaluation.dataset.source
    if source == memory.SOURCE:
        return None
    flags = {"data": source, "config.data.skip_bad": findings.scoring_flags.get("config.data.skip_bad")}
    return format_command(*argv, *format_flags(flags))


def _format_overrides(overrides: Mapping[str, Any]) -> list[str]:
    return format_flags({f"config.{key}": value for key, value in overrides.items()})
