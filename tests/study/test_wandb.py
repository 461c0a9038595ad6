"""The real W&B client libraries, against a server on loopback."""

import io
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import PIL.Image
import pytest

from support.commands import CONFIG, call_json, finish, rows_without_timings, run_json, started, wait_until
from support.wandb_server import ENTITY, PROJECT
from yolojax.reports.study.publishing import _build_report
from yolojax.study.analysis.comparison import compare_study
from yolojax.study.results import read_study
from yolojax.study.wandb_logger import Project

WANDB = f"--wandb={ENTITY}/{PROJECT}"


@pytest.fixture
def stored_study(tmp_path):
    """A finished study of two arms, which needs no training."""
    shutil.unpack_archive(Path(__file__).parents[1] / "stored/format-3.tar.xz", tmp_path / "my work", filter="data")
    return tmp_path / "my work/study"


def run_script(script, *argv, mode="online", expected_status=0):
    """Runs Python code in its own process, since W&B's client reads its settings once."""
    command, env = [sys.executable, "-c", script, *map(str, argv)], os.environ | {"WANDB_MODE": mode}
    process = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300, check=False)
    assert process.returncode == expected_status, process.stderr
    return process


def sync_offline_logs(run_directory):
    subprocess.run([sys.executable, "-m", "wandb", "sync", run_directory / "wandb"], check=True, timeout=300)


def words(command, data, workdir, *flags):
    return command, f"--config={CONFIG}", f"--data={data}", f"--workdir={workdir}", *flags


def assert_has_every_row_once(service, folder):
    history = service.history(json.loads((folder / "config.json").read_text())["id"])
    sent, rows = [row for row in history if "loss" in row], rows_without_timings(folder)
    assert [(row["step"], row["loss"], row.get("AP")) for row in sent] == [
        (row["step"], row["loss"], row.get("AP")) for row in rows
    ]


@pytest.mark.slow
def test_a_killed_run_stays_one_run_with_its_config_rows_pictures_and_model(service, shapes, tmp_path):
    folder = tmp_path / "run"
    command = words("train", shapes, folder, WANDB, "--wandb-models", "--config.train.steps=400")
    with started(*command, "--config.train.checkpoint_every=100") as process:
        wait_until(
            lambda: (folder / "metrics.jsonl").exists() and rows_without_timings(folder)[-1]["step"] > 150, process
        )
        process.send_signal(signal.SIGSTOP)  # W&B's own process goes on, and gets the server ahead of the checkpoint.
        wait_until(lambda: any(run["summary"].get("step", 0) > 100 for run in list(service.runs.values())))
        process.kill()
        process.communicate(timeout=100)
    assert not (folder / "summary.json").exists()
    result = run_json(*command)

    (run,) = service.runs.values()
    assert_has_every_row_once(service, folder)
    assert (run["entity"], run["project"]) == (ENTITY, PROJECT)
    assert json.loads(run["config"])["train"]["value"]["steps"] == 400
    assert run["summary"]["AP"] == result["AP"] and run["summary"]["examples"]["count"] == 4
    overlays = [json.loads(content) for name, content in service.files.items() if "boxes2D" in name]
    assert {box["box_caption"] for overlay in overlays for box in overlay["box_data"]} == {"red", "blue"}
    sizes = {PIL.Image.open(io.BytesIO(content)).size for name, content in service.files.items() if "jpg" in name}
    assert len(sizes) == 1 < len({PIL.Image.open(path).size for path in folder.glob("examples/*.jpg")})
    assert [artifact["artifactTypeName"] for artifact in service.artifacts] == ["model"]


@pytest.mark.slow
def test_a_report_uploads_what_is_missing_or_deleted_and_is_updated_in_place(service, shapes, tmp_path):
    study = tmp_path / "study"
    command = words("sweep", shapes, study, "--vary=eval.max_detections=300,1")
    run_json(*command, "--seeds=1", WANDB)
    call_json(*command, "--seeds=2")
    assert len(service.runs) == 2 and not service.artifacts

    resumed = service.calls["RunResumeStatus"]
    address = run_json("report", study, WANDB)["wandb"]
    assert sorted(run["summary"].get("differences", {}).get("count", 0) for run in service.runs.values()) == [
        0,
        0,
        4,
        4,
    ]
    assert service.calls["RunResumeStatus"] == resumed + 4 and address.endswith("--report0")
    for folder in study.glob("*/seed-*"):
        assert_has_every_row_once(service, folder)
    assert {(run["groupName"], run["jobType"]) for run in service.runs.values()} == {
        ("study", "eval.max_detections=300"),
        ("study", "eval.max_detections=1"),
    }

    report = service.reports["report0"]
    (grid,) = [block for block in json.loads(report["spec"])["blocks"] if block["type"] == "panel-grid"]
    (runs,) = grid["metadata"]["runSets"]
    assert "against eval.max_detections=300" in report["description"] and "| verdict |" in report["spec"]
    assert all(name in json.dumps(runs["filters"]) for name in service.runs)
    assert "There is no answer" not in report["spec"] and "AP against inference time" in report["spec"]
    assert "AP50 saved on each kind of error" in report["spec"] and "errors.missed" in report["spec"]
    assert runs["grouping"] == [{"section": "config", "name": "arm.value"}]

    assert run_json("report", study, WANDB, "--metric=AP50")["wandb"] == address
    assert service.calls["RunResumeStatus"] == resumed + 4
    assert list(service.reports) == ["report0"] and "by AP50" in service.reports["report0"]["description"]

    service.delete(first := next(iter(service.runs)))
    script = "import sys, yolojax.cli.main as cli, yolojax.study.wandb_logger as m; m.START_SECONDS = 4; cli.main()"
    for _ in range(2):  # The client tries a spent id again and again, until its time is up.
        subprocess.run([sys.executable, "-c", script, "report", study, WANDB], check=True, timeout=300)
        assert len(service.runs) == 4 and service.calls["RunResumeStatus"] == resumed + 6
    again = list(service.runs)[-1]
    assert len(service.history(again)) > 17
    assert again in (spec := service.reports["report0"]["spec"]) and first not in spec


@pytest.mark.slow
def test_a_runs_page_goes_up_as_tables_and_panels(service, trained, tmp_path):
    result = run_json("report", shutil.copytree(trained[0], tmp_path / "run"), WANDB)
    (run,) = service.runs.values()
    assert_has_every_row_once(service, tmp_path / "run")
    assert run["summary"]["diagnosis/answer"] == result["cause"] and result["wandb"].startswith(service.url)
    table = json.loads(service.files[f"{run['name']}/{run['summary']['diagnosis/classes']['path']}"])
    assert {row[0]: row[table["columns"].index("AP")] for row in table["data"]} == trained[1]["per_class"]
    assert {"diagnosis/errors", "diagnosis/threshold"} <= json.loads(run["config"])["_wandb"]["value"][
        "visualize"
    ].keys()


@pytest.mark.slow
def test_an_outage_does_not_stop_training(service, trained, shapes, tmp_path):
    service.down = True
    script = "import yolojax.cli.main as cli, yolojax.study.wandb_logger as m; m.START_SECONDS /= 5; cli.main()"
    process = run_script(script, *words("train", shapes, tmp_path / "run", WANDB, "--json"))
    assert json.loads(process.stdout)["weights_sha256"] == trained[1]["weights_sha256"]
    assert "goes on without it" in process.stderr


@pytest.mark.slow
def test_offline_and_without_the_flag_nothing_is_sent(service, shapes, tmp_path):
    with started(*words("train", shapes, tmp_path / "plain", "--json")) as plain:
        run_json(*words("train", shapes, tmp_path / "offline", WANDB), env={"WANDB_MODE": "offline"})
        finish(plain)
    (stored,) = tmp_path.glob("offline/wandb/offline-run-*/*.wandb")
    assert b"loss_box" in stored.read_bytes()
    assert not service.calls and not (tmp_path / "plain/wandb").exists()


def test_a_missing_login_is_said_before_training(service, shapes, tmp_path, monkeypatch):
    monkeypatch.delenv("WANDB_API_KEY")
    with started(*words("train", shapes, tmp_path / "run", WANDB)) as process:
        said = process.communicate(timeout=100)[1]
    assert process.returncode == 2 and "wandb login" in said and not (tmp_path / "run").exists()


@pytest.mark.slow
def test_the_callers_own_run_is_left_open_and_gets_no_rows(service, shapes, tmp_path):
    script = f"""
import wandb, yolojax
from yolojax.study.wandb_logger import Project, WandbLogger
mine = wandb.init(entity={ENTITY!r}, project={PROJECT!r}, id="mine")
settings = {{"data.source": {str(shapes)!r}, "train.steps": 7}}
yolojax.train({CONFIG!r}, "run", overrides=settings, callbacks=[WandbLogger(Project("{ENTITY}/{PROJECT}"), "theirs")])
mine.log({{"later": 1}})
mine.finish()
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, timeout=300)
    assert [row.get("later") for row in service.history("mine")] == [1]
    assert_has_every_row_once(service, tmp_path / "run")


# Each argument after the run is a session that logs the rows FIRST:END. With `:kill` it ends in SIGKILL, and with
# `:flush` it does so after rows that overflow the client's buffer.
LOG_SESSIONS = f"""
import os, sys, time
from yolojax.store.run_directory import RunDirectory
from yolojax.study.wandb_logger import Project, WandbLogger
from yolojax.training.callbacks import TrainStartEvent
folder = RunDirectory(sys.argv[1])
for session in sys.argv[2:]:
    first, end, *kill = session.split(":")
    mirror = WandbLogger(Project("{ENTITY}/{PROJECT}"), "run")
    mirror.on_start(TrainStartEvent(folder, 0, 120, folder.read_metrics()[: int(first)]))
    for row in folder.read_metrics()[int(first) : int(end)]:
        mirror.on_row(row | {{"padding": "x" * 15_000 * (kill == ["flush"])}}, None)
    if kill:
        time.sleep(1)
        os.kill(os.getpid(), 9)
    mirror.on_end()
"""


@pytest.mark.slow
def test_offline_sessions_that_stop_or_are_killed_sync_each_row_once(service, trained, tmp_path):
    run = shutil.copytree(trained[0], tmp_path / "run")
    run_script(LOG_SESSIONS, run, "0:3", "3:5:kill", mode="offline", expected_status=-signal.SIGKILL)
    run_script(LOG_SESSIONS, run, "4:6", "5:8", "8:18:flush", mode="offline", expected_status=-signal.SIGKILL)
    sync_offline_logs(run)
    synced_row_count = sum("loss" in row for row in service.history(next(iter(service.runs))))
    assert 8 < synced_row_count < 18  # The last log ends within a row.
    run_script(LOG_SESSIONS, run, "10:99", mode="offline")
    sync_offline_logs(run)
    assert_has_every_row_once(service, run)

    shutil.rmtree(run / "wandb")  # As `wandb clean` does with synced logs.
    run_script(LOG_SESSIONS, run, "99:99", mode="offline")
    sync_offline_logs(run)
    assert_has_every_row_once(service, run)


@pytest.mark.slow
def test_sessions_that_alternate_between_offline_and_online_send_each_row_once(service, trained, tmp_path):
    run = shutil.copytree(trained[0], tmp_path / "run")
    for session, mode in [("0:4", "offline"), ("4:6", "disabled"), ("6:9", "online"), ("9:99", "offline")]:
        run_script(LOG_SESSIONS, run, session, mode=mode)
    sync_offline_logs(run)
    assert_has_every_row_once(service, run)


# The real limit would make the test wait a minute for the upload that fails.
MAIN = (
    "import sys, yolojax.cli.main as cli, yolojax.study.wandb_logger as m; m.FINISH_SECONDS = 5; sys.exit(cli.main())"
)


def keep_one_run(study):
    manifest = json.loads((study / "study.json").read_text())
    manifest["arms"] = [manifest["arms"][0] | {"runs": manifest["arms"][0]["runs"][:1]}]
    (study / "study.json").write_text(json.dumps(manifest))


@pytest.mark.slow
def test_report_after_a_failed_upload_sends_the_model_and_the_images_again(service, stored_study):
    keep_one_run(stored_study)
    argv = "report", stored_study, WANDB, "--wandb-models"
    service.forbidden_operations = {"CreateArtifact"}
    stderr = run_script(MAIN, *argv, expected_status=2).stderr
    assert f"The local report is in {stored_study}" in stderr
    assert "was not uploaded" in stderr
    assert not service.artifacts

    service.forbidden_operations, service.fails_uploads = set(), True
    run_script(MAIN, *argv, expected_status=2)
    assert len(service.artifacts) == 1

    service.fails_uploads, service.files = False, {}
    run_json(*argv)
    assert any("examples" in name for name in service.files)
    request_count = service.calls["UpsertBucket"]
    run_json(*argv)
    assert service.calls["UpsertBucket"] == request_count


@pytest.mark.slow
def test_report_with_a_long_title_has_a_valid_url_and_keeps_the_users_edits(service, stored_study):
    keep_one_run(stored_study)
    manifest = json.loads((stored_study / "study.json").read_text())
    manifest["arms"][0]["data"] = "a/b?c#d 100% " + "x" * 130 + " end"
    (stored_study / "study.json").write_text(json.dumps(manifest))
    url = run_json("report", stored_study, WANDB)["wandb"]
    assert re.fullmatch(f"/{ENTITY}/{PROJECT}/reports/[-0-9A-Za-z]+--report0", urlsplit(url).path)
    report = service.reports["report0"]
    assert len(report["displayName"]) <= 128
    assert re.fullmatch(r"box_loss on a/b\?c#d 100% x+…x+ end \(synthetic data\)", report["displayName"])

    spec = json.loads(report["spec"])
    spec["blocks"].append({"type": "paragraph", "children": [{"text": "My own conclusion."}]})
    report["spec"] = edited_spec = json.dumps(spec)
    assert run_json("report", stored_study, WANDB)["wandb"] == url  # Nothing is new.
    process = run_script(MAIN, "report", stored_study, WANDB, "--metric=AP50")
    assert service.reports["report0"]["spec"] == edited_spec
    assert "Final AP50" in service.reports["report1"]["spec"]
    assert url in process.stderr
    assert process.stdout.strip().endswith("--report1")


def test_report_draws_twelve_arms_and_takes_final_values_only_from_finished_runs(stored_study):
    manifest = json.loads((stored_study / "study.json").read_text())
    arm, run_ids = manifest["arms"][0], [f"run{index}" for index in range(13)]
    manifest["arms"] = []
    for run_id in run_ids:
        run = shutil.copytree(stored_study / arm["runs"][0]["folder"], stored_study / run_id)
        (run / "config.json").write_text(json.dumps(json.loads((run / "config.json").read_text()) | {"id": run_id}))
        runs = [arm["runs"][0] | {"folder": run_id}]
        manifest["arms"].append(arm | {"name": run_id, "settings": {"box_loss": run_id}, "runs": runs})
    (stored_study / "study.json").write_text(json.dumps(manifest))
    (run / "summary.json").unlink()
    (run / "failure.json").write_text(json.dumps({"status": "diverged", "message": "The loss is NaN."}))

    study = read_study(stored_study)
    report = _build_report(study, compare_study(study, "AP", None, None), Project(f"{ENTITY}/{PROJECT}"))
    finished, diverged = (block for block in report.blocks if hasattr(block, "runsets"))
    assert re.findall(r"run\d+", finished.runsets[0].filters) == run_ids[:12]
    assert re.findall(r"run\d+", diverged.runsets[0].filters) == run_ids[12:]
    assert [panel.title for panel in diverged.panels] == ["AP", "Loss"]
    assert {panel.max_runs_to_show for panel in finished.panels if hasattr(panel, "max_runs_to_show")} == {12}
    assert [panel.max_bars_to_show for panel in finished.panels if hasattr(panel, "max_bars_to_show")] == [12, 24, 72]


@pytest.mark.slow
def test_offline_study_report_succeeds_and_prints_the_command_that_publishes(service, stored_study):
    keep_one_run(stored_study)
    process = run_script(MAIN, "report", stored_study, WANDB, "--metric=AP50", mode="offline")
    assert f"Page: {stored_study}/report.html" in process.stdout
    assert not service.calls
    command = process.stderr.partition("Publish it with: ")[2]
    assert shlex.split(command)[0] == "WANDB_MODE=online"
    subprocess.run(command, shell=True, env=os.environ | {"WANDB_MODE": "offline"}, check=True, timeout=300)
    assert "Final AP50" in service.reports["report0"]["spec"]


@pytest.mark.slow
def test_offline_run_report_prints_the_command_that_syncs_each_row_once(service, trained, tmp_path):
    run = shutil.copytree(trained[0], tmp_path / "my run")
    run_script(LOG_SESSIONS, run, "0:99", mode="offline")
    command = run_script(MAIN, "report", run, WANDB, mode="offline").stderr.partition("Upload the run with: ")[2]
    subprocess.run(command, shell=True, env=os.environ | {"WANDB_MODE": "offline"}, check=True, timeout=300)
    assert_has_every_row_once(service, run)
    assert "diagnosis/answer" in next(iter(service.runs.values()))["summary"]
