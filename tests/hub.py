"""Serves the folders ROOT/ORG/NAME as Hub repositories, for HF_ENDPOINT.

    python hub.py ROOT PORT [HOST]

A repository with a file named `.token` is gated, and needs that token. One with `.revisions/NAME/` has
that folder as its revision NAME.
"""

import hashlib
import json
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

API = re.compile(r"/api/models/([^/]+/[^/]+)(?:/(revision|tree)/([^/]+))?/?")
FILE = re.compile(r"/([^/]+/[^/]+)/(resolve)/([^/]+)/([^/]+)")


def digest(*paths):
    facts = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in paths]
    return hashlib.sha1(repr(facts).encode()).hexdigest()


def files_of(folder):
    return sorted(path for path in folder.iterdir() if path.is_file() and not path.name.startswith("."))


def header_size(path):
    with path.open("rb") as file:
        return 8 + int.from_bytes(file.read(8), "little")


class Hub(ThreadingHTTPServer):
    request_queue_size = 128  # each executor opens several connections at once

    def __init__(self, root, port=0, host="127.0.0.1"):
        super().__init__((host, port), Handler)
        self.root = Path(root)
        self.url = f"http://{host}:{self.server_port}"
        self.weights_sent = []  # (file, range of bytes) for each reply with more of a file than its header
        self.sends_weights = threading.Event()
        self.sends_weights.set()

    def await_permission(self):
        self.sends_weights.wait()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        match = API.fullmatch(path) or FILE.fullmatch(path)
        if not match or ".." in path or not (repository := self.server.root / match[1]).is_dir():
            return self.refuse(404, "RepoNotFound")
        gate = repository / ".token"
        if gate.is_file() and self.headers.get("Authorization") != f"Bearer {gate.read_text().strip()}":
            return self.refuse(401, "GatedRepo")
        revisions = {"main": repository} | {each.name: each for each in repository.glob(".revisions/*")}
        revisions |= {digest(*files_of(each)): each for each in revisions.values()}
        if (folder := revisions.get(match[3] or "main")) is None:
            return self.refuse(404, "RevisionNotFound")
        files = files_of(folder)
        if match[2] == "resolve":
            return self.send_file(match[1], folder / match[4], digest(*files))
        if match[2] == "tree":
            rows = [
                {"type": "file", "path": f.name, "size": f.stat().st_size, "oid": digest(f)} for f in files
            ]
            return self.send_json(200, rows)
        siblings = [{"rfilename": file.name, "size": file.stat().st_size} for file in files]
        return self.send_json(200, {"id": match[1], "sha": digest(*files), "siblings": siblings})

    do_HEAD = do_GET

    def send_file(self, repository, path, commit):
        if not path.is_file():
            return self.refuse(404, "EntryNotFound")
        size, headers = path.stat().st_size, {"X-Repo-Commit": commit, "ETag": f'"{digest(path)}"'}
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        span = range(size)
        if asked:
            span = span[int(asked[1]) : int(asked[2] or size) + 1]
            headers["Content-Range"] = f"bytes {span.start}-{span.stop - 1}/{size}"
        if self.command == "GET" and path.suffix == ".safetensors" and span.stop > header_size(path):
            self.server.await_permission()
            return self.send_weights(206 if asked else 200, headers, path, span)
        return self.send_part(206 if asked else 200, headers, path, span)

    def send_weights(self, status, headers, path, span):
        self.server.weights_sent.append((path.name, span))
        self.send_part(status, headers, path, span)

    def send_part(self, status, headers, path, span):
        if self.begin(status, len(span), headers) and span:
            with path.open("rb") as file:
                self.connection.sendfile(file, span.start, len(span))

    def refuse(self, status, code):
        self.send_json(status, {"error": code}, {"X-Error-Code": code})

    def send_json(self, status, value, headers=None):
        body = json.dumps(value).encode()
        if self.begin(status, len(body), {"Content-Type": "application/json", **(headers or {})}):
            self.wfile.write(body)

    def begin(self, status, length, headers):
        """True if a body is to follow."""
        self.send_response(status)
        for name, value in {"Content-Length": length, **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        return self.command != "HEAD"

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    Hub(sys.argv[1], int(sys.argv[2]), *sys.argv[3:]).serve_forever()
