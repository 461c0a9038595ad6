"""Bytes by key, in a folder of bounded size that any number of processes may share."""

import os
import shutil
import tempfile
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from yolojax.filesystem import get_cache_directory

SPARED_BYTES = 2 * 2**30  # Of the disk, so that checkpoints still find room.
KEPT_SHARE, TRIM_SHARE = 7 / 8, 1 / 64  # Of the limit: what a trim leaves, and what a process writes between trims.


class DiskCache:
    """It takes no locks. An entry is written aside and then renamed, and ends in a checksum.

    So a kill, a full disk or another's trim can only cause a miss.
    """

    def __init__(self, folder: Path, limit: float) -> None:
        self._folder, self._limit, self._written = folder, limit, limit

    def has_room_for(self, lengths: Sequence[int]) -> bool:
        return sum(lengths) <= KEPT_SHARE * self._limit and max(lengths) < TRIM_SHARE * self._limit

    def get(self, key: str) -> memoryview | None:
        try:
            entry = memoryview((self._folder / key).read_bytes())
            os.utime(self._folder / key)
        except OSError:
            return None
        return entry[:-4] if entry[-4:] == _checksum(entry[:-4]) else None

    def put(self, key: str, content: bytes) -> None:
        if len(content) > TRIM_SHARE * self._limit:  # So a limit of 0 also leaves the entries of others alone.
            return
        with suppress(OSError):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._written += len(content)
            if self._written >= TRIM_SHARE * self._limit:
                self._written = 0
                self._trim()
            if shutil.disk_usage(self._folder).free < SPARED_BYTES:
                return
            with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as draft:
                draft.writelines([content, _checksum(content)])
            os.replace(draft.name, self._folder / key)

    def _trim(self) -> None:
        """Removes what was used longest ago, and so in time any draft that a kill has left."""
        entries = []
        for entry in os.scandir(self._folder):
            with suppress(FileNotFoundError):
                entries.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
        held = 0
        for _, length, path in sorted(entries, reverse=True):
            if (held := held + length) > KEPT_SHARE * self._limit:
                Path(path).unlink(missing_ok=True)


def shared_cache(gigabytes: float) -> DiskCache:
    """The one that all runs of this user share."""
    return DiskCache(Path(get_cache_directory(), "arrays"), gigabytes * 1e9)


def _checksum(content: bytes | memoryview) -> bytes:
    return zlib.crc32(content).to_bytes(4)
