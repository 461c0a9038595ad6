"""The processor cores that this process may use, which under Slurm or `taskset` are fewer than the machine has."""

import os

CAN_PIN = hasattr(os, "sched_getaffinity")  # Not on macOS.


def list_usable_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0) if CAN_PIN else range(os.cpu_count() or 1))
