"""Joining the hosts that train one run."""

import os
import re
from collections.abc import Mapping

import jax

from yolojax.errors import InputError


def join_hosts(address: str) -> None:
    """Call before any other use of JAX. `address` is HOST:PORT,COUNT,INDEX, or empty to let JAX ask the cluster."""
    # With JAX 0.12.1, two CPU hosts hung in their first step when resuming with a warm compilation cache.
    jax.config.update("jax_enable_compilation_cache", False)
    match = re.fullmatch(r"(.+:\d+),(\d+),(\d+)", address)
    if match and int(match[3]) < int(match[2]):
        # A host's own name often means 127.0.1.1 to itself, so it listens on all addresses, unless told to stay local.
        is_local = re.fullmatch(r"(localhost|127\.[\d.]+|\[::1\]):\d+", match[1])
        jax.distributed.initialize(
            match[1],
            int(match[2]),
            int(match[3]),
            cluster_detection_method="deactivate",
            coordinator_bind_address=match[1] if is_local else None,
        )
    elif address:
        raise InputError(f"--distributed is {address!r}, but must be HOST:PORT,COUNT,INDEX, with INDEX below COUNT.")
    else:
        gpus = get_slurm_task_gpus(os.environ)
        try:
            jax.distributed.initialize(local_device_ids=gpus)
        except ValueError:
            raise InputError("--distributed found no cluster. Give it HOST:PORT,COUNT,INDEX.") from None


def get_slurm_task_gpus(variables: Mapping[str, str]) -> list[int] | None:
    """Its equal share of its node's GPUs, by their places among those that it sees. JAX alone would take only one."""
    needed = {"SLURM_STEP_TASKS_PER_NODE", "CUDA_VISIBLE_DEVICES"}
    if not needed <= variables.keys() or "JAX_LOCAL_DEVICE_IDS" in variables:
        return None
    visible = len(variables["CUDA_VISIBLE_DEVICES"].split(","))
    if "SLURM_GPUS_PER_TASK" in variables:
        is_bound = visible == int(variables["SLURM_GPUS_PER_TASK"].rpartition(":")[2])
    else:
        is_bound = visible < int(variables.get("SLURM_GPUS_ON_NODE", 0))
    if is_bound:  # Slurm shows it only its own.
        return list(range(visible))

    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", variables["SLURM_STEP_TASKS_PER_NODE"])  # Such as 4(x2),1.
    tasks = [int(count) for count, nodes in runs for _ in range(int(nodes or 1))][int(variables["SLURM_NODEID"])]
    each, left = divmod(visible, tasks)
    if left:
        raise InputError(f"--distributed: {tasks} tasks cannot share this node's {visible} GPU(s) evenly.")
    first = each * int(variables["SLURM_LOCALID"])
    return list(range(first, first + each))
