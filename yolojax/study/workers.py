"""Setup of a worker process before it imports JAX, which reads its devices and cores only once."""

import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Mapping
from typing import NamedTuple


class Chips(NamedTuple):
    platform: str
    device_kind: str
    chip_count: int
    default_precision: str
    device_bytes: int


def initialize_worker(environment: Mapping[str, str], cores: set[int]) -> None:
    os.environ.update(environment)
    if cores:
        os.sched_setaffinity(0, cores)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("yolojax.data").setLevel(logging.ERROR)  # The sweep has read the data, and shown its warnings.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The sweep passes Ctrl-C on as SIGTERM.
    threading.Thread(target=_terminate_with_parent, daemon=True).start()


def find_chips() -> Chips:
    import jax

    from yolojax.runtime.devices import choose_default_precision, describe_hardware

    device_bytes, devices = describe_hardware().device_bytes, jax.local_devices()
    # The two devices of a TPU chip share coordinates.
    chips = {tuple(device.coords) for device in devices} if devices[0].platform == "tpu" else devices
    return Chips(devices[0].platform, devices[0].device_kind, len(chips), choose_default_precision(), device_bytes)


def _terminate_with_parent() -> None:
    """An orphaned worker would hold its run's lock against the next sweep."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
