"""A client of any OpenAI-compatible server. It parses as little as it can, since it may share the cores."""

import json
import re
import time
import urllib.request
from dataclasses import dataclass, field
from http.client import HTTPException
from typing import Any, NamedTuple
from urllib.error import HTTPError

from din.errors import DinError

TIMEOUT_SECONDS = 600
HAS_TEXT = re.compile(rb'"(text|content|reasoning|reasoning_content)": ?"[^"]')

Body = dict[str, Any]


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """They would take the key to another host."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}), _NoRedirects)


class Answer(NamedTuple):
    prompt_tokens: int
    tokens: int
    arrivals: list[float]  # of each piece, in seconds since the request was sent


class Turn(NamedTuple):
    text: str
    prompt_tokens: int
    cached_tokens: int
    first_token_seconds: float


@dataclass(frozen=True)
class Endpoint:
    url: str  # without /v1
    model: str | None = None
    key: str | None = field(default=None, repr=False)

    def is_healthy(self) -> bool:
        try:
            self._lines("/health", None)
        except DinError:
            return False
        return True

    def first_model(self) -> str:
        try:
            return str(
                json.loads(b"".join(line for _, line in self._lines("/v1/models", None)))["data"][0]["id"]
            )
        except (ValueError, LookupError, TypeError):
            raise DinError(f"{self.url}/v1/models lists no model; name one with --model") from None

    def metric(self, prefix: str) -> float:
        """The sum of the samples in din's /metrics that begin so."""
        lines = (line.decode() for _, line in self._lines("/metrics", None))
        return sum(float(line.split()[-1]) for line in lines if line.startswith(prefix))

    def ask(self, body: Body) -> Answer:
        return self._stream(body)[0]

    def chat(self, body: Body) -> Turn:
        """Reads every event, which `ask` does not."""
        answer, lines = self._stream(body)
        events = [json.loads(line) for line in lines]
        text = "".join(choice["delta"].get("content") or "" for each in events for choice in each["choices"])
        cached = events[-1]["usage"]["prompt_tokens_details"]["cached_tokens"]
        return Turn(text, answer.prompt_tokens, cached, answer.arrivals[0])

    def whole_chat(self, body: Body, headers: dict[str, str] | None = None) -> Body:
        """The first choice. Here `url` is the API's base, since not every provider's ends in /v1."""
        lines = self._lines(
            "/chat/completions", body | ({"model": self.model} if self.model else {}), headers
        )
        try:
            return dict(json.loads(b"".join(line for _, line in lines))["choices"][0])
        except (ValueError, LookupError, TypeError):
            raise DinError(f"{self.url}/chat/completions answered with no chat completion") from None

    def _stream(self, body: Body) -> tuple[Answer, list[bytes]]:
        named = {"model": self.model} if self.model else {}
        streamed = body | named | {"stream": True, "stream_options": {"include_usage": True}}
        lines = self._lines("/v1/chat/completions" if "messages" in body else "/v1/completions", streamed)
        events = [(at, line.removeprefix(b"data: ")) for at, line in lines if line.startswith(b"data: {")]
        ending = events[-1][1].strip() if events else b"nothing"
        try:
            last = json.loads(ending)
            counts = last["usage"]["prompt_tokens"], last["usage"]["completion_tokens"]
        except (ValueError, KeyError, TypeError):
            said = ending[:500].decode(errors="replace")
            raise DinError(f"the answer of {self.url} ended with {said}, and not with its usage") from None
        # Some servers name the role before they have read the prompt.
        pieces = [seconds for seconds, line in events if HAS_TEXT.search(line)]
        return Answer(*counts, pieces or [events[-1][0]]), [line for _, line in events]

    def _lines(
        self, path: str, body: Body | None, further_headers: dict[str, str] | None = None
    ) -> list[tuple[float, bytes]]:
        if self.key and not self.key.isprintable():  # http.client would quote it
            raise DinError("the API key has a line break or a control character")
        headers = {"Content-Type": "application/json"} | (further_headers or {})
        headers |= {"Authorization": f"Bearer {self.key}"} if self.key else {}
        data, began = json.dumps(body).encode() if body else None, time.perf_counter()
        try:
            with OPENER.open(
                urllib.request.Request(self.url + path, data, headers), None, TIMEOUT_SECONDS
            ) as reply:
                return [(time.perf_counter() - began, line) for line in reply]
        except HTTPError as error:
            said = error.read(500).decode(errors="replace")
            problem = f"{self.url}{path} answered {error.code}: {said}"
        except (OSError, HTTPException, ValueError) as error:
            problem = f"no answer from {self.url}: {getattr(error, 'reason', error)}"
        raise DinError(problem.replace(self.key, "***") if self.key else problem)
