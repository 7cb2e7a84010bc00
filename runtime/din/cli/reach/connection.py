"""Calls to a scheduler's HTTP port. They follow no redirect and use no proxy, which would see the key."""

import json
import os
import ssl
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import Any
from urllib.parse import urlsplit

from din.errors import DinError

JSON = "application/json"
KEY_VARIABLE = "DIN_API_KEY"
TIMEOUT_SECONDS = 15
SEND_TIMEOUT_SECONDS = 60
SLOWEST_BYTES_PER_SECOND = 20_000  # of an upload, which has one timeout for all of it
STREAM_TIMEOUT_SECONDS = 900  # a network that was scaled to zero loads before it answers


class NoAnswer(DinError):
    pass


class Refused(DinError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def own_key() -> str | None:
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise DinError(f"{KEY_VARIABLE} has a character that no key has")
    return key or None


class Connection:
    def __init__(self, url: str, key: str | None, tls: ssl.SSLContext | None = None) -> None:
        """`url` may lack its scheme, and may end in /v1."""
        try:
            self._url = urlsplit(url if "://" in url else f"http://{url}")
            is_valid = self._url.scheme in ("http", "https") and self._url.hostname and self._url.port != 0
        except ValueError:
            is_valid = False
        if not (is_valid and url.isascii() and url.isprintable()) or " " in url or "@" in self._url.netloc:
            raise DinError("--url takes an address such as http://localhost:8000")
        self._root = self._url.path.rstrip("/").removesuffix("/v1")
        self.label = f"{self._url.scheme}://{self._url.netloc}{self._root}"
        self._key, self._tls = key, tls

    def get(self, path: str) -> Any:
        with self._call(path, None, TIMEOUT_SECONDS) as reply:
            return self._parse(reply.read())

    def send(self, method: str, path: str, body: bytes | None = None, kind: str = JSON) -> bytes:
        """Any other call. `kind` is the body's content type."""
        timeout = SEND_TIMEOUT_SECONDS + len(body or b"") / SLOWEST_BYTES_PER_SECOND
        with self._call(path, body, timeout, method, kind) as reply:
            return reply.read()

    def stream(self, path: str, body: dict[str, Any]) -> Generator[Any, None, None]:
        """The events of a POST. Closing the generator hangs up, which cancels the request."""
        with self._call(path, json.dumps(body).encode(), STREAM_TIMEOUT_SECONDS) as reply:
            for data in (line[5:].strip() for line in reply if line.startswith(b"data:")):
                if data == b"[DONE]":
                    return
                if "error" in (event := self._parse(data)):
                    raise Refused(500, _message_in(data) or "the answer broke off")
                yield event
        raise NoAnswer(f"the answer from {self.label} broke off")

    def conditions(self) -> list[dict[str, str]]:
        """What the operator says of the network, where there is one."""
        return []

    def close(self) -> None:
        """Each call has its own socket, so only a tunnel has anything to close."""

    @contextmanager
    def _call(
        self, path: str, body: bytes | None, timeout: float, method: str = "", kind: str = JSON
    ) -> Iterator[HTTPResponse]:
        headers = {"content-type": kind}
        headers |= {"authorization": f"Bearer {self._key}"} if self._key else {}
        if self._url.scheme == "https":
            line: HTTPConnection = HTTPSConnection(self._url.netloc, timeout=timeout, context=self._tls)
        else:
            line = HTTPConnection(self._url.netloc, timeout=timeout)
        try:
            with closing(line):
                line.request(method or ("POST" if body else "GET"), self._root + path, body, headers)
                with line.getresponse() as reply:
                    if reply.status != 200:
                        raise self._refusal(reply, path)
                    yield reply
        except ssl.SSLCertVerificationError as error:
            advice = "name its authority's certificate in SSL_CERT_FILE"
            raise DinError(f"{self.label} is not trusted: {error.verify_message}; {advice}") from None
        except (OSError, HTTPException) as error:
            raise NoAnswer(
                f"no answer from {self.label}: {getattr(error, 'strerror', '') or error}"
            ) from None

    def _refusal(self, reply: HTTPResponse, path: str) -> Refused:
        if reply.status == 401:
            lack = "refuses the key" if self._key else "needs a key"
            return Refused(401, f"{self.label} {lack}; set {KEY_VARIABLE}")
        otherwise = f"{self.label}{path} answers {reply.status} {reply.reason}"
        return Refused(reply.status, _message_in(reply.read(2**16)) or otherwise)

    def _parse(self, data: bytes) -> dict[str, Any]:
        try:
            return dict(json.loads(data))
        except (ValueError, TypeError):
            raise DinError(f"{self.label} does not answer as DIN does") from None


def _message_in(data: bytes) -> str | None:
    try:
        return str(json.loads(data)["error"]["message"])
    except (ValueError, LookupError, TypeError):
        return None
