"""Times yolojax beside its peers: python benchmarks/speed.py --data=FOLDER --peers=PYTHON [PART ...]

docs/performance.md says how to set the peers up, and holds the results. Nothing else should run meanwhile.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import checkpoints
import commands
import gpu_runs
import loading
import programs
import windows
from harness import Bench

PARTS = {
    "step": programs.training_step,
    "inference": programs.inference,
    "dinov2": programs.dinov2,
    "nms": programs.suppression,
    "windows": windows.sliding,
    "loading": loading.mosaics,
    "input": commands.input_wait,
    "start": commands.start_up,
    "cold-start": commands.cold_start,
    "gpu-commands": gpu_runs.time_commands,
    "gpu-steps": gpu_runs.time_steps,
    "gpu-study": gpu_runs.time_study,
    "sweep": commands.sweep,
    "frozen-sweep": commands.frozen_sweep,
    "race": commands.race,
    "ten-minutes": commands.ten_minutes,
    "yolov8": commands.same_network,
    "checkpoints": checkpoints.agreement,
}
GPU_PARTS = ("gpu-commands", "gpu-steps", "gpu-study")  # The default on a GPU. They are too large for a CPU.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; default: all that suit the device")
    parser.add_argument("--data", type=Path, required=True, help="a folder that holds the data sets and darknet/")
    parser.add_argument("--peers", default=sys.executable, help="a Python with the peers installed")
    arguments = parser.parse_args()

    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The peers need the GPU's memory too.
    from yolojax.models.provenance import describe_environment
    from yolojax.runtime.allocator import keep_freed_memory

    keep_freed_memory()  # As `train` and `load` do.
    print(here := describe_environment())
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments.data.resolve(), Path(scratch), arguments.peers, on_gpu="cpu" not in here["device"])
        for part in arguments.parts or [part for part in PARTS if (part in GPU_PARTS) == bench.on_gpu]:
            print(f"\n{part}", flush=True)
            PARTS[part](bench)


if __name__ == "__main__":
    main()
