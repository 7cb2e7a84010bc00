"""Reads byte ranges of a file on the Hub, through the session of the Hub's client."""

import re
import time
from collections.abc import Iterator

import httpx2
from huggingface_hub import constants, hf_raise_for_status
from huggingface_hub.utils import build_hf_headers, http_stream_backoff  # type: ignore[attr-defined]

# The waits before each further attempt. They start over whenever bytes arrive.
RETRY_SECONDS = (0.5, 1.0, 2.0, 4.0, 8.0, 8.0)


class WrongReply(Exception):
    pass


_TRANSIENT = (WrongReply, httpx2.TimeoutException, httpx2.NetworkError, httpx2.RemoteProtocolError)


class RemoteFile:
    def __init__(self, url: str) -> None:
        """The URL must name a commit, so that every reply is of the same file."""
        self.url = url
        self.size: int | None = None  # until a reply tells it

    def read(self, span: range) -> bytes:
        return b"".join(self.stream(span))

    def stream(self, span: range) -> Iterator[bytes]:
        """Exactly these bytes, in order. After a failure it goes on from the last byte that arrived."""
        failures = 0
        while span:
            try:
                for chunk in self._request(span):
                    yield chunk
                    span, failures = span[len(chunk) :], 0
                if span:
                    raise WrongReply(f"the reply for {self.url} ended {len(span)} bytes early")
            except _TRANSIENT:
                if failures == len(RETRY_SECONDS):
                    raise
                time.sleep(RETRY_SECONDS[failures])
                failures += 1

    def _request(self, span: range) -> Iterator[bytes]:
        asked = {"Range": f"bytes={span.start}-{span[-1]}", "Accept-Encoding": "identity"}
        # The session drops the token when a redirect leaves the host, and this helper waits out 429 and 5xx.
        with http_stream_backoff(
            "GET",
            self.url,
            headers=build_hf_headers(library_name="din") | asked,
            timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT,
            base_wait_time=RETRY_SECONDS[0],
            retry_on_exceptions=(),  # it would close the session under the other threads
        ) as reply:
            hf_raise_for_status(reply)
            self._check(reply, span)
            for chunk in reply.iter_raw():
                if reply.num_bytes_downloaded > len(span):
                    raise WrongReply(f"the reply for {self.url} is longer than the range that it names")
                yield chunk

    def _check(self, reply: httpx2.Response, span: range) -> None:
        if reply.status_code != httpx2.codes.PARTIAL_CONTENT:
            raise WrongReply(
                f"a range of {self.url} was answered with HTTP {reply.status_code}; "
                "if this server cannot send ranges, fill the cache with `hf download` first"
            )
        named = reply.headers.get("Content-Range", "")
        length = reply.headers.get("Content-Length", str(len(span)))
        encoding = reply.headers.get("Content-Encoding", "identity")
        match = re.fullmatch(rf"bytes {span.start}-{span[-1]}/({self.size or '[0-9]+'})", named)
        if not match or length != str(len(span)) or encoding != "identity":
            raise WrongReply(
                f"bytes {span.start}-{span[-1]} of {self.url} were asked for, but the reply has "
                f"Content-Range {named!r}, length {length} and encoding {encoding}"
            )
        self.size = int(match[1])
