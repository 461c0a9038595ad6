"""The transaction logs that W&B's client writes offline, one for each time that a run is opened."""

import json
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# A .wandb file has a header of its own, and then protobuf records in LevelDB's log format.
FILE_HEADER_BYTES, BLOCK_BYTES = 7, 32_768
CHUNK_HEADER = struct.Struct("<IHB")  # The checksum, the length and the type.
FINAL_CHUNK_TYPES = 1, 4  # A complete record, or the last chunk of one.


@dataclass(frozen=True)
class OfflineLog:
    path: Path
    last_step: int  # Of the rows on disk. A killed process loses those that it had buffered.
    is_complete: bool  # Whether the run was finished.

    @property
    def reaches_server(self) -> bool:
        """Whether its rows have been synced, or will be. An incomplete log is excluded from any later sync."""
        return self.is_complete or self.path.with_suffix(".wandb.syncstate").exists()

    def exclude_from_sync(self) -> None:
        """Makes `wandb sync` skip it. An incomplete log would be sent at every sync, or would abort the sync."""
        self.path.with_suffix(".wandb.synced").touch()


def find_offline_logs(root: str, project_path: str, run_id: str) -> list[OfflineLog]:
    """Returns the offline logs in `root`/wandb that belong to `run_id` in `project_path`, which is ENTITY/PROJECT."""
    logs = []
    for path in sorted(Path(root).glob(f"wandb/offline-run-*/run-{run_id}.wandb")):
        logged_project, last_step, is_complete = project_path, 0, False  # A killed process may have flushed nothing.
        for record in _read_records(path):
            if record.HasField("run") and record.run.project:
                logged_project = f"{record.run.entity}/{record.run.project}"
            for item in record.history.item:
                if "step" in (item.key, ".".join(item.nested_key)):
                    last_step = max(last_step, json.loads(item.value_json))
            is_complete |= record.HasField("exit")
        if logged_project == project_path:
            logs.append(OfflineLog(path, last_step, is_complete))
    return logs


def _read_records(path: Path) -> Iterator[Any]:
    """Yields each complete record in the file at `path`. W&B's Python package has no reader for it."""
    from wandb.proto.wandb_internal_pb2 import Record  # ty: ignore[missing-module-member]

    with path.open("rb") as file:
        offset, payload = FILE_HEADER_BYTES, b""
        while block := file.read(BLOCK_BYTES):
            while offset + CHUNK_HEADER.size <= len(block):
                _, length, chunk_type = CHUNK_HEADER.unpack_from(block, offset)
                offset += CHUNK_HEADER.size + length
                if offset > len(block):
                    return
                payload += block[offset - length : offset]
                if chunk_type in FINAL_CHUNK_TYPES:
                    yield Record.FromString(payload)
                    payload = b""
            offset = 0
