"""Getting pixels ready before the device asks for them."""

from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import lru_cache
from typing import Any

import grain

from yolojax.data.canvas import Canvas
from yolojax.data.dataset import Sample
from yolojax.errors import InputError
from yolojax.records import Image
from yolojax.runtime.cpu_affinity import list_usable_cores

CACHE_BYTES = 512 * 2**20
BATCHES_AHEAD = 2

Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]
"""The built-in `map`, or a pool's."""


@lru_cache(maxsize=2)  # A training and an evaluation split, shared by the trials of a sweep.
def canvas_reader(samples: tuple[Sample, ...], canvas: Canvas, recent: int = 0) -> Callable[[Sample], Image]:
    """Reads these samples onto the canvas. It remembers them all if they fit in memory, and else the `recent` last."""

    def read(sample: Sample) -> Image:
        image = sample.read()
        if image.shape[1::-1] != sample.size:
            raise InputError(f"{sample.path}: has changed its size since the data was opened.")
        return canvas.place(image)

    all_fit = len(samples) * canvas.size[0] * canvas.size[1] * 3 <= CACHE_BYTES
    return lru_cache(None if all_fit else recent)(read)


def prefetched[T](load: Callable[[int], T], indices: range, workers: int | None) -> Generator[T]:
    """`load(index)` for each index in order, computed ahead on threads: by default, one for each core."""
    workers = _count(workers)
    options = grain.ReadOptions(num_threads=workers, prefetch_buffer_size=2 * workers)
    loaded = grain.MapDataset.range(indices.start, indices.stop, indices.step).map(load).to_iter_dataset(options)
    with closing(iter(loaded)) as iterator:
        yield from iterator


def prefetched_batches[T](load: Callable[[int, Map], T], indices: range, workers: int | None) -> Generator[T]:
    """The same for whole batches. The workers share a batch's images, so that memory does not grow with the cores."""
    workers = _count(workers)
    with ThreadPoolExecutor(max(1, workers)) as pool:
        each: Map = pool.map if workers > BATCHES_AHEAD else map
        yield from prefetched(lambda index: load(index, each), indices, min(workers, BATCHES_AHEAD))


def _count(workers: int | None) -> int:
    return len(list_usable_cores()) if workers is None else workers
