"""`init=hf:OWNER/NAME/FILE.pt`: an Ultralytics checkpoint from the model hub, imported into the cache as a run."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from yolojax.config.keys import RequestedConfig
from yolojax.config.loading import load_requested_config
from yolojax.errors import InputError
from yolojax.filesystem import get_cache_directory
from yolojax.inference.importing import import_ultralytics
from yolojax.models.fingerprint import compute_source_digest
from yolojax.pretrained.hub import fetch, get_commit
from yolojax.store import checkpoints
from yolojax.store.run_directory import RunDirectory

PREFIX = "hf:"
SOURCE_PATTERN = r"hf:(?P<repository>[^/@]+/[^/@]+)/(?P<file>[^@]+\.pt)(?P<revision>@.+)?"


class ImportedCheckpoint(NamedTuple):
    directory: Path
    revision: str | None


def import_hub_checkpoint(source: str) -> ImportedCheckpoint:
    if not (match := re.fullmatch(SOURCE_PATTERN, source)):
        raise InputError(f"{source}: must be hf:OWNER/NAME/FILE.pt, with an optional @REVISION at its end.")
    path = fetch(match["repository"] + (match["revision"] or ""), match["file"])
    with path.open("rb") as file:  # Another release may import the same file differently.
        name = f"{hashlib.file_digest(file, 'sha256').hexdigest()[:32]}-{compute_source_digest()}"
    directory = Path(get_cache_directory(), "imports", name)
    if not checkpoints.has_checkpoint(RunDirectory(directory), 0):
        import_ultralytics(path, directory)
    return ImportedCheckpoint(directory, get_commit(path))


def load_default_config(overrides: Mapping[str, Any]) -> RequestedConfig:
    """Returns the config of a user who named none: that of the hub checkpoint in `init`, and otherwise `quick`."""
    if not (init := str(overrides.get("init", ""))).startswith(PREFIX):
        return load_requested_config("quick")
    return load_requested_config(import_hub_checkpoint(init).directory, {"train.precision": "auto"})
