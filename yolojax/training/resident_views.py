"""Augmented views and their features, which stay on the devices and serve all runs that train there."""

from collections.abc import Hashable, Sequence
from contextlib import closing
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding
from jaxtyping import Array, Int

from yolojax.data.batches import Batches
from yolojax.data.loading import Map, prefetched_batches
from yolojax.models.feature_cache import BatchEncoder
from yolojax.progress import track_progress
from yolojax.records import TrainBatch
from yolojax.runtime.compilation import JittedFunction
from yolojax.runtime.devices import Devices


class ResidentViews:
    """The views of all `sources`, each once. The sources have one data set, canvas, augmentation and padding."""

    def __init__(self, sources: Sequence[Batches], micro_batch_size: int, devices: Devices) -> None:
        self._batch_size, self._devices = micro_batch_size, devices
        self._rows: dict[Batches, dict[int, int]] = {}  # For each source, the row of each of its views.
        self._loads: list[tuple[Batches, list[int], int]] = []  # A source, a batch of its views, and their first row.
        rows_by_key: dict[Hashable, int] = {}
        for source in sources:
            first_row, keys = (
                len(rows_by_key),
                {index: source.get_view_key(index) for index in source.view_indices.tolist()},
            )
            self._rows[source] = {index: rows_by_key.setdefault(key, len(rows_by_key)) for index, key in keys.items()}
            new_views = {row: index for index, row in self._rows[source].items() if row >= first_row}
            for start in range(first_row, len(rows_by_key), micro_batch_size):
                # The last batch repeats a view, in rows that the next source overwrites.
                rows = np.arange(start, start + micro_batch_size).clip(max=len(rows_by_key) - 1).tolist()
                self._loads.append((source, [new_views[row] for row in rows], start))
        self.count = len(rows_by_key)
        self._views: TrainBatch | None = None

    def load(self, encoder: BatchEncoder, worker_count: int | None) -> None:
        def load_batch(load_index: int, parallel_map: Map) -> TrainBatch:
            source, indices, _ = self._loads[load_index]
            return self._devices.shard(TrainBatch(*source.load_scenes(indices, each=parallel_map), {}))

        with closing(prefetched_batches(load_batch, range(len(self._loads)), worker_count)) as loaded:
            batches = track_progress(loaded, "Encoding batches of views", len(self._loads))
            for (*_, start), batch in zip(self._loads, batches, strict=True):
                encoded, row_count = encoder.add_features(batch), self.count + self._batch_size
                self._views = _write_views(self._views, encoded, start, row_count, self._devices.replicated)

    def gather_batches(self, source: Batches, steps: range) -> list[TrainBatch]:
        """Returns the micro-batches of `steps` of `source`."""
        rows = [self._rows[source][index] for step in steps for index in source.list_scene_indices(step)]
        return _read_batches(
            self._views, np.array(rows, np.int32).reshape(-1, self._batch_size), self._devices.batch_sharded
        )


def _store_views(
    views: TrainBatch | None, batch: TrainBatch, start: int, count: int, sharding: NamedSharding
) -> TrainBatch:
    """Writes `batch` into `views` from the index `start` on. With None, it allocates `count` views."""
    views = views or jax.tree.map(lambda array: jnp.zeros((count, *array.shape[1:]), array.dtype), batch)
    updated = jax.tree.map(
        lambda stored, array: jax.lax.dynamic_update_slice_in_dim(stored, array, start, 0), views, batch
    )
    return jax.lax.with_sharding_constraint(updated, sharding)


def _gather_batches(
    views: TrainBatch, indices: Int[Array, "batches batch"], sharding: NamedSharding
) -> list[TrainBatch]:
    batches = [jax.tree.map(partial(jnp.take, indices=row, axis=0, mode="clip"), views) for row in indices]
    return jax.lax.with_sharding_constraint(batches, sharding)


_write_views = JittedFunction(_store_views, static_argnames=("count", "sharding"), donate_argnames="views")
_read_batches = JittedFunction(_gather_batches, static_argnames="sharding")
