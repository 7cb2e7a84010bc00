"""Serves the folders ROOT/ORG/NAME as Hub repositories, for HF_ENDPOINT.

    python hub.py ROOT PORT [HOST]

A repository with a file named `.token` is gated, and needs that token. One with `.revisions/NAME/` has
that folder as its revision NAME.
"""

import hashlib
import json
import re
import shutil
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


class Hub(ThreadingHTTPServer):
    def __init__(self, root, port=0, host="127.0.0.1"):
        super().__init__((host, port), Handler)
        self.root = Path(root)
        self.url = f"http://{host}:{self.server_port}"
        self.downloads = []  # (repository, file) for each whole file sent
        self.sends_weights = threading.Event()
        self.sends_weights.set()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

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
        siblings = [{"rfilename": file.name} for file in files]
        return self.send_json(200, {"id": match[1], "sha": digest(*files), "siblings": siblings})

    do_HEAD = do_GET

    def send_file(self, repository, path, commit):
        if not path.is_file():
            return self.refuse(404, "EntryNotFound")
        size, headers = path.stat().st_size, {"X-Repo-Commit": commit, "ETag": f'"{digest(path)}"'}
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        with path.open("rb") as file:
            if asked:
                first, last = int(asked[1]), min(int(asked[2] or size), size - 1)
                file.seek(first)
                headers["Content-Range"] = f"bytes {first}-{last}/{size}"
                if self.begin(206, last - first + 1, headers):
                    self.wfile.write(file.read(last - first + 1))
            elif self.begin(200, size, headers):
                if path.suffix == ".safetensors":
                    self.server.sends_weights.wait()
                self.server.downloads.append((repository, path.name))
                shutil.copyfileobj(file, self.wfile)
        return None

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
