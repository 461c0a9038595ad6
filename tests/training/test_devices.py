import hashlib
import json
import re
import shutil
import signal
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest

import yolojax
from support.commands import (
    CONFIG,
    ON_CPU,
    call,
    call_json,
    finish,
    refusal,
    rows_without_timings,
    run_json,
    saved_steps,
    started,
    wait_until,
    write_scripts,
)
from support.steps import make_step_inputs
from yolojax.config import python_files
from yolojax.config.loading import load_requested_config
from yolojax.data.sources import open_dataset
from yolojax.detection.slots import make_slots
from yolojax.models import resolution
from yolojax.networks.kernels import plain_forms
from yolojax.records import TrainBatch
from yolojax.runtime import compilation
from yolojax.runtime.compilation import JittedFunction
from yolojax.store.migrations import TALLY_ORDER
from yolojax.store.state import flatten_tree, serialize_state
from yolojax.training import step
from yolojax.training.plan import plan_run

STORED_NAMES = json.loads((Path(__file__).parents[1] / "stored/names.json").read_text())
FOUR_DEVICES = ON_CPU | {"JAX_NUM_CPU_DEVICES": "4"}

GRADIENTS = """
import json, sys, jax, numpy as np, yolojax
from yolojax.config.loading import load_requested_config
from yolojax.data.sources import open_dataset
from yolojax.records import TrainBatch
from yolojax.training import step, trainer
from yolojax.runtime.devices import Devices
from yolojax.training.plan import plan_run

plan = plan_run(load_requested_config(sys.argv[1]), open_dataset(sys.argv[2]))
weights, results = yolojax.load(sys.argv[3]).weights, {}
constants = plan.make_constants(frozen := plan.step_spec.split_frozen(weights)[1])
state, batch = step.initialize_state(plan.step_spec, constants, weights), TrainBatch(*plan.make_batches().at(0), {})
for devices in (Devices(1), Devices(4)):
    placed = devices.shard(batch)
    gathered = jax.jit(step.accumulate_gradients)(plan.step_spec, *devices.replicate((constants, state)), placed)
    numbers = np.concatenate([np.ravel(one) for one in jax.tree.leaves(gathered)])
    results[len(placed.images.devices())] = numbers.tolist()
for index in range(3):
    single = trainer.SingleRunTrainer(plan.make_run_inputs(state), constants, devices, steps_per_dispatch=1)
    single.advance({0: trainer.Dispatch(range(index, index + 1), [placed])})
    state = single.get_state(0)
print(json.dumps(results | {"compilations": trainer._apply.jitted(True)._cache_size()}))
"""


def words(data, run):
    return "train", f"--config={CONFIG}", f"--data={data}", f"--workdir={run}"


@pytest.mark.slow
def test_one_and_four_devices_give_the_same_loss_and_gradients(trained, shapes, monkeypatch):
    for name, value in FOUR_DEVICES.items():
        monkeypatch.setenv(name, value)
    results = json.loads(subprocess.check_output([sys.executable, "-c", GRADIENTS, CONFIG, shapes, trained[0]]))
    assert np.abs(results["1"]).max() > 1 and results["compilations"] == 1
    np.testing.assert_allclose(results["4"], results["1"], rtol=1e-3, atol=1e-3)


@pytest.mark.slow
def test_a_checkpoint_restores_on_another_number_of_devices(trained, shapes, tmp_path):
    run = shutil.copytree(trained[0], tmp_path / "run")
    shutil.rmtree(run / "checkpoints" / "120")
    result = run_json(*words(shapes, run), env=FOUR_DEVICES)
    assert result["AP"] == pytest.approx(trained[1]["AP"], abs=0.03)
    assert json.loads((run / "config.json").read_text())["environments"][-1]["device"].startswith("4 × cpu")
    assert yolojax.evaluate(run)["AP"] == pytest.approx(result["AP"], abs=0.02)


@pytest.mark.slow
def test_warping_on_the_device_and_several_steps_for_each_dispatch_resume_exactly(trained, shapes, tmp_path):
    flags = "--config.warp_on=device", "--config.train.steps_per_dispatch=5", "--config.train.checkpoint_every=53"
    two = ON_CPU | {"JAX_NUM_CPU_DEVICES": "2"}
    whole, rows = run_json(*words(shapes, tmp_path), *flags, env=two), rows_without_timings(tmp_path)
    expected = rows_without_timings(trained[0])
    assert [(row["step"], row["objects"]) for row in rows] == [(row["step"], row["objects"]) for row in expected]
    assert rows[0]["loss"] == pytest.approx(expected[0]["loss"], rel=0.01) and whole["AP50"] > 0.9
    assert json.loads((tmp_path / "config.json").read_text())["config"]["warp_on"] == "device"

    shutil.rmtree(tmp_path / "checkpoints/120")
    (tmp_path / "summary.json").unlink()
    assert saved_steps(tmp_path) == [106]  # Inside a dispatch's group of steps.
    # Without warp_on, it goes on as it began.
    assert run_json(*words(shapes, tmp_path), *flags[1:], env=two)["weights_sha256"] == whole["weights_sha256"]
    assert rows_without_timings(tmp_path) == rows


@pytest.mark.slow
@pytest.mark.usefixtures("all_cores")
def test_two_hosts_train_one_run_and_stop_together(shapes, tmp_path):
    def host(index, port):
        return started(
            *words(shapes, tmp_path / "two"), f"--distributed=127.0.0.1:{port},2,{index}", "--json", env=ON_CPU
        )

    def free_port():
        with socket.create_server(("127.0.0.1", 0)) as server:
            return server.getsockname()[1]

    port = free_port()
    with host(0, port) as first, host(1, port) as second:
        wait_until((tmp_path / "two/metrics.jsonl").exists, first)
        second.send_signal(signal.SIGTERM)
        assert [process.wait(timeout=200) for process in (first, second)] == [128 + signal.SIGTERM] * 2
    assert 40 <= saved_steps(tmp_path / "two")[-1] < 120

    port = free_port()
    with host(0, port) as first, host(1, port) as second:
        results = finish(first), finish(second)
    assert results[0]["weights_sha256"] == results[1]["weights_sha256"] and results[0]["AP"] == results[1]["AP"]

    alone = run_json(*words(shapes, tmp_path / "one"), env=ON_CPU)
    rows, expected = rows_without_timings(tmp_path / "two"), rows_without_timings(tmp_path / "one")
    assert [(row["step"], row["objects"]) for row in rows] == [(row["step"], row["objects"]) for row in expected]
    assert rows[0]["loss"] == pytest.approx(expected[0]["loss"], rel=0.01)
    assert results[0]["AP50"] == pytest.approx(alone["AP50"], abs=0.1)


@pytest.mark.slow
def test_micro_batches_add_up_to_the_whole_batch(trained, shapes):
    plan = plan_run(load_requested_config(CONFIG, {"train.precision": "float32"}), open_dataset(str(shapes)))
    constants, state, _ = make_step_inputs(plan, yolojax.load(trained[0]).weights)
    # Both halves show the same images, so BatchNorm sees what it sees in the whole. Their labels differ.
    half = TrainBatch(*plan.make_batches().at(0, slice(2)), {})
    other = half._replace(objects=half.objects._replace(valid=half.objects.valid & (np.arange(32) == 0)))
    whole = jax.tree.map(lambda *halves: np.concatenate(halves), half, other)
    with jax.default_matmul_precision("highest"):
        gather = partial(jax.jit(step.accumulate_gradients), plan.step_spec, constants, state)
        expected, result = gather(whole, None), gather(other, gather(half, None))
    for pair in zip(*(jax.tree.leaves((one.gradients, one.sums)) for one in (result, expected)), strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-3, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("config", sorted(path.stem for path in python_files.SHIPPED.glob("configs/*.py")))
def test_shipped_configs_keep_their_stored_names_and_lower_with_true_float32_and_no_slow_scatter(config, shapes):
    plan = plan_run(
        load_requested_config(
            config,
            {"train.precision": "bfloat16", "train.batch_size": 2, "augment.size_range": None}
            | ({"backbone": "dinov2(depth=2)", "train.frozen": None} if config.startswith("finetune") else {}),
        ),
        open_dataset("streets" if config == "landmarks" else str(shapes)),
    )
    model, slots = plan.step_spec.model, make_slots(plan.config.image_size, plan.levels)
    batch, (state, frozen) = TrainBatch(*plan.make_batches().at(0), {}), plan.state_shapes
    assert state.tally.keys() <= set(TALLY_ORDER)
    names = hashlib.sha256(
        " ".join(sorted(flatten_tree(serialize_state(state._replace(tally=0))))).encode()
    ).hexdigest()[:16]
    assert names == STORED_NAMES[config], "a renamed module would strand stored runs, and needs a migration"
    with plain_forms():
        training = (
            JittedFunction(step.accumulate_and_apply_gradients)
            .jitted(True)
            .trace(plan.step_spec, plan.make_constants(frozen), state, batch)
        )
        detect = JittedFunction(partial(model.detect, max_detections=300))
        predicting = detect.jitted(True).trace(state.ema, slots, batch.images, 0.25, 0.45)
    for traced in (training, predicting):
        lines = traced.lower(lowering_platforms=("tpu", "cuda")).as_text().splitlines()
        convolutions, products, scatters = (
            [line for line in lines if re.search(rf"stablehlo\.{kind}", line)]
            for kind in ("convolution", "dot_general", r"\w*scatter")
        )
        assert convolutions and all(line.endswith("xbf16>") for line in convolutions)
        assert products and all("HIGHEST" in line for line in products + convolutions)
        assert not scatters if traced is training else all("unique_indices = true" in line for line in scatters)


def test_a_gpu_gets_deterministic_kernels_unless_the_key_trades_them(trained, shapes, tmp_path, monkeypatch):
    assert not compilation.compiler_options("gpu", deterministic=False)
    options = compilation.compiler_options("gpu", deterministic=True)
    assert options == {"xla_gpu_deterministic_ops": True}
    jax.jit(abs, compiler_options=options)(1)  # XLA refuses an option that it does not know.

    asked = []

    def spy(program, *arguments, deterministic=True):
        asked.append(deterministic)
        return program.jitted(True)(*arguments)

    monkeypatch.setattr(JittedFunction, "__call__", spy)
    for wanted in (True, False):
        asked.clear()
        settings = {"data.source": shapes, "train.steps": 2} | ({} if wanted else {"deterministic": False})
        yolojax.train(CONFIG, tmp_path / str(wanted), overrides=settings)
        assert len(asked) > 2 and set(asked) == {wanted}


@pytest.mark.slow
def test_a_run_and_a_study_keep_the_precision_that_auto_first_meant(shapes, tmp_path, monkeypatch):
    def stored(run):
        return json.loads((run / "config.json").read_text())["config"]["train"]["precision"]

    flags = f"--config={CONFIG}", f"--data={shapes}", "--config.train.steps=60"
    sweep = "sweep", *flags, f"--workdir={tmp_path}", "--vary=eval.iou=0.6,0.5"
    with monkeypatch.context() as on_a_gpu:
        on_a_gpu.setattr(resolution, "choose_default_precision", lambda: "bfloat16")
        assert "cpu" in (said := call(*sweep, "--seeds=1")[2]) and "in bfloat16" in said
    run = tmp_path / "eval.iou=0.6/seed-0"
    whole = json.loads((run / "summary.json").read_text())["weights_sha256"]
    assert stored(run) == "bfloat16"

    shutil.rmtree(run / "checkpoints/60")
    (run / "summary.json").unlink()
    assert call_json("train", *flags, f"--workdir={run}")["weights_sha256"] == whole
    assert "was 'bfloat16'" in refusal("train", *flags, f"--workdir={run}", "--config.train.precision=float32")
    call_json(*sweep, "--seeds=2")
    assert stored(run.with_name("seed-1")) == "bfloat16"


@pytest.mark.parametrize(
    "answer", ["GPU 0: NVIDIA H100 (UUID: 1)", "Failed to initialize NVML: Driver/library version mismatch"]
)
def test_a_gpu_that_jax_cannot_use_is_an_error(answer, trained, shapes, tmp_path, monkeypatch):
    write_scripts(tmp_path, {"nvidia-smi": f"echo '{answer}'"})
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    sweep = "sweep", *words(shapes, tmp_path / "study")[1:], "--vary=eval.iou=0.6,0.5"
    for command in (words(shapes, tmp_path / "run"), sweep):
        assert answer[:18] in (said := refusal(*command)) and "JAX_PLATFORMS=cpu" in said
    assert not (tmp_path / "run").exists()

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    status, _, said = call(*words(shapes, shutil.copytree(trained[0], tmp_path / "run")))
    assert status == 0 and re.search(r"on 1 × cpu .*, in float32", said)
