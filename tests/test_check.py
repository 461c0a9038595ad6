import json
import shutil
import subprocess
import sys

import jax
import pytest

from support.commands import call
from yolojax.checking import machine
from yolojax.networks import kernels

pytestmark = pytest.mark.slow

# `yolojax check`, with smaller timed batches. It copies its short run to the path in its argument.
CHECK_SCRIPT = """
import shutil, sys
from yolojax.checking import machine
from yolojax.cli.main import main
load = machine.load
machine.load = lambda run: load(shutil.copytree(run, sys.argv[1]))
machine.TIMED_BATCH_SIZE = 4
sys.exit(main(["check", "--json"]))
"""


@pytest.fixture(scope="module")
def sound(tmp_path_factory, user_environment):
    """The result of a whole check under XLA's default flags, and its short run."""
    run = tmp_path_factory.mktemp("check") / "run"
    command = [sys.executable, "-c", CHECK_SCRIPT, run]
    process = subprocess.run(command, env=user_environment, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stdout + process.stderr
    return json.loads(process.stdout), run


def test_this_machine_passes(sound):
    result, _ = sound
    assert result["passed"] and jax.devices()[0].device_kind in result["device"]
    assert result["versions"]["jax"] == jax.__version__ and result["precision"] in ("float32", "bfloat16")
    assert {"network in float32", "loss", "warping", "NMS", "exact resume"} < {one["name"] for one in result["checks"]}
    assert all(result["images_per_second"][work] > 0 for work in ("training", "inference", "loading"))


def test_a_kernel_that_drops_bits_and_a_resume_that_differs_both_fail(sound, monkeypatch):
    """The convolution rounds to TF32's ten bits, as a GPU does unless it is told not to."""
    convolution = kernels._convolution

    def rounding(features, kernel, **options):
        is_reference = kernels._plain.get()
        return convolution(features if is_reference else jax.lax.reduce_precision(features, 8, 10), kernel, **options)

    monkeypatch.setattr(kernels, "_convolution", rounding)
    monkeypatch.setattr(machine, "train_with_a_kill", lambda _: "one hash")
    monkeypatch.setattr(machine, "train_whole", lambda run: shutil.copytree(sound[1], run) and "another")
    monkeypatch.setattr(machine, "_measure_rates", lambda _: sound[0]["images_per_second"])
    status, out, _ = call("check", "--json")
    failed = {one["name"]: one["error"] for one in json.loads(out)["checks"] if not one["passed"]}
    print(failed)
    assert status == 1 and {"network in float32", "exact resume"} <= failed.keys()
    assert not {"loss", "warping", "NMS"} & failed.keys()
