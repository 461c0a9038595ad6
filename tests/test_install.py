import json
import os
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support.commands import write_scripts

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_the_wheel_holds_the_named_configs_and_experiments_and_the_templates(tmp_path, shapes):
    build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={tmp_path}"]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path)
    assert (tmp_path / "yolojax/reports/study/page.html.jinja").exists() and not (tmp_path / "configs").exists()

    # `python -m` looks in the current folder first.
    command = [sys.executable, "-m", "yolojax", "sweep", "demo", f"--data={shapes}", "--dry-run", "--json"]
    assert len(json.loads(subprocess.check_output(command, cwd=tmp_path))["arms"]) == 3


def test_help_and_comparing_import_no_jax():
    code = "import sys, yolojax.cli.main, yolojax.cli.commands, yolojax; yolojax.compare; print('jax' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def launch(folder, scripts, **variables):
    """launch.sh among stand-ins. Gives uv's arguments, and JAX_PLATFORMS as the command sees it."""
    usual = {"nvidia-smi": "exit 9", "sinfo": "exit 1"}
    write_scripts(folder, usual | {".uv/bin/uv": 'echo "$@"', ".venv/bin/yolojax": "echo $JAX_PLATFORMS"} | scripts)
    command, env = [shutil.copy(ROOT / "launch.sh", folder), "--help"], {"PATH": f"{folder}:{os.environ['PATH']}"}
    launched = subprocess.run(command, env=env | variables, capture_output=True, text=True, check=True)
    return launched.stderr, launched.stdout.strip()


@pytest.mark.parametrize("gpus", [0, 1, 3])
def test_the_launcher_chooses_cuda_for_any_number_of_gpus(tmp_path, gpus):
    scripts = {"nvidia-smi": "".join(f"echo 'GPU {index}: H100'; sleep 0.1\n" for index in range(gpus))}
    assert ("--extra cuda" in launch(tmp_path, scripts)[0]) == (gpus > 0)
    arguments, platforms = launch(tmp_path, scripts, YOLOJAX_BUILD="cpu")
    assert "--extra cuda" not in arguments and platforms == "cpu"


@pytest.mark.parametrize(("resources", "cuda"), [("(null)", False), ("(null)\ngpu:h100:8(S:0-1)", True)])
def test_a_login_node_gets_cuda_if_its_cluster_has_gpus(tmp_path, resources, cuda):
    assert ("--extra cuda" in launch(tmp_path, {"sinfo": f"echo '{resources}'"})[0]) == cuda


def test_the_launcher_leaves_the_choice_of_python_to_uv_and_the_version_file(tmp_path):
    arguments = launch(tmp_path, {"python3": "exit 1"})[0]
    assert f"--directory {tmp_path}" in arguments and "--python" not in arguments
    assert (ROOT / ".python-version").read_text() == "{}.{}\n".format(*sys.version_info)


def test_dotted_names_need_only_the_one_import():
    code = (
        "import yolojax; yolojax.detection.loss.DetectionLoss, yolojax.study.jobs.Jobs, yolojax.nms.nms; yolojax.nope"
    )
    said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert said.endswith("AttributeError: No yolojax attribute nope\n")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_during_a_garbage_collection_still_stops_the_command(number):
    code = f"""
import gc, signal, sys, time
from yolojax.cli import commands, main

def work(_):
    gc.callbacks.append(lambda *_: gc.callbacks.clear() or signal.raise_signal({int(number)}))
    gc.collect()
    for _ in range(2000):
        time.sleep(0.01)

signal.signal(signal.SIGINT, signal.default_int_handler)
commands.COMMANDS["list"] = work
sys.exit(main.main(["list"]))
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 128 + number
