"""W&B's agent, parallel coordinates, and runs that start from an artifact, against a server on loopback."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import yolojax
from support.commands import CONFIG, refusal, run_json, started
from support.wandb_server import ENTITY, PROJECT, SWEEP_ID
from yolojax import Experiment
from yolojax.store.run_directory import RunDirectory

SWEEP_FILE = Path(__file__).parents[2] / "examples/wandb_sweep.yaml"
WANDB = f"--wandb={ENTITY}/{PROJECT}"


def run_wandb(*arguments):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run([sys.executable, "-m", "wandb", *arguments], env=environment, check=True, timeout=400)


@pytest.mark.slow
def test_agent_trains_each_trial_in_its_own_directory_under_its_run_id(service, shapes, tmp_path):
    text = SWEEP_FILE.read_text().replace("--config=tiny", f"--config={CONFIG}").replace("=streets", f"={shapes}")
    (tmp_path / "sweep.yaml").write_text(text)
    rates = {"first": 0.02, "second": 0.005}
    for run_id, rate in rates.items():
        values = {"config.train.learning_rate": {"value": rate}, "config.parameterization": {"value": "ltrb"}}
        service.agent_commands.append({"type": "run", "run_id": run_id, "program": "", "args": values})
    run_wandb("sweep", "--entity", ENTITY, "--project", PROJECT, "sweep.yaml")
    run_wandb("agent", "--count=2", f"{ENTITY}/{PROJECT}/{SWEEP_ID}")

    assert service.runs.keys() == rates.keys()
    for run_id, rate in rates.items():
        run, sent = RunDirectory(tmp_path / "runs" / SWEEP_ID / run_id), service.runs[run_id]
        assert run.read_record()["config"]["train"]["learning_rate"] == rate
        assert run.read_summary()["scoring"]["data.eval_split"] == "held_out"
        assert (sent["sweep"], sent["summary"]["AP"]) == (SWEEP_ID, run.read_summary()["metrics"]["AP"])
        assert json.loads(sent["config"])["train"]["value"]["learning_rate"] == rate


def test_sweep_under_an_agent_is_refused(monkeypatch):
    for name in ("ENTITY", "PROJECT", "SWEEP_ID", "RUN_ID"):
        monkeypatch.setenv(f"WANDB_{name}", "name")
    assert "Let it call `train`" in refusal("sweep", "demo")


@pytest.mark.slow
def test_report_has_parallel_coordinates_of_the_seeds_and_of_the_tuning_trials(service, shapes, tmp_path):
    tune = {"train.learning_rate": "0.005..0.04"}
    experiment = Experiment(config=CONFIG, vary={"loss.box_gain": [2, 3]}, tune=tune, trials=2, seeds=1)
    yolojax.sweep(experiment, tmp_path / "study", data=shapes, overrides={"train.steps": 20})
    run_json("report", tmp_path / "study", WANDB)
    [report] = service.reports.values()
    grids = [block["metadata"] for block in json.loads(report["spec"])["blocks"] if block["type"] == "panel-grid"]
    panels = [panel for grid in grids for panel in grid["panelBankSectionConfig"]["panels"]]
    plots = [panel["config"] for panel in panels if panel["viewType"] == "Parallel Coordinates Plot"]
    keys = ["config:loss.value.box_gain", "config:train.value.learning_rate"]
    expected = [[*keys, "summary:AP"], [*keys, "summary:step", "summary:AP"]]
    assert [[column["accessor"] for column in plot["columns"]] for plot in plots] == expected
    assert len(service.runs) == 2 * (1 + 2)
    assert sum(run_id in json.dumps(grids[-1]) for run_id in service.runs) == 2 * 2


@pytest.mark.slow
def test_run_starts_from_an_artifact_and_records_its_version_and_lineage(service, trained, shapes, tmp_path):
    files = RunDirectory(trained[0]).list_model_files(trained[1]["step"])
    service.model_versions = [{"notes.txt": b"Not a run."}, {name: path.read_bytes() for name, path in files.items()}]
    command, cache = (
        ("train", f"--config={CONFIG}", f"--data={shapes}", "--config.train.steps=7"),
        {"XDG_CACHE_HOME": str(tmp_path)},
    )
    source = f"--config.init=wandb:{ENTITY}/{PROJECT}/model"
    result = run_json(*command, f"{source}:latest", "--workdir=remote", WANDB, env=cache)
    expected = run_json(*command, f"--config.init={trained[0]}", "--workdir=local")
    assert result["weights_sha256"] == expected["weights_sha256"]
    record = RunDirectory("remote").read_record()
    assert record["config"]["init"] == f"wandb:{ENTITY}/{PROJECT}/model:v1"
    assert service.used_artifacts == [(record["id"], "1")]

    for flag, message in {f"{source}:v0": "holds no yolojax run", f"{source}-2:latest": "cannot be downloaded"}.items():
        with started(*command, flag, "--workdir=refused", env=cache) as process:
            assert message in process.communicate()[1]
            assert process.returncode == 2
    service.down = True
    assert run_json("train", "--workdir=remote", env=cache)["weights_sha256"] == result["weights_sha256"]
