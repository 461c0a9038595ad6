"""Real processes, killed and run again, against one that was never stopped."""

import os
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest

from support.commands import (
    CONFIG,
    call,
    call_json,
    refusal,
    rows_without_timings,
    run_json,
    saved_steps,
    started,
    wait_until,
)
from yolojax import filesystem

KILLS = 20


def words(data, run, every):
    return (
        "train",
        f"--config={CONFIG}",
        f"--data={data}",
        f"--workdir={run}",
        f"--config.train.checkpoint_every={every}",
    )


def assert_same_run(result, run, trained):
    assert result["weights_sha256"] == trained[1]["weights_sha256"]
    assert rows_without_timings(run) == rows_without_timings(trained[0])


def wait_for_a_new_checkpoint(run, process):
    before = saved_steps(run)[-1:]
    wait_until(lambda: saved_steps(run)[-1:] > before, process)


@pytest.mark.slow
def test_twenty_kills_change_nothing(trained, shapes, tmp_path):
    rng, in_mid_save = np.random.default_rng(0), 0
    for kill in range(KILLS):
        with started(*words(shapes, tmp_path, every=3)) as process:
            if kill == 0:  # Before any checkpoint.
                wait_until((tmp_path / "config.json").exists, process)
            else:
                wait_for_a_new_checkpoint(tmp_path, process)
            if kill % 2:
                wait_until(lambda: any(tmp_path.glob("checkpoints/*tmp*")), process)
            time.sleep(rng.uniform(0, 0.03))
            process.kill()
            assert process.wait() == -signal.SIGKILL
        in_mid_save += any(tmp_path.glob("checkpoints/*tmp*"))
    assert in_mid_save >= 5 and 3 * (KILLS - 1) <= saved_steps(tmp_path)[-1] < 120
    assert_same_run(run_json(*words(shapes, tmp_path, every=50)), tmp_path, trained)
    assert sorted(path.name for path in (tmp_path / "checkpoints").iterdir()) == ["100", "120"]


@pytest.mark.slow
@pytest.mark.usefixtures("all_cores")
def test_a_resume_is_exact_on_several_cores_too(shapes, tmp_path, user_environment, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", user_environment.get("XLA_FLAGS", ""))
    with started(*words(shapes, tmp_path / "killed", every=50)) as process:
        wait_for_a_new_checkpoint(tmp_path / "killed", process)
    assert saved_steps(tmp_path / "killed")[-1] < 120
    resumed, whole = (run_json(*words(shapes, tmp_path / name, every=50)) for name in ("killed", "whole"))
    assert_same_run(resumed, tmp_path / "killed", (tmp_path / "whole", whole))


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_stopping_signal_saves_first(trained, shapes, tmp_path, number):
    with started(*words(shapes, tmp_path, every=0)) as process:
        wait_until((tmp_path / "metrics.jsonl").exists, process)
        process.send_signal(number)
        said = process.communicate(timeout=120)[1]
    (step,) = saved_steps(tmp_path)
    assert process.returncode == 128 + number and f"Saved step {step}." in said and "Traceback" not in said
    assert 40 <= step < 120
    assert_same_run(call_json(*words(shapes, tmp_path, every=0)), tmp_path, trained)


def truncate(checkpoint):
    os.truncate(max(checkpoint.rglob("d/*"), key=os.path.getsize), 100)


def flip_bits(checkpoint):
    path = max(checkpoint.glob("average/ocdbt*/d/*"), key=os.path.getsize)
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # Orbax's abandoned reads.
@pytest.mark.parametrize("damage", [truncate, flip_bits, lambda checkpoint: shutil.rmtree(checkpoint / "training")])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(trained, shapes, tmp_path, damage):
    run = shutil.copytree(trained[0], tmp_path / "run")
    damage(run / "checkpoints" / "120")
    status, _, said = call(*words(shapes, run, every=50))
    assert status == 0 and "120 is damaged" in said and "Falling back to the checkpoint of step 100" in said
    assert_same_run(call_json(*words(shapes, run, every=50)), run, trained)


def test_with_no_sound_checkpoint_nothing_is_touched(trained, shapes, tmp_path):
    run = shutil.copytree(trained[0], tmp_path / "run")
    for step in ("100", "120"):
        flip_bits(run / "checkpoints" / step)
    assert "No other is left" in refusal(*words(shapes, run, every=50))
    assert saved_steps(run) == [100, 120] and (run / "summary.json").exists()


@pytest.mark.slow
def test_a_full_disk_loses_no_checkpoint(trained, shapes, tmp_path):
    run, disk = shutil.copytree(trained[0], tmp_path / "run"), tmp_path / "disk"
    shutil.rmtree(run / "checkpoints" / "120")
    disk.mkdir()
    # A small file system, in a mount namespace of its own, with room for logs but not for a checkpoint.
    script = """
        mount -t tmpfs -o size=8m tmpfs "$DISK" && cp -r "$RUN"/. "$DISK" || exit 99
        head -c 60k /dev/zero >"$DISK/room"; cat /dev/zero >"$DISK/filler" 2>/dev/null; rm "$DISK/room"
        "$@"; status=$?
        rm -r "$DISK/filler" "$RUN"; cp -r "$DISK" "$RUN"; exit $status"""
    isolated = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("this system allows no mount namespace")
    prefix, env = [*isolated, "sh", "-c", script, "sh"], {"RUN": str(run), "DISK": str(disk)}
    with started(*words(shapes, disk, every=50), prefix=prefix, env=env) as process:
        said = process.communicate(timeout=300)[1]
    assert process.returncode == 1 and "cannot save step 120" in said and "Traceback" not in said
    assert saved_steps(run) == [100]
    assert_same_run(call_json(*words(shapes, run, every=50)), run, trained)


@pytest.mark.slow
def test_two_processes_cannot_write_one_run(shapes, tmp_path, monkeypatch):
    monkeypatch.setattr(filesystem, "LOCK_TIMEOUT_SECONDS", 0)
    endless = *words(shapes, tmp_path, every=0), "--config.train.steps=1000000"
    with started(*endless) as process:
        wait_until((tmp_path / "config.json").exists, process)
        assert "another process is writing" in refusal(*endless)
