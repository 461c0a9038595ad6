"""A run's directory, which is the only record of it. docs/runs.md gives the layout. Reading it needs no JAX."""

import json
import logging
from collections.abc import Sequence
from typing import Any

from etils import epath

from yolojax import filesystem
from yolojax.errors import InputError
from yolojax.store import migrations, schemas
from yolojax.store.schemas import CheckpointDigests, Failure, RunRecord, SplitScores, Summary
from yolojax.store.sources import ModuleRecords

log = logging.getLogger(__name__)

MANIFEST, FROZEN_WEIGHTS = "study.json", "frozen-weights"

MetricsRow = dict[str, Any]
"""One line of metrics.jsonl."""


class RunDirectory:
    def __init__(self, path: filesystem.PathLike) -> None:
        self.path = filesystem.resolve_path(path)
        self.record_file = self.path / "config.json"
        self.digests_file = self.path / "data.json"
        self.images_file = self.path / "images.json"
        self.metrics_file = self.path / "metrics.jsonl"
        self.summary_file = self.path / "summary.json"
        self.detections_file = self.path / "found.json"
        self.failure_file = self.path / "failure.json"
        self.checkpoints = self.path / "checkpoints"
        self.split_scores = self.path / "scores"
        self.examples = self.path / "examples"

    def contains_run(self) -> bool:
        """Whether a run has started here. Raises InputError if starting one would overwrite other files."""
        if self.record_file.exists():
            return True
        files = self.digests_file, self.images_file, self.metrics_file, self.summary_file, self.detections_file
        for path in (*files, self.checkpoints, self.examples, self.path / MANIFEST):
            if path.exists():
                raise InputError(f"{self.path}: is not a run, but holds {path.name}. Choose another workdir.")
        return False

    def read_record(self) -> RunRecord:
        return schemas.read_versioned(self.record_file, "run", RunRecord, migrations.migrate_record)

    def list_records(self) -> list[RunRecord]:
        """Returns the record if the run has started, and otherwise an empty list."""
        return [self.read_record()] if self.record_file.exists() else []

    def read_images(self) -> dict[str, Any]:
        """Returns the images' `checksums` by split, and as `trained_on` the signatures of all training images."""
        unrecorded: dict[str, Any] = {"checksums": {}, "trained_on": None}
        return filesystem.read_json(self.images_file) if self.images_file.exists() else unrecorded

    def read_digests(self) -> dict[str, dict[str, str]]:
        """Returns each image's digest, for the training and the evaluation split."""
        return filesystem.read_json(self.digests_file) if self.digests_file.exists() else {}

    def read_summary(self) -> Summary | None:
        """Returns None until the run has finished."""
        path = self.summary_file
        return schemas.read_validated(path, Summary, migrations.migrate_summary) if path.exists() else None

    def read_split_scores(self) -> dict[str, SplitScores]:
        """Returns the scores of each further split, if they are of the run's current weights and scoring keys."""
        if not (self.split_scores.exists() and (summary := self.read_summary())):
            return {}
        stored = (schemas.read_validated(path, SplitScores) for path in sorted(self.split_scores.glob("*.json")))
        current = summary["weights_sha256"], summary["scoring"]
        return {
            scores["split"]: scores
            for scores in stored
            if (scores["weights_sha256"], scores["summary_scoring"]) == current
        }

    def is_complete(self) -> bool:
        """Whether the run has finished, or was imported."""
        return self.summary_file.exists() or bool(self.read_record()["imported"])

    def read_failure(self) -> Failure | None:
        return schemas.read_validated(self.failure_file, Failure) if self.failure_file.exists() else None

    def record_failure(self, status: str, message: str) -> None:
        filesystem.write_json(self.failure_file, Failure(status=status, message=message))

    def record_data_source(self, source: str) -> None:
        """Sets `data.source` of a finished run whose data has moved. Its record keeps its other fields and format."""
        stored = filesystem.read_json(self.record_file)
        if stored["config"]["data"]["source"] != source:
            stored["config"]["data"]["source"] = source
            filesystem.write_json(self.record_file, stored)

    def record_modules(self, modules: ModuleRecords) -> None:
        """Adds those of `modules` that the record lacks. Nothing else in it changes, and neither does its format."""
        stored = filesystem.read_json(self.record_file)
        if modules.keys() - (recorded := stored.get("modules", {})):
            filesystem.write_json(self.record_file, stored | {"modules": modules | recorded})

    def read_metrics(self) -> list[MetricsRow]:
        try:
            lines = self.metrics_file.read_text().splitlines() if self.metrics_file.exists() else []
            if lines and lines[-1] and not lines[-1].endswith("}"):  # An interrupted copy, for example.
                log.warning("%s: is cut off, and its last row is left out.", self.metrics_file)
                lines.pop()
            return [migrations.migrate_row(json.loads(line)) for line in lines if line]
        except ValueError as error:
            raise InputError(f"{self.metrics_file}: cannot be read ({error}).") from None

    def find_frozen_weights_file(self, digest: str) -> epath.Path:
        """Returns the run's own copy if it has one or belongs to no study, and otherwise the path in its study."""
        name = f"{FROZEN_WEIGHTS}/{digest}.safetensors"
        for directory in () if (self.path / name).exists() else self.path.parents:
            if (directory / MANIFEST).exists():
                return directory / name
            if "=" not in directory.name:  # The directories between a study and its runs are named KEY=VALUE.
                break
        return self.path / name

    def list_model_files(self, step: int) -> dict[str, epath.Path]:
        """Returns all files that `yolojax.load` needs for the checkpoint of `step`, by their paths in a run."""
        checkpoint = self.checkpoints / str(step)
        files = {f"checkpoints/{step}/{name}": path for name, path in filesystem.list_files(checkpoint).items()}
        if digest := read_checkpoint_digests(checkpoint).get("frozen"):
            files[f"{FROZEN_WEIGHTS}/{digest}.safetensors"] = self.find_frozen_weights_file(digest)
        return files | {self.record_file.name: self.record_file}

    def write_metrics(self, rows: Sequence[MetricsRow]) -> None:
        """Rewrites the file with `rows`, since a bucket cannot append and a kill must not leave a partial line."""
        filesystem.write_bytes(self.metrics_file, "".join(json.dumps(row) + "\n" for row in rows).encode())


def read_checkpoint_digests(checkpoint: epath.Path) -> CheckpointDigests:
    return schemas.read_validated(checkpoint / "sha256/metadata", CheckpointDigests)  # Orbax's JSON item `sha256`.
