"""Running yolojax as a user does."""

import io
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

import pytest

from yolojax.cli.main import main

CONFIG = str(Path(__file__).with_name("config.py"))
ON_CPU = {"JAX_PLATFORMS": "cpu"}


def call(*words):
    """Runs a command in this process, which keeps its compiled steps. Gives the status, stdout and stderr."""
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        status = main([str(word) for word in words])
    return status, out.getvalue(), err.getvalue()


def call_json(*words):
    status, out, err = call(*words, "--json")
    assert status == 0, err
    return json.loads(out)


def refusal(*words):
    """The message of a command that must be refused."""
    status, out, err = call(*words)
    assert (status, out) == (2, ""), err
    assert "Traceback" not in err
    return err


@contextmanager
def started(*words, env=None, prefix=()):
    """A command in a process of its own, which does not outlive the block."""
    command = [*prefix, sys.executable, "-m", "yolojax", *map(str, words)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
    with subprocess.Popen(command, text=True, env=os.environ | (env or {}), **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def finish(process):
    out, err = process.communicate(timeout=400)
    assert process.returncode == 0, err
    return json.loads(out)


def run_json(*words, **options):
    with started(*words, "--json", **options) as process:
        return finish(process)


def wait_until(condition, process=None, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process is None or process.poll() is None, process.communicate()[1]
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.002)


def saved_steps(run):
    return sorted(int(path.name) for path in Path(run).glob("checkpoints/*") if path.name.isdigit())


def rows_without_timings(run):
    rows = map(json.loads, (Path(run) / "metrics.jsonl").read_text().splitlines())
    return [{name: value for name, value in row.items() if "second" not in name} for row in rows]


def write_scripts(folder, scripts):
    """Shell scripts that stand in for programs, by their paths."""
    for name, text in scripts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"#!/bin/sh\n{text}\n")
        (folder / name).chmod(0o755)


def require_programs(*names):
    """For a test that makes a network namespace, which only root can do."""
    if not (all(map(shutil.which, names)) and os.geteuid() == 0):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"this needs root, {', '.join(names)}")
