"""Runs that are stored as W&B artifacts, and access to W&B's client."""

import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from yolojax.errors import InputError
from yolojax.filesystem import get_cache_directory
from yolojax.progress import report_progress

PREFIX = "wandb:"
NAME_PATTERN = r"(?P<collection>[^/:]+/[^/:]+/[^/:]+)(:(?P<alias>[^/:]+))?"


class DownloadedRun(NamedTuple):
    source: str  # With its version in place of an alias, so that it always names these weights.
    directory: Path


def download_run(source: str) -> DownloadedRun:
    """Returns the run in the artifact `source`, which is wandb:ENTITY/PROJECT/NAME:ALIAS. A version is fetched once."""
    if not (match := re.fullmatch(NAME_PATTERN, source.removeprefix(PREFIX))):
        raise InputError(
            f"{source}: must be wandb:ENTITY/PROJECT/NAME:ALIAS, such as wandb:lab/boxes/model-1a2b:latest."
        )
    wandb, name = import_wandb(), f"{match['collection']}:{match['alias'] or 'latest'}"
    cache = Path(get_cache_directory(), "artifacts", quote(wandb.setup().settings.base_url, safe=""))
    if (directory := cache / quote(name, safe="")).exists():  # Only versions are stored, and never aliases.
        return DownloadedRun(PREFIX + name, directory)
    if not is_online():
        raise InputError(f"{source}: cannot be downloaded, since W&B is offline. Set WANDB_MODE=online.")
    try:
        with report_progress(f"Downloading {source}"):
            artifact = wandb.Api().artifact(name)
            name = f"{match['collection']}:{artifact.version}"
            if "config.json" not in artifact.manifest.entries:
                raise InputError(f"{source}: holds no yolojax run. `--wandb-models` uploads one.")
            if not (directory := cache / quote(name, safe="")).exists():
                _download_atomically(artifact, directory)
    except InputError:
        raise
    except Exception as error:  # W&B's client has no common base class for its errors.
        raise InputError(f"{source}: cannot be downloaded: {error}") from error
    return DownloadedRun(PREFIX + name, directory)


def _download_atomically(artifact: Any, directory: Path) -> None:
    directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory.parent) as temporary:
        downloaded = artifact.download(os.path.join(temporary, "run"), skip_cache=True)
        with suppress(OSError):  # Another job of the sweep has finished first.
            os.rename(downloaded, directory)


def is_online() -> bool:
    """Returns False if W&B's mode is `offline` or `disabled`."""
    return import_wandb().setup().settings.mode in ("online", "shared")


def import_wandb() -> Any:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # Error reports would go to a third-party host.
    os.environ.setdefault("WANDB_SILENT", "true")
    import wandb

    return wandb
