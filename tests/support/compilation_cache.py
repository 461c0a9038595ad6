"""Maintenance of the JAX compilation cache that is kept between test runs.

JAX can bound a cache itself, but then scans the directory under a lock on every write, and never replaces a torn entry.
"""

from compression import zstd
from contextlib import suppress
from pathlib import Path

MAX_CACHE_BYTES = 2**30


def prune_cache(directory: Path, max_bytes: int = MAX_CACHE_BYTES) -> None:
    """Deletes the entries that a kill left incomplete, then the least recently used ones beyond `max_bytes`."""
    directory.mkdir(exist_ok=True)
    stamp = directory / "verified"
    verified_ns = stamp.stat().st_mtime_ns if stamp.exists() else 0
    entries = []
    for path in directory.glob("*-cache"):
        with suppress(FileNotFoundError):  # A concurrent test run may delete it.
            status = path.stat()
            if status.st_mtime_ns >= verified_ns and not _is_complete(path):
                path.unlink()
            else:
                entries.append((max(status.st_atime, status.st_mtime), status.st_size, path))
    stamp.touch()

    total_bytes = 0
    for _, size, path in sorted(entries, reverse=True):
        total_bytes += size
        if total_bytes > max_bytes:
            path.unlink(missing_ok=True)


def _is_complete(path: Path) -> bool:
    content = path.read_bytes()
    try:
        return zstd.get_frame_size(content) == len(content)
    except zstd.ZstdError:
        return False
