"""Runs, studies and data in a `gs://` bucket, through the real clients and a server on loopback."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from support import bucket
from support.commands import CONFIG, finish, require_programs, run_json, started

RUN = f"gs://{bucket.BUCKET}/run"


@pytest.fixture
def objects(tmp_path):
    require_programs("unshare", "ip")
    (tmp_path / "objects").mkdir()
    return tmp_path / "objects"


def beside(objects):
    return "unshare", "--net", sys.executable, bucket.__file__, objects


@pytest.mark.slow
def test_a_kill_in_the_first_checkpoint_loses_nothing_and_the_model_and_trace_are_stored(
    objects, trained, shapes, tmp_path
):
    words = "train", f"--config={CONFIG}", f"--data={shapes}", f"--workdir={RUN}"
    with started(*words, prefix=beside(objects), env={"KILL_AT": "/50/commit_success"}) as process:
        process.communicate(timeout=300)
    names = bucket.names_in(objects)
    assert "run/checkpoints/50/average/_METADATA" in names and "run/summary.json" not in names

    flags = "--profile", "--wandb=lab/boxes", "--wandb-models", "--json"
    env = {"TMPDIR": str(tmp_path), "WANDB_DATA_DIR": str(tmp_path), "WANDB_CACHE_DIR": str(tmp_path)}
    with started(*words, *flags, prefix=beside(objects), env=env) as process:
        assert finish(process)["weights_sha256"] == trained[1]["weights_sha256"]
    names = bucket.names_in(objects)
    assert {name.split("/")[2] for name in names if "/checkpoints/" in name} == {"100", "120"}
    assert any(name.startswith("run/profile/") and name.endswith("perfetto_trace.json.gz") for name in names)
    logged = next(tmp_path.glob("wandb/offline-run-*/*.wandb")).read_bytes()
    assert b"checkpoints/120/average/_METADATA" in logged

    bucket.stored(objects, "run/checkpoints/120/sha256/metadata").write_text("{")
    bucket.stored(objects, "run/summary.json").unlink()
    assert run_json(*words, prefix=beside(objects))["weights_sha256"] == trained[1]["weights_sha256"]
    assert any("/damaged-120-" in name for name in bucket.names_in(objects))


def test_a_process_sees_what_another_wrote_after_it_looked(objects):
    script = f"""
from yolojax.store.run_directory import RunDirectory
folder = RunDirectory({RUN!r})
folder.write_metrics([])
print(len(list(folder.path.iterdir())), folder.read_failure())
open({str(bucket.stored(objects, "run/failure.json"))!r}, "w").write('{{"status": "crashed", "message": ""}}')
print(len(list(folder.path.iterdir())), folder.read_failure()["status"])
"""
    assert subprocess.check_output([*beside(objects), sys.executable, "-c", script], text=True) == "1 None\n2 crashed\n"


@pytest.mark.slow
def test_a_study_in_a_bucket_is_swept_and_reported(objects, shapes):
    study = f"gs://{bucket.BUCKET}/study"
    flags = f"--config={CONFIG}", f"--data={shapes}", "--vary=eval.max_detections=300,1", "--seeds=1"
    arms = run_json("sweep", *flags, f"--workdir={study}", prefix=beside(objects))["arms"]
    assert arms[0]["values"][0] > arms[1]["values"][0] > 0
    page = run_json("report", study, prefix=beside(objects))["page"]
    assert "eval.max_detections" in bucket.stored(objects, Path(page).as_posix().split("/", 2)[2]).read_text()
    assert json.loads(bucket.stored(objects, "study/study.json").read_text())["arms"][0]["runs"][0] == {
        "seed": 0,
        "name": "eval.max_detections=300 seed-0",
        "folder": "eval.max_detections=300/seed-0",
    }
