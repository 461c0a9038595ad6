"""A stand-in for the W&B service, on loopback. It keeps what the real client libraries send it."""

import base64
import gzip
import hashlib
import json
import re
import threading
from collections import Counter, defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

ENTITY, PROJECT, SWEEP_ID = "lab", "boxes", "sweep123"
LAST_PAGE = {"endCursor": None, "hasNextPage": False}


class Service:
    def __init__(self):
        self.url = ""
        self.down = False
        self.calls = Counter()
        self.runs = defaultdict(lambda: {"history": {}, "summary": {}})
        self.files = {}
        self.reports = {}
        self.artifacts = []
        self.model_versions = []  # The files of each version of the artifact `model`, by name.
        self.used_artifacts = []
        self.sweep_config = None
        self.agent_commands = []
        self.deleted = set()
        self.forbidden_operations = set()
        self.fails_uploads = False

    def delete(self, run):
        del self.runs[run]
        self.deleted.add(run)

    def refusal(self, body):
        """As the service words it, in wandb/wandb issues 4897 and 10669."""
        if "UpsertBucket" in body["query"] and (name := body["variables"].get("name")) in self.deleted:
            return {"errors": [{"message": f"run {name} was previously created and deleted; try a new run id"}]}
        if any(operation in body["query"] for operation in self.forbidden_operations):
            return {"errors": [{"message": "permission denied"}]}
        return None

    def history(self, run):
        lines = self.runs[run]["history"]
        return [lines[number] for number in sorted(lines)]

    def stream(self, run, body):
        files = body.get("files", {})
        if history := files.get("wandb-history.jsonl"):
            self.runs[run]["history"] |= dict(enumerate(map(json.loads, history["content"]), history["offset"]))
        if summary := files.get("wandb-summary.json"):
            self.runs[run]["summary"] = json.loads(summary["content"][-1])
        return {"exitcode": None, "limits": {}}

    def graphql(self, body):
        operation = body.get("operationName") or re.search(r"(?:query|mutation)\s+(\w+)", body["query"])[1]
        self.calls[operation] += 1
        return {"data": getattr(self, operation, lambda _: {})(body.get("variables") or {})}

    def Viewer(self, _):
        user = {"id": "1", "entity": ENTITY, "username": ENTITY, "name": ENTITY, "email": None, "flags": "{}"}
        return {"viewer": user | {"admin": False, "deletedAt": None, "teams": {"edges": []}, "apiKeys": {"edges": []}}}

    GetViewer = GetDefaultEntity = Viewer

    def UpsertBucket(self, variables):
        name = variables["name"]
        self.runs[name] |= {key: value for key, value in variables.items() if value is not None}
        project = {"id": "1", "name": PROJECT, "entity": {"id": "1", "name": ENTITY}}
        return {"upsertBucket": {"bucket": self._node(name) | {"project": project}, "inserted": True}}

    def RunResumeStatus(self, variables):
        name = variables["name"]
        return {"model": {"id": "1", "name": PROJECT, "bucket": self._node(name) if name in self.runs else None}}

    def Runs(self, variables):
        study = json.loads(variables["filters"])["config.study"]
        names = [name for name, run in self.runs.items() if study in run["config"]]
        edges = [{"node": self._node(name), "cursor": name} for name in names]
        return {"project": {"runCount": len(edges), "readOnly": False, "runs": {"edges": edges, "pageInfo": LAST_PAGE}}}

    def CreateRunFiles(self, variables):
        files = [{"name": name, "uploadUrl": f"{self.url}/{variables['run']}/{name}"} for name in variables["files"]]
        return {"createRunFiles": {"runID": variables["run"], "uploadHeaders": [], "files": files}}

    def GetProjects(self, _):
        node = {
            "id": "1",
            "name": PROJECT,
            "entityName": ENTITY,
            "createdAt": "2026-01-01T00:00:00",
            "isBenchmark": False,
        }
        edges = [{"node": node | {"__typename": "Project", "user": None}}] if self.runs else []
        return {"models": {"edges": edges, "pageInfo": LAST_PAGE | {"__typename": "PageInfo"}}}

    def ProjectInternalId(self, _):
        return {"project": {"id": "1", "internalId": "1"}}

    def upsertView(self, variables):
        identifier = variables["id"] or f"report{self.calls['upsertView'] - 1}"
        self.reports[identifier] = variables
        project = {"id": "1", "name": PROJECT, "entityName": ENTITY}
        view = {key: variables[key] for key in ("name", "displayName", "description", "spec", "type")}
        return {"upsertView": {"view": view | {"id": identifier, "project": project}, "inserted": True}}

    def SpecificReport(self, variables):
        return {"view": self.reports.get(variables["reportId"])}

    def ArtifactByID(self, variables):
        project = {"id": "1", "internalId": "1", "name": PROJECT, "entity": {"name": ENTITY}}
        artifact = dict.fromkeys(("description", "metadata", "historyStep", "commitHash", "updatedAt"))
        artifact |= {"id": variables["id"], "state": "COMMITTED", "versionIndex": 0, "digest": "0", "tags": []}
        artifact |= {"artifactSequence": {"__typename": "ArtifactSequence", "name": "model", "project": project}}
        artifact |= {"artifactType": {"name": "model"}, "ttlDurationSeconds": -2, "ttlIsInherited": False}
        return {"artifact": artifact | {"size": 1, "fileCount": 1, "createdAt": "2026-01-01T00:00:00", "aliases": []}}

    def ArtifactType(self, _):
        return {"project": {"artifact": None}}

    def CreateArtifact(self, variables):
        self.artifacts.append(variables["input"])
        return {"createArtifact": {"artifact": {"id": "1", "state": "COMMITTED", "artifactSequence": {}}}}

    def ArtifactMembershipByName(self, variables):
        name, _, alias = variables["name"].partition(":")
        if name != "model":
            return {"project": {"artifactCollectionMembership": None}}
        version = len(self.model_versions) - 1 if alias == "latest" else int(alias[1:])
        artifact = self.ArtifactByID({"id": str(version)})["artifact"] | {"versionIndex": version}
        membership = {"id": "1", "versionIndex": version, "createdAt": artifact["createdAt"], "aliases": []}
        membership |= {"artifactCollection": artifact["artifactSequence"] | {"id": "1"}, "artifact": artifact}
        return {"project": {"artifactCollectionMembership": membership}}

    def FetchArtifactManifest(self, variables):
        contents = {
            name: {"digest": base64.b64encode(hashlib.md5(content).digest()).decode(), "size": len(content)}
            for name, content in self.model_versions[int(variables["id"])].items()
        }
        manifest = {"version": 1, "storagePolicy": "wandb-storage-policy-v1", "storagePolicyConfig": {}}
        self.files["manifest"] = json.dumps(manifest | {"contents": contents}).encode()
        return {"artifact": {"currentManifest": {"file": {"directUrl": f"{self.url}/manifest"}}}}

    def GetArtifactMembershipFileUrls(self, variables):
        files = self.model_versions[-1 if variables["alias"] == "latest" else int(variables["alias"][1:])]
        self.files |= files
        edges = [{"node": {"name": name, "directUrl": f"{self.url}/{name}"}} for name in files]
        membership = {"files": {"pageInfo": LAST_PAGE, "edges": edges}}
        return {"project": {"artifactCollection": {"__typename": "ArtifactSequence", "artifactMembership": membership}}}

    def UseArtifact(self, variables):
        variables = variables.get("input", variables)
        self.used_artifacts.append((variables["runName"], variables["artifactID"]))
        return {"useArtifact": {"artifact": {"id": variables["artifactID"]}}}

    def UpsertSweep(self, variables):
        self.sweep_config = variables["config"]
        project = {"id": "1", "name": PROJECT, "entity": {"id": "1", "name": ENTITY}}
        return {"upsertSweep": {"sweep": {"name": SWEEP_ID, "project": project}, "configValidationWarnings": []}}

    def SweepWithRuns(self, _):
        return {"project": {"sweep": {"name": SWEEP_ID, "config": self.sweep_config, "runs": {"edges": []}}}}

    def CreateAgent(self, _):
        return {"createAgent": {"agent": {"id": "1"}}}

    def Heartbeat(self, variables):
        """Hands out the next trial once the agent is idle."""
        commands = [] if json.loads(variables["runState"]) else self.agent_commands[:1]
        del self.agent_commands[: len(commands)]
        return {"agentHeartbeat": {"agent": {"id": "1"}, "commands": json.dumps(commands)}}

    def _node(self, name):
        run, history = self.runs[name], self.history(name)
        return {
            "id": name,
            "name": name,
            "displayName": run.get("displayName"),
            "state": "finished",
            "config": run.get("config", "{}"),
            "summaryMetrics": json.dumps(run["summary"]),
            "historyLineCount": len(history),
            "historyTail": json.dumps([json.dumps(row) for row in history[-1:]]),
            "eventsLineCount": 0,
            "eventsTail": "[]",
            "logLineCount": 0,
            "wandbConfig": json.dumps({"t": 1}),
            "tags": run.get("tags", []),
        }


@contextmanager
def serving():
    service = Service()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            body = gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body
            if service.down or (service.fails_uploads and self.command == "PUT"):
                return self.send_error(503)
            if self.command == "PUT":
                service.files[unquote(self.path[1:])], answer = body, {}
            elif self.path.endswith("/file_stream"):
                answer = service.stream(self.path.split("/")[-2], json.loads(body))
            elif self.path == "/graphql":
                answer = service.refusal(json.loads(body)) or service.graphql(json.loads(body))
            else:
                answer = {}
            content = json.dumps(answer).encode()
            self.send_response(200 if "errors" not in answer else 403 if service.forbidden_operations else 409)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return self.wfile.write(content)

        do_PUT = do_POST

        def do_GET(self):
            content = service.files[unquote(self.path[1:])]
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64  # Files come all at once.

    with Server(("127.0.0.1", 0), Handler) as server:
        service.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield service
        finally:
            server.shutdown()
