"""A request, and the one rule that says what it needs next.

A request has known tokens, and on each stage a count of computed ones. Work lets the counts catch up.
Prefill, decoding, resuming after preemption and rebuilding a lost stage are all cases of that.
"""

from dataclasses import dataclass, field
from enum import StrEnum
from itertools import pairwise, takewhile
from typing import NamedTuple, Protocol

from din.scheduling.guesses import Guesser
from din.scheduling.journey import Journey
from din.scheduling.pages import extend_names
from din.scheduling.replica import Holding
from din.scheduling.steering import Steering
from din.transport.din_pb2 import Score
from din.transport.steps import PAGE_TOKENS


class Ending(StrEnum):
    STOP = "stop"
    LENGTH = "length"
    CANCELLED = "cancelled"
    FAILED = "failed"
    UNAVAILABLE = "unavailable"
    TOO_LONG = "too long"
    TOO_COMPLEX = "too complex"


class TooComplex(Exception):
    """A grammar has gone past the work or memory that it may take."""


class Variant(Protocol):
    version: str  # requests share KV only within one


class Grammar(Protocol):
    def allowed_after(self, token: int) -> bytes:
        """A bit for each token that may follow. Raises `TooComplex`."""


@dataclass(frozen=True)
class Sampling:
    temperature: float = 0.0
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    seed: int = 0


@dataclass
class Scoring:
    first: int  # the position of the first token to score, which may be in the prompt
    alternatives: int
    scores: list[Score] = field(default_factory=list)

    @property
    def due(self) -> int:
        """The position whose logits give the next score."""
        return self.first + len(self.scores) - 1


class Need(NamedTuple):
    """Tokens `start` to `goal` are to run on `holdings`."""

    source: Holding | None  # passes on the activations that it kept; None to start from the tokens
    holdings: list[Holding]
    start: int
    goal: int

    @property
    def hops(self) -> list[Holding]:
        return [self.source, *self.holdings] if self.source else self.holdings

    @property
    def is_decoding(self) -> bool:
        """It has one token to go, and so nothing in flight that this must follow."""
        return self.goal - self.holdings[0].computed == 1


@dataclass(eq=False)
class Request:
    tokens: list[int]  # the prompt, and then what has been drawn
    max_length: int
    sampling: Sampling = Sampling()
    stop_tokens: frozenset[int] = frozenset()
    tenant: str = ""
    priority: int = 0  # lower goes first
    steering: Steering | None = None
    scoring: Scoring | None = None
    grammar: Grammar | None = None
    allowed: bytes | None = b""  # the grammar's mask for the next token; None while that is worked out
    adapter: Variant | None = None  # which it keeps alive, whatever becomes of the adapter's name
    has_own_draft: bool = False  # what the draft has learned from its tenant may guess for it
    draws: bool = True  # otherwise only its KV is wanted, and it stops short of its last token
    route: list[Holding] = field(default_factory=list)  # in layer order; has gaps while it waits
    ahead: int = 0  # tokens in flight
    furthest: int = 0  # the most that has ever been computed
    began: bool = False  # a step with tokens of it has been sent
    holds: set[object] = field(default_factory=set)  # it gets no step while these bring it KV or its adapter
    ending: Ending | None = None
    error: str = ""
    reused: int = 0  # tokens of the prompt that no stage had to compute
    guesser: Guesser | None = None
    journey: Journey | None = None
    drawn_at: float = 0.0  # when it last got a token
    page_names: list[bytes] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        extend_names(self.page_names, self.tokens, self.tenant, self.version)

    @property
    def version(self) -> str:
        """Of its adapter; empty for the plain model."""
        return self.adapter.version if self.adapter else ""

    @property
    def reusable(self) -> int:
        """How many of its tokens need only KV. One whose logits are wanted is always computed."""
        return self.scoring.due if self.scoring else len(self.tokens) - 1

    @property
    def computed(self) -> int:
        """On every stage of its route."""
        return min(holding.computed for holding in self.route)

    def reuse_pages(self) -> None:
        """Only while nothing of it is in flight."""
        limit = bare_limit = self.reusable
        for holding in reversed(self.route):
            holding.reuse(self.page_names, limit, bare_limit)
            bare_limit = holding.computed
        self.reused += max(0, self.computed - self.furthest)
        self.furthest = max(self.furthest, self.computed)

    def give_up_bare_pages(self) -> None:
        """A stage must be able to feed the next from where that stands. If not, it computes again."""
        for following, holding in pairwise(reversed(self.route)):
            if holding.bare > following.computed:
                holding.rewind(following.computed)

    def need(self) -> Need:
        """The hops change only when nothing is in flight, so a request's steps never overtake each other."""
        route = self.route
        level = max(holding.computed for holding in route)
        first = next((i for i, holding in enumerate(route) if holding.computed < level), None)
        if first is None:
            return Need(None, route, level + self.ahead, len(self.tokens) - (not self.draws))
        # Some stages are new to the route. The earliest catch up first, since they feed the later ones.
        computed = route[first].computed
        behind = list(takewhile(lambda holding: holding.computed == computed, route[first:]))
        after = route[first + len(behind) :]
        goal = after[0].computed if after and after[0].computed > computed else level
        return Need(route[first - 1] if first else None, behind, computed + self.ahead, goal)

    def to_score(self, start: int, end: int) -> range:
        """Which of these positions precede a known token that is still to be scored."""
        return (
            range(max(start, self.scoring.due), min(end, len(self.tokens) - 1)) if self.scoring else range(0)
        )

    def append(self, token: int) -> Ending | None:
        self.tokens.append(token)
        if not len(self.tokens) % PAGE_TOKENS:
            extend_names(self.page_names, self.tokens, self.tenant, self.version)
        if self.steering:
            self.steering.hear(token)
        if self.grammar:
            self.allowed = None
        if self.guesser:
            self.guesser.hear(token)
        if token in self.stop_tokens:
            return Ending.STOP
        return Ending.LENGTH if len(self.tokens) >= self.max_length else None
