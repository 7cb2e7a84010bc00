"""What became of a request, as its caller and /metrics are told."""

from enum import StrEnum
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Counter, Histogram

from din.access.keys import Usage
from din.access.messages import Json

HEADER = "x-din-cascade"


class Outcome(StrEnum):
    KEPT = "kept"
    PASSED = "passed"
    FALLBACK = "fallback"


class Ruling(NamedTuple):
    outcome: Outcome
    confidence: float | None = None  # None if it was not judged
    reason: str | None = None

    def fields(self) -> Json:
        confidence = self.confidence and round(self.confidence, 4)
        return {"cascade": {"outcome": self.outcome, "confidence": confidence, "reason": self.reason}}

    def headers(self) -> dict[str, str]:
        return {HEADER: self.outcome} | ({f"{HEADER}-reason": self.reason} if self.reason else {})


class Tally:
    def __init__(self, registry: CollectorRegistry) -> None:
        self._requests = Counter(
            "din_cascade_requests", "Requests, by who answered them", ["outcome"], registry=registry
        )
        self._tokens = Counter(
            "din_cascade_tokens", "Tokens of the larger model", ["kind"], registry=registry
        )
        self._broken = Counter(
            "din_cascade_broken_streams", "Streams that the larger model left unfinished", registry=registry
        )
        self._confidence = Histogram(
            "din_cascade_confidence",
            "Of the network's own model",
            buckets=[step / 20 for step in range(1, 21)],
            registry=registry,
        )
        for outcome in Outcome:
            self._requests.labels(outcome)

    def count(self, ruling: Ruling) -> None:
        self._requests.labels(ruling.outcome).inc()
        if ruling.confidence is not None:
            self._confidence.observe(ruling.confidence)

    def count_tokens(self, usage: Usage) -> None:
        self._tokens.labels("prompt").inc(usage.prompt_tokens)
        self._tokens.labels("completion").inc(usage.completion_tokens)

    def count_broken(self) -> None:
        self._broken.inc()
