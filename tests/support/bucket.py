"""A stand-in for Google Cloud Storage on loopback, for the real gcsfs and TensorStore.

Usage: unshare --net python bucket.py FOLDER COMMAND...

It runs COMMAND beside the server, in a namespace that has no network. Each object is a file in FOLDER, under its quoted
name. With KILL_AT=PATTERN, the command is killed in place of the first upload whose name matches.
"""

import base64
import hashlib
import json
import os
import re
import subprocess
import sys
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urlsplit

import google_crc32c

BUCKET = "lab"


def stored(folder, name):
    return Path(folder) / quote(name, safe="")


def names_in(folder):
    return sorted(unquote(path.name) for path in Path(folder).iterdir())


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def answer(self):
        address = urlsplit(self.path)
        self.query = dict(parse_qsl(address.query))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.server.lock:
            status, content, *headers = self.route(address.path)
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for header in {"Content-Length": len(content), **dict(*headers)}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_DELETE = answer

    def route(self, path):
        if path.startswith("/upload/"):
            return self.upload()
        if path.startswith("/batch/"):
            return self.delete_several()
        match = re.fullmatch(rf"(?:/download)?/storage/v1/b/{BUCKET}(/o/?)?([^/]*)(?:/(\w+)To/.*?o/(.*))?", path)
        if match and not match[2]:
            return 200, self.listing() if match[1] else {"kind": "storage#bucket", "name": BUCKET}
        if not match or not (file := stored(self.server.folder, name := unquote(match[2]))).exists():
            return 404, {"error": {"code": 404, "message": "Not Found"}}
        if match[4]:
            copy = self.write(unquote(match[4]), file.read_bytes())
            if match[3] == "move":
                file.unlink()
            return 200, copy | {"done": True, "resource": copy}
        if self.command == "DELETE":
            file.unlink()
            return 204, b""
        return self.download(name) if self.query.get("alt") == "media" else (200, self.described(name))

    def described(self, name):
        file = stored(self.server.folder, name)
        content, time = file.read_bytes(), datetime.fromtimestamp(file.stat().st_mtime, UTC)
        return {
            "kind": "storage#object",
            "bucket": BUCKET,
            "name": name,
            "size": str(len(content)),
            "generation": str(file.stat().st_mtime_ns // 1000),
            "metageneration": "1",
            "md5Hash": base64.b64encode(hashlib.md5(content).digest()).decode(),
            "crc32c": base64.b64encode(google_crc32c.value(content).to_bytes(4)).decode(),
            **dict.fromkeys(("updated", "timeCreated"), f"{time:%Y-%m-%dT%H:%M:%S.%f}Z"),
        }

    def listing(self):
        prefix, folded = self.query.get("prefix", ""), "delimiter" in self.query
        below = [name.removeprefix(prefix) for name in names_in(self.server.folder) if name.startswith(prefix)]
        items = [self.described(prefix + name) for name in below if not (folded and "/" in name)]
        prefixes = sorted({f"{prefix}{name.partition('/')[0]}/" for name in below if folded and "/" in name})
        return {"kind": "storage#objects", "items": items, "prefixes": prefixes}

    def download(self, name):
        content = stored(self.server.folder, name).read_bytes()
        headers = {"x-goog-generation": self.described(name)["generation"], "x-goog-metageneration": "1"}
        if not (span := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))):
            return 200, content, headers
        first, part = int(span[1]), content[int(span[1]) : int(span[2] or len(content)) + 1]
        return 206, part, headers | {"Content-Range": f"bytes {first}-{first + len(part) - 1}/{len(content)}"}

    def upload(self):
        kind, name, content = self.query.get("uploadType"), self.query.get("name"), self.body
        if kind == "resumable":
            name = quote(name or json.loads(content)["name"], safe="")
            return 200, {}, {"Location": f"http://{self.headers['Host']}/upload/?name={name}"}
        if kind == "multipart":
            boundary = b"--" + self.headers["Content-Type"].partition("boundary=")[2].strip('"').encode()
            head, data = (re.split(rb"\r?\n\r?\n", part, maxsplit=1)[1] for part in content.split(boundary)[1:3])
            name, content = json.loads(head)["name"], data.removesuffix(b"\n")
        held = self.described(name)["generation"] if stored(self.server.folder, name).exists() else "0"
        if self.query.get("ifGenerationMatch", held) != held:
            return 412, {"error": {"code": 412, "message": "Precondition Failed"}}
        if re.search(os.environ.get("KILL_AT", "$^"), name):
            self.server.command.kill()
            return 503, {}
        return 200, self.write(name, content)

    def write(self, name, content):
        stored(self.server.folder, name).write_bytes(content)
        return self.described(name)

    def delete_several(self):
        parts = []
        for number, name in enumerate(re.findall(r"DELETE \S*/o/([^\s?]+)", self.body.decode()), start=1):
            stored(self.server.folder, unquote(name)).unlink(missing_ok=True)
            parts.append(f"--part\r\nContent-ID: <response-batch+{number}>\r\n\r\nHTTP/1.1 204 No Content\r\n\r\n")
        return 200, f"{''.join(parts)}--part--".encode(), {"Content-Type": "multipart/mixed; boundary=part"}

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def handle_error(self, *arguments):
        if not isinstance(sys.exception(), ConnectionError):  # A client may hang up.
            super().handle_error(*arguments)


def main(folder, *command):
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with Server(("127.0.0.1", 0), Handler) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        settings = dict.fromkeys(("STORAGE_EMULATOR_HOST", "TENSORSTORE_GCS_HTTP_URL"), address)
        settings |= {"FSSPEC_GCS_TOKEN": "anon", "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none", "NO_GCE_CHECK": "true"}
        settings |= {"GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false", "NO_PROXY": "127.0.0.1"}
        server.folder, server.lock = folder, threading.Lock()
        server.command = subprocess.Popen(command, env=os.environ | settings)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return server.command.wait()


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
