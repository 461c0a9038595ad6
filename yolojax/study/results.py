"""Reads the results in a study's directory. This needs no accelerator, no data and no network."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from etils import epath

from yolojax import filesystem
from yolojax.config.user_code import is_same_scoring
from yolojax.errors import InputError
from yolojax.store import migrations, schemas
from yolojax.store.run_directory import MANIFEST, RunDirectory
from yolojax.store.schemas import ArmRecord, Manifest, RunEntry, Summary

EXAMPLE_IMAGES_FILE = "differing-images/boxes.json"
TRIAL_NAME_PATTERN = r"seed-\d+|tuning(-1-in-\d+)?"  # Of the directory of a study's run.


@dataclass(frozen=True)
class RunResult:
    seed: int
    name: str
    directory: RunDirectory
    status: str  # finished, diverged, crashed or unfinished
    message: str = ""
    summary: Summary | None = None


@dataclass(frozen=True)
class BlockResult:
    """An arm's runs on one data set, or on one fold of it."""

    record: ArmRecord
    runs: list[RunResult]


@dataclass(frozen=True)
class ArmResult:
    name: str
    settings: dict[str, str]
    blocks: list[BlockResult]  # By data set, then by fold.

    @property
    def runs(self) -> list[RunResult]:
        return [run for block in self.blocks for run in block.runs]

    @property
    def seeds(self) -> list[int]:
        """The scheduled seeds of the first block."""
        return [run.seed for run in self.blocks[0].runs]

    @cached_property
    def finished(self) -> dict[int, list[Summary]]:
        """The summary of each block, by the index of each seed that has finished in all blocks."""
        by_seed = enumerate(zip(*([run.summary for run in block.runs] for block in self.blocks), strict=True))
        return {index: list(summaries) for index, summaries in by_seed if all(summaries)}

    @property
    def summaries(self) -> list[Summary]:
        return [summary for summaries in self.finished.values() for summary in summaries]

    @property
    def diverged(self) -> bool:
        return any(run.status == "diverged" for run in self.runs)

    @property
    def data_sets(self) -> list[str]:
        return list(dict.fromkeys(block.record["data"] for block in self.blocks))

    def select_data_set(self, data: str) -> ArmResult:
        return replace(self, blocks=[block for block in self.blocks if block.record["data"] == data])


@dataclass(frozen=True)
class Study:
    path: epath.Path
    manifest: Manifest
    arms: list[ArmResult]
    original: Study | None = None  # Set if `arms` hold the scores of another split than the sweep's.

    @property
    def started_runs(self) -> list[tuple[ArmResult, RunResult]]:
        return [(arm, run) for arm in self.arms for run in arm.runs if run.directory.record_file.exists()]


def list_blocks(arms: Sequence[ArmResult]) -> list[tuple[ArmResult, BlockResult]]:
    return [(arm, block) for arm in arms for block in arm.blocks]


def read_manifest(study: epath.Path) -> Manifest:
    return schemas.read_versioned(study / MANIFEST, "study", Manifest, migrations.migrate_manifest)


def list_started_runs(directory: epath.Path, pattern: str = TRIAL_NAME_PATTERN) -> list[RunDirectory]:
    """Returns the runs below `directory` whose names match `pattern`, including those of earlier sweeps."""
    runs = []
    for entry in sorted(directory.iterdir()) if directory.is_dir() else ():
        if "=" in entry.name:  # The directories between a study and its runs are named KEY=VALUE.
            runs += list_started_runs(entry, pattern)
        elif re.fullmatch(pattern, entry.name) and RunDirectory(entry).record_file.exists():
            runs.append(RunDirectory(entry))
    return runs


def read_precision(study: epath.Path) -> str | None:
    """Returns the precision that all started runs of `study` share, which a seed on other hardware must keep."""
    precisions = {run.read_record()["config"]["train"]["precision"] for run in list_started_runs(study)}
    return precisions.pop() if len(precisions) == 1 else None


def read_study(path: filesystem.PathLike) -> Study:
    directory = filesystem.resolve_path(path)
    manifest = read_manifest(directory)
    study = Study(directory, manifest, read_arms(directory, manifest["arms"]))
    _require_distinct_runs([run for _, run in study.started_runs])
    return study


def read_arms(study: epath.Path, records: Sequence[ArmRecord]) -> list[ArmResult]:
    arms: dict[str, ArmResult] = {}
    for record in records:
        arm = arms.setdefault(record["name"], ArmResult(record["name"], record["settings"], []))
        arm.blocks.append(BlockResult(record, [_read_run(study, entry, record["scoring"]) for entry in record["runs"]]))
    return list(arms.values())


def list_environment_warnings(runs: Sequence[RunDirectory]) -> list[str]:
    environments: list[Any] = [environment for run in runs for environment in run.read_record()["environments"]]
    return [
        f"The runs come from different {label}" + ("." if key == "versions" else f": {', '.join(values)}.")
        for key, label in {"commit": "commits", "versions": "library versions", "device": "devices"}.items()
        if len(values := sorted({str(environment[key]) for environment in environments})) > 1
    ]


def _require_distinct_runs(runs: Sequence[RunResult]) -> None:
    """Raises InputError for a copied run, which would count twice and make an interval too narrow."""
    first: dict[str, RunResult] = {}
    for run in runs:
        record = run.directory.read_record()
        if (seed := record["config"]["seed"]) != run.seed:
            raise InputError(f"{run.directory.path}: holds a run of seed {seed}. Move it away, and sweep again.")
        if (original := first.setdefault(record["id"], run)) is not run:
            paths = f"{run.directory.path} and {original.directory.path}"
            raise InputError(f"{paths} hold one run twice. Move the copy away, and sweep again.")


def _read_run(study: epath.Path, entry: RunEntry, scoring: dict[str, Any]) -> RunResult:
    seed, name, directory = entry["seed"], entry["name"], RunDirectory(study / entry["folder"])
    # A summary from other thresholds or another split does not count as finished.
    if (summary := directory.read_summary()) and is_same_scoring(directory, summary["scoring"], scoring):
        return RunResult(seed, name, directory, "finished", summary=summary)
    if failure := directory.read_failure():
        return RunResult(seed, name, directory, failure["status"], failure["message"])
    return RunResult(seed, name, directory, "unfinished")
