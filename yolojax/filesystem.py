"""File access for runs and studies. It goes through `etils.epath`, so a directory may be in a `gs://` bucket."""

import hashlib
import json
import os
import re
import zlib
from collections.abc import Generator
from contextlib import ExitStack, contextmanager
from typing import Any

import filelock
from etils import epath

from yolojax.errors import InputError

PathLike = str | os.PathLike[str]

LOCK_TIMEOUT_SECONDS = 5.0  # A killed process holds its lock until it has exited.

# Where TensorFlow happens to be installed, etils would reach buckets through it, and through caches of its own.
os.environ.setdefault("EPATH_USE_TF", "false")


def resolve_path(path: PathLike) -> epath.Path:
    """Returns `path` as an absolute path, which Orbax requires."""
    if not is_remote(path):
        return epath.Path(path).expanduser().resolve()
    if not str(path).startswith("gs://"):
        raise InputError(f"{path}: a remote folder must be a gs:// bucket.")
    import fsspec.config

    fsspec.config.conf.setdefault("gcs", {})["use_listings_cache"] = False  # It hides other hosts' writes.
    return epath.Path(path)


def is_remote(path: PathLike) -> bool:
    return "://" in str(path)


def get_data_name(data: str) -> str:
    """Returns a name for the source `data` in titles and paths. A file such as data.yaml gets its directory's too."""
    if data.startswith("tfds:"):
        return "-".join(re.split(r"[:/]+", data)[-3:])
    if reader := re.search(r"([^/]+)\.py:(\w+)", data):
        return "-".join(reader.groups())
    path = os.path.realpath(os.path.expanduser(data))
    directory, name = os.path.split(path)
    return f"{os.path.basename(directory)}-{os.path.splitext(name)[0]}" if os.path.isfile(path) else name


def write_bytes(path: epath.Path, content: bytes) -> None:
    """Writes `content` atomically: a kill or a full disk leaves either the old file or the new one."""
    if is_remote(path):  # A bucket's upload is atomic.
        path.write_bytes(content)
        return
    temporary_path = path.with_name(f".{zlib.crc32(os.fsencode(path.name)):08x}.draft")  # A suffix may not fit.
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path.write_bytes(content)
    temporary_path.replace(path)


def list_files(directory: epath.Path) -> dict[str, epath.Path]:
    """Returns all files at any depth below `directory`, by their relative paths."""
    files: dict[str, epath.Path] = {}
    for entry in directory.iterdir():
        children = list_files(entry) if entry.is_dir() else {"": entry}
        files |= {f"{entry.name}/{name}".rstrip("/"): path for name, path in children.items()}
    return files


def get_cache_directory() -> str:
    return os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "yolojax")


def fetch_local_copy(path: str) -> str:
    """Returns a local path for random access to `path`. A bucket's file is downloaded once for each version."""
    if not is_remote(path):
        return path
    remote = resolve_path(path)
    status = remote.stat()
    version = hashlib.sha256(f"{path} {status.length} {status.mtime}".encode()).hexdigest()[:16]
    copy = epath.Path(get_cache_directory()) / "buckets" / version / remote.name
    copy.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(copy.parent / ".lock"):  # A sweep's jobs request it concurrently.
        if not copy.exists():
            remote.copy(temporary_path := copy.with_name(".draft"), overwrite=True)
            temporary_path.replace(copy)
    return str(copy)


def write_json(path: epath.Path, value: Any, indent: int | None = 1) -> None:
    write_bytes(path, json.dumps(value, indent=indent).encode() + b"\n")


def round_trip_json(value: Any) -> Any:
    """Returns `value` as it reads back from JSON, with lists for tuples."""
    return json.loads(json.dumps(value))


def read_json(path: epath.Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot be read ({error}).") from None


@contextmanager
def lock_directory(directory: epath.Path, *, blocking: bool = False) -> Generator[None]:
    """Excludes other writers from `directory` until the block or the process ends. Buckets have no locks.

    Unless `blocking` is true, it raises InputError if another process holds the lock for `LOCK_TIMEOUT_SECONDS`.
    """
    timeout = -1 if blocking else LOCK_TIMEOUT_SECONDS
    with ExitStack() as stack:
        try:
            if not is_remote(directory):
                directory.mkdir(parents=True, exist_ok=True)
                # Another thread may release it.
                stack.enter_context(filelock.FileLock(directory / ".lock", timeout=timeout, thread_local=False))
        except filelock.Timeout:
            raise InputError(f"{directory}: another process is writing to it.") from None
        except OSError as error:
            raise InputError(f"{directory}: cannot be written to ({error}).") from None
        yield
