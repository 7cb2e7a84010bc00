"""The calls that `din tune` makes. They wait for a scheduler that is starting or has gone."""

import json
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import quote

from din.cli.reach.connection import Connection, NoAnswer, Refused
from din.errors import DinError

Json = dict[str, Any]
JOBS = "/v1/fine_tuning/jobs"
PATIENCE_SECONDS = 900
RETRY_SECONDS = 1.0
_PASSING = (502, 503, 504)


class Upload(NamedTuple):
    filename: str
    content: bytes


class Calls:
    def __init__(self, connection: Connection, say: Callable[[str], None]) -> None:
        self._connection, self._say = connection, say
        self._has_answered = False  # silence before that is a wrong address

    def get(self, path: str) -> Any:
        return self._patiently(lambda: self._connection.get(path))

    def job(self, job: str) -> Json:
        return dict(self.get(f"{JOBS}/{quote(job, safe='')}"))

    def cancel(self, job: str) -> None:
        self._patiently(lambda: self._connection.send("POST", f"{JOBS}/{quote(job, safe='')}/cancel"))

    def download(self, file: str) -> bytes:
        return self._patiently(lambda: self._connection.send("GET", f"/v1/files/{quote(file)}/content"))

    def check(self, body: Json) -> None:
        """The file is looked for last, so a job with none is refused for any other fault first."""
        try:
            self._patiently(lambda: self._post(body | {"training_file": ""}))
        except Refused as refusal:
            if not str(refusal).startswith("training_file"):
                raise

    def upload(self, file: Upload) -> str:
        boundary, filename = secrets.token_hex(16), quote(file.filename, errors="replace")
        part = f"--{boundary}\r\ncontent-disposition: form-data; name="
        head = f'{part}"purpose"\r\n\r\nfine-tune\r\n{part}"file"; filename="{filename}"\r\n\r\n'
        body = b"".join([head.encode(), file.content, f"\r\n--{boundary}--\r\n".encode()])
        kind = f"multipart/form-data; boundary={boundary}"
        reply = self._patiently(lambda: self._connection.send("POST", "/v1/files", body, kind))
        return str(json.loads(reply)["id"])

    def discard(self, file: str) -> bool:
        """Tries once, and says whether it has gone."""
        with suppress(DinError):
            return bool(self._connection.send("DELETE", f"/v1/files/{quote(file)}"))
        return False

    def create(self, body: Json) -> str:
        """A try whose answer was lost may have made the job."""
        return self._patiently(lambda: self.job_on(body["training_file"]) or self._post(body))

    def job_on(self, file: str) -> str | None:
        jobs = self._connection.get(f"{JOBS}?limit=100")["data"]
        return next((job["id"] for job in jobs if job["training_file"] == file), None)

    def events_since(self, job: str, seen: str | None) -> list[Json]:
        """Oldest first. The API gives them the other way."""
        events: list[Json] = []
        while True:
            query = f"limit=1000&after={quote(events[-1]['id'])}" if events else "limit=20"
            page = self.get(f"{JOBS}/{quote(job, safe='')}/events?{query}")
            for event in page["data"]:
                if event["id"] == seen:
                    return events[::-1]
                events.append(event)
            if not page["has_more"]:
                return events[::-1]

    def _post(self, body: Json) -> str:
        return str(json.loads(self._connection.send("POST", JOBS, json.dumps(body).encode()))["id"])

    def _patiently[T](self, call: Callable[[], T]) -> T:
        gives_up = None
        while True:
            try:
                result = call()
            except (NoAnswer, Refused) as error:
                passes = error.status in _PASSING if isinstance(error, Refused) else self._has_answered
                if not passes or (gives_up and time.monotonic() > gives_up):
                    raise
                if gives_up is None:
                    gives_up = time.monotonic() + PATIENCE_SECONDS
                    self._say(f"{error}; trying again for up to {PATIENCE_SECONDS // 60} minutes")
                time.sleep(RETRY_SECONDS)
            else:
                self._has_answered = True
                return result
