"""The record files of a prepared TFDS set, with random access. A record is a map of features."""

import os
import struct
from collections.abc import Iterator
from typing import Any

from yolojax.errors import InputError
from yolojax.filesystem import fetch_local_copy, resolve_path

LENGTH = struct.Struct("<QI")  # A TFRecord: its length, a checksum, its bytes, and another checksum.
CHECKSUM_BYTES = 4
READ_TOGETHER = 64


class Shard:
    """Holds no file open, since a large set has more shards than a process may have files."""

    def __init__(self, path: str, count: int) -> None:
        self.path, self._count = path, count

    def __iter__(self) -> Iterator[Any]:
        for start in range(0, self._count, READ_TOGETHER):
            yield from self._records(range(start, min(start + READ_TOGETHER, self._count)))

    def __getitem__(self, index: int) -> Any:
        return self._records(range(index, index + 1))[0]

    def _records(self, indices: range) -> list[Any]:
        from google.protobuf.message import DecodeError
        from tensorflow_datasets.proto import tf_example_pb2

        try:
            return [tf_example_pb2.Example.FromString(content).features.feature for content in self._read(indices)]  # ty: ignore[missing-attribute]
        except (OSError, RuntimeError, DecodeError) as error:
            raise InputError(f"{self.path}: is damaged ({error})") from None

    def _read(self, indices: range) -> list[bytes]:
        raise NotImplementedError


class _ArrayRecords(Shard):
    def __init__(self, path: str) -> None:
        from array_record.python.array_record_module import ArrayRecordReader  # ty: ignore[import-not-found]

        self._open = lambda: ArrayRecordReader(path, "readahead_buffer_size:0")
        reader = self._open()
        if not reader.ok():
            raise InputError(f"{path}: is damaged")
        super().__init__(path, reader.num_records())

    def _read(self, indices: range) -> list[bytes]:
        return self._open().read(list(indices))


class _TFRecords(Shard):
    def __init__(self, path: str) -> None:
        self._spans: list[tuple[int, int]] = []
        position, end = 0, os.path.getsize(path)
        with open(path, "rb") as file:
            while position + LENGTH.size <= end:
                length, _ = LENGTH.unpack(os.pread(file.fileno(), LENGTH.size, position))
                self._spans.append((length, position + LENGTH.size))
                position += LENGTH.size + length + CHECKSUM_BYTES
        if position != end:
            raise InputError(f"{path}: is cut short or damaged")
        super().__init__(path, len(self._spans))

    def _read(self, indices: range) -> list[bytes]:
        with open(self.path, "rb") as file:
            return [os.pread(file.fileno(), *self._spans[index]) for index in indices]


def open_shard(path: str) -> Shard:
    kind = os.path.basename(path).rpartition(".")[2].partition("-")[0]
    if kind not in ("array_record", "tfrecord"):
        raise InputError(f"{path}: is in the {kind} format. Prepare the set as array_record or tfrecord")
    if not resolve_path(path).exists():
        raise InputError(f"{path}: is missing")
    return (_ArrayRecords if kind == "array_record" else _TFRecords)(fetch_local_copy(path))
