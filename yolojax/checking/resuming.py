"""A short run, trained once straight through and once with a kill in its middle."""

import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

from yolojax import filesystem
from yolojax.config.loading import default_config
from yolojax.errors import InputError, TrainingError
from yolojax.store.run_directory import MetricsRow, RunDirectory
from yolojax.training.api import train
from yolojax.training.callbacks import Callback, TrainStartEvent

# Small, and yet with max pooling, two levels, box distributions and mosaics.
SHORT_RUN = {
    "data.source": "streets",
    "data.train_split": "train[:128]",
    "data.eval_split": "val[:16]",
    "image_size": (128, 96),
    "backbone": "csp(width=0.25, depths=(1, 1))",
    "strides": (4, 8),
    "neck_width": 32,
    "prior_size": 16,
    "parameterization": "dfl",
    "augment.mosaic": 0.5,
    "train.batch_size": 16,
    "train.steps": 60,
    "train.log_every": 10,
    "train.checkpoint_every": 20,
    "train.eval_every": 0,
}
KILLED_AT = 30  # Between two checkpoints.


def train_whole(run: Path) -> str:
    """Gives the hash of the final weights."""
    return train(default_config(), run, overrides=SHORT_RUN)["weights_sha256"]


def train_with_a_kill(run: Path) -> str:
    """The same in two further processes. Call it before this one takes the devices, since a TPU serves only one."""
    # A cache of their own, so that kernels that vary from one compilation to the next would show.
    settings = {"JAX_COMPILATION_CACHE_DIR": str(run.with_name("compiled")), "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    for expected in (-signal.SIGKILL, 0):
        command = [sys.executable, "-m", __name__, str(run)]
        ended = subprocess.run(command, env=os.environ | settings, stderr=subprocess.PIPE, text=True)
        if ended.returncode != expected:
            last_line = ended.stderr.strip().rpartition("\n")[2]
            raise TrainingError(f"A short run ended with status {ended.returncode}. {last_line}")
    return filesystem.read_json(RunDirectory(run).summary_file)["weights_sha256"]


class _KillingANewRun(Callback):
    def on_start(self, start: TrainStartEvent) -> None:
        self._is_new = start.step == 0

    def on_row(self, row: MetricsRow, state: Any) -> None:
        if self._is_new and row["step"] == KILLED_AT:
            os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    try:
        train(default_config(), sys.argv[1], overrides=SHORT_RUN, callbacks=[_KillingANewRun()])
    except InputError as error:
        sys.exit(str(error))
