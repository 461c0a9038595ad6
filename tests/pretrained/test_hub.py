"""Downloads and errors of the model hub, from a server on the loopback interface."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from huggingface_hub import constants

from support import checkpoints
from support.commands import call_json, refusal
from yolojax.errors import InputError
from yolojax.pretrained.hub import MissingHubFileError, fetch


@pytest.fixture
def serve_response(tmp_path, monkeypatch):
    """Points the hub's client at a server that answers every request with one response. Returns the requested paths."""
    response, requested_paths = {}, []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            requested_paths.append(self.path)
            self.send_response(response["status"])
            for name, value in (response["headers"] | {"Content-Length": str(len(response["content"]))}).items():
                self.send_header(name, value)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(response["content"])

        do_GET = do_HEAD

        def log_message(self, *_): ...

    def set_response(status, headers, content=b""):
        response.update(status=status, headers=headers, content=content)
        return requested_paths

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        endpoint = f"http://127.0.0.1:{server.server_port}"
        settings = {
            "ENDPOINT": endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_ETAG_TIMEOUT": constants.DEFAULT_ETAG_TIMEOUT,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield set_response
        server.shutdown()


@pytest.mark.parametrize(
    ("status", "headers", "reason"),
    [
        (401, {"X-Error-Code": "GatedRepo", "X-Error-Message": "Accept the terms."}, "gated.*the terms.*HF_TOKEN"),
        (403, {"X-Error-Code": "GatedRepo", "X-Error-Message": "Awaiting review."}, "gated.*Awaiting review"),
        (401, {"X-Error-Code": "RepoNotFound"}, "Repository Not Found"),
        (401, {"X-Error-Message": "Token is expired."}, "Token is expired"),
        (403, {"X-Error-Message": "Token lacks the read scope"}, "Token lacks the read scope"),
        (403, {"X-Error-Message": "Access to this resource is disabled."}, "is disabled"),
    ],
)
def test_fetch_error_keeps_the_reason_of_the_server(status, headers, reason, serve_response):
    serve_response(status, headers)
    with pytest.raises(InputError, match=f"owner/model/config.json: .*{reason}"):
        fetch("owner/model", "config.json")


def test_fetch_of_missing_file_uses_the_network_once(serve_response):
    requested_paths = serve_response(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": "a" * 40})
    for _ in range(2):
        with pytest.raises(MissingHubFileError):
            fetch("owner/model", "config.json")
    assert requested_paths == ["/owner/model/resolve/main/config.json"]


@pytest.mark.slow
def test_init_imports_a_revision_of_a_checkpoint_and_takes_its_config(serve_response, shapes, tmp_path, monkeypatch):
    model = checkpoints.module(
        json.loads(Path(__file__).with_name("ultralytics_answers.json").read_text())["yolov8n"]["outline"]
    )
    model.names = {0: "cat", 1: "dog", 2: "bird"}
    file = checkpoints.save({"ema": model, "model": None, "train_args": {"imgsz": 64}}, tmp_path / "best.pt")
    requested_paths = serve_response(200, {"X-Repo-Commit": "b" * 40, "ETag": '"1"'}, file.read_bytes())
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    flags = f"--data={shapes}", "--config.train.steps=1", "--config.train.batch_size=2", "--config.train.optimizer=sgd"
    result = call_json("train", "--config.init=hf:owner/model/weights/best.pt@v2", *flags)
    assert requested_paths[0] == "/owner/model/resolve/v2/weights/best.pt"
    assert json.loads(Path(result["workdir"], "config.json").read_text())["init"]["revision"] == "b" * 40

    call_json("import", file, "--workdir=imported")
    assert (
        call_json("train", "--config=imported", "--config.init=imported", *flags)["weights_sha256"]
        == result["weights_sha256"]
    )
    assert "must be hf:OWNER/NAME/FILE.pt" in refusal("train", "--config.init=hf:owner/model", *flags)
