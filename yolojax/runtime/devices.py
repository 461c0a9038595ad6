"""Data parallelism: every device holds the weights, and takes an equal share of each batch."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from functools import cached_property
from operator import methodcaller
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from yolojax.errors import InputError
from yolojax.records import Hardware
from yolojax.runtime.allocator import keep_freed_memory
from yolojax.runtime.cpu_affinity import list_usable_cores

TO_USE_THE_CPU = "To use the CPU, set JAX_PLATFORMS=cpu."


class Devices:
    """As many of `candidates`, by default the devices of all hosts, as can share `batch_size` items evenly."""

    def __init__(self, batch_size: int, candidates: Sequence[Any] = ()) -> None:
        available = candidates or sorted(jax.devices(), key=lambda device: device.process_index)
        self.count = max(count for count in range(1, len(available) + 1) if batch_size % count == 0)
        if self.count < len(available) and jax.process_count() > 1:
            raise InputError(f"train.batch_size: {batch_size} at a time cannot be shared by {len(available)} devices.")
        mesh = Mesh(available[: self.count], "batch")
        self.replicated, self.batch_sharded = (NamedSharding(mesh, PartitionSpec(*axes)) for axes in ((), ["batch"]))

    @cached_property
    def members(self) -> list[Devices]:
        """Each of these devices by itself."""
        return [Devices(1, [device]) for device in self.replicated.mesh.devices.flat]

    def join_shards(self, shards: Sequence[Any]) -> Any:
        """Concatenates the arrays of `shards`, one pytree on each of `members`, without copying them."""

        def join_arrays(*arrays: jax.Array) -> jax.Array:
            shape = self.count * len(arrays[0]), *arrays[0].shape[1:]
            return jax.make_array_from_single_device_arrays(shape, self.batch_sharded, list(arrays))

        return jax.tree.map(join_arrays, *shards)

    def split_shards(self, tree: Any) -> list[Any]:
        """The inverse of `join_shards`."""
        return [jax.tree.map(methodcaller("addressable_data", index), tree) for index in range(self.count)]

    def replicate(self, tree: Any) -> Any:
        return self._put_on_devices(tree, self.replicated)

    def shard(self, share: Any) -> Any:
        """The whole batch on the devices, from this host's share of it."""
        return self._put_on_devices(share, self.batch_sharded)

    def _put_on_devices(self, tree: Any, sharding: NamedSharding) -> Any:
        def put_array(array: Any) -> jax.Array:
            is_in_place = isinstance(array, jax.Array) and array.sharding == sharding
            return array if is_in_place else jax.make_array_from_process_local_data(sharding, np.asarray(array))

        return jax.tree.map(put_array, tree)


def describe_arrays(tree: Any, sharding: NamedSharding) -> Any:
    """Returns the shapes that the arrays or shapes of `tree` would have with `sharding`, for compiling ahead."""

    def describe_array(array: Any) -> jax.ShapeDtypeStruct:
        array = array if hasattr(array, "dtype") else np.asarray(array)
        return jax.ShapeDtypeStruct(array.shape, jax.dtypes.canonicalize_dtype(array.dtype), sharding=sharding)

    return jax.tree.map(describe_array, tree)


def count_bytes(tree: Any) -> int:
    """Returns the total size of the arrays or shapes in `tree`."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def describe_devices() -> str:
    """XLA splits a CPU's sums among its cores, so their number shows in the rounding."""
    devices = f"{jax.device_count()} × {jax.devices()[0].device_kind}"
    return f"{devices} ({len(list_usable_cores())} cores)" if jax.default_backend() == "cpu" else devices


def choose_default_precision() -> str:
    """Returns bfloat16 on an accelerator, unless it is an NVIDIA GPU before Ampere, which only emulates that."""
    is_emulated = re.match(r"[0-7]\.", str(getattr(jax.local_devices()[0], "compute_capability", "")))
    return "float32" if jax.default_backend() == "cpu" or is_emulated else "bfloat16"


def describe_hardware() -> Hardware:
    require_usable_devices()
    stats = jax.local_devices()[0].memory_stats() or {}
    return Hardware(
        jax.default_backend() != "cpu", jax.local_device_count(), stats.get("bytes_limit", 0), len(list_usable_cores())
    )


def get_free_device_bytes() -> int:
    """Returns the memory that JAX can still allocate on the first device. A CPU reports none."""
    stats = jax.local_devices()[0].memory_stats() or {}
    return stats.get("bytes_limit", 0) - stats.get("bytes_in_use", 0)


def require_usable_devices() -> None:
    """JAX passes over a GPU that it cannot use, and the run would take days on the CPU."""
    keep_freed_memory()
    try:
        platform = jax.default_backend()
    except RuntimeError as error:
        raise InputError(f"JAX cannot start its devices: {error} {TO_USE_THE_CPU}") from None
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles")  # The last is Slurm's.
    if platform != "cpu" or jax.config.values["jax_platforms"] == "cpu" or hidden or not shutil.which("nvidia-smi"):
        return
    listing = subprocess.run(["nvidia-smi", "-L"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if gpu := re.search(r"GPU \d+: [^(\n]*\w|Failed to initialize NVML.*", listing.stdout):
        raise InputError(
            f"This machine has a GPU that JAX cannot use (nvidia-smi says {gpu[0]!r}). Check its driver, and install"
            f" JAX's CUDA build with ./launch.sh or `pip install 'jax[cuda]=={jax.__version__}'`. {TO_USE_THE_CPU}"
        )


def get_host_slice(start: int, count: int) -> slice:
    """The part of `count` images, from `start` on, that this host loads."""
    each = count // jax.process_count()
    return slice(start + each * jax.process_index(), start + each * (jax.process_index() + 1))


def collect[Tree](sharded: Tree) -> Tree:
    """Arrays that `shard` laid out, whole and in NumPy on every host."""
    return multihost_utils.process_allgather(sharded, tiled=True)


def max_over_hosts(number: int) -> int:
    return int(multihost_utils.process_allgather(np.array(number)).max())


def wait_for_hosts() -> None:
    max_over_hosts(0)


def is_writer() -> bool:
    """Whether this is the one host that writes a run's logs."""
    return jax.process_index() == 0
