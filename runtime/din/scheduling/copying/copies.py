"""The copies of KV that are on their way into one batcher's pages.

A copy is like a step: it carries the epoch, keeps its pages from being reused, and is given up with the
steps. One that might still arrive can therefore be dropped only by abandoning them.
"""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import count
from typing import NamedTuple

from din.scheduling.batcher import Batcher
from din.scheduling.copying.links import STORE, Links
from din.scheduling.replica import Holding, Replica
from din.scheduling.request import Request
from din.spec.layers import LayerRange
from din.transport import din_pb2
from din.transport.din_pb2 import Copied, Layers, Load, Send, Sends, Span
from din.transport.steps import MAX_STEP_TOKENS, PAGE_TOKENS, pages_for

# Longer runs go in turn, which bounds the memory that KV takes on its way.
MAX_COPY_TOKENS = MAX_STEP_TOKENS

Dispatch = Callable[[Replica, din_pb2.Step], None]


class Origin(StrEnum):
    PEER = "peer"
    STORE = "store"
    PREFILL = "prefill"


class Source(NamedTuple):
    holding: Holding
    layers: LayerRange  # those that are taken from it


@dataclass(eq=False)
class _Copy:
    request: Request
    target: Holding
    start: int
    end: int
    origin: Origin
    sources: list[Holding]
    patience: float
    due: float
    parts: set[int] = field(default_factory=set)  # still to arrive

    @property
    def is_vouched_for(self) -> bool:
        """KV that is sent as it is computed may be from a step that then does not count."""
        return all(source.computed >= self.end for source in self.sources)

    @property
    def awaits_step(self) -> bool:
        return any(source.computed < self.end and not source.released for source in self.sources)


class Copies:
    def __init__(
        self, batcher: Batcher, term: int, links: Links, dispatch: Dispatch, clock: Callable[[], float]
    ) -> None:
        self.batcher = batcher
        self.tokens: Counter[Origin] = Counter()  # times layers
        self._term = term
        self._links = links
        self._dispatch = dispatch
        self._clock = clock
        self._ids = count()
        self._lines: dict[Holding, deque[_Copy]] = {}  # by target, in the order of their tokens
        self._by_part: dict[int, _Copy] = {}
        batcher.hooks.scheduling.append(self.settle)
        batcher.hooks.abandoned.append(self._drop_all)

    def planned(self, target: Holding) -> int:
        """Where the next copy is to begin."""
        return self._lines[target][-1].end if target in self._lines else target.computed

    def are_coming(self, request: Request) -> bool:
        return any(holding in self._lines for holding in request.route)

    def plan(
        self,
        request: Request,
        target: Holding,
        end: int,
        sources: Sequence[Source],
        origin: Origin,
        patience: float,
    ) -> list[tuple[Replica, Send]]:
        """What each source is to be told. `patience` counts from when they have all computed it."""
        copy = self._begin(request, target, end, origin, [source.holding for source in sources], patience)
        orders = []
        for holding, layers in sources:
            send = Send(
                id=self._new_part(copy),
                address=target.replica.address,
                term=self._term,
                epoch=self.batcher.epoch,
                layers=Layers(start=layers.start, end=layers.end),
                source=_span(holding, copy.start, end),
                target=_span(target, copy.start, end),
            )
            orders.append((holding.replica, send))
        return orders

    def order(self, sends: list[tuple[Replica, Send]]) -> None:
        """For KV that has been computed already."""
        for replica, send in sends:
            self._dispatch(replica, din_pb2.Step(sends=Sends(sends=[send])))

    def load(self, request: Request, target: Holding, end: int, seconds: float, patience: float) -> None:
        copy = self._begin(request, target, end, Origin.STORE, [], patience)
        pages = slice(copy.start // PAGE_TOKENS, end // PAGE_TOKENS)
        load = Load(
            id=self._new_part(copy),
            names=request.page_names[pages],
            pages=target.pages[pages],
            seconds=seconds,
        )
        self._dispatch(target.replica, din_pb2.Step(epoch=self.batcher.epoch, load=load))

    def arrived(self, copied: Copied) -> None:
        if copy := self._by_part.pop(copied.id, None):
            copy.parts.remove(copied.id)
            copy.end -= copied.missing

    def settle(self) -> None:
        """Counts what has arrived, and gives up on what is overdue."""
        if not self._lines:
            return
        for target, line in list(self._lines.items()):
            while line and not line[0].parts and not line[0].awaits_step:
                self._land(line.popleft())
            if not line:
                del self._lines[target]
        now, overdue = self._clock(), []
        for copy in self._all():
            if copy.awaits_step:
                copy.due = now + copy.patience
            elif copy.parts and now > copy.due:
                overdue.append(copy)
        for copy in overdue:
            for source in copy.sources:
                self._links.fail(source.replica, copy.target.replica.address)
            if copy.origin is Origin.STORE:
                self._links.fail(copy.target.replica, STORE)
        if overdue:
            self.batcher.abandon_steps()

    def lose_from(self, replica: Replica, address: str | None = None) -> None:
        """What it was to send, to this address or to any, may never come."""
        bound_there = (copy for copy in self._all() if address in (None, copy.target.replica.address))
        if any(source.replica is replica for copy in bound_there for source in copy.sources):
            self.batcher.abandon_steps()

    def lose(self, origin: Origin) -> None:
        if any(copy.origin is origin for copy in self._all()):
            self.batcher.abandon_steps()

    def _all(self) -> Iterator[_Copy]:
        return (copy for line in self._lines.values() for copy in line)

    def _begin(
        self,
        request: Request,
        target: Holding,
        end: int,
        origin: Origin,
        sources: list[Holding],
        patience: float,
    ) -> _Copy:
        start, due = self.planned(target), self._clock() + patience
        for holding in (target, *sources):
            holding.steps += 1
        copy = _Copy(request, target, start, end, origin, sources, patience, due)
        self._lines.setdefault(target, deque()).append(copy)
        return copy

    def _new_part(self, copy: _Copy) -> int:
        copy.parts.add(part := next(self._ids))
        self._by_part[part] = copy
        return part

    def _land(self, copy: _Copy) -> None:
        target = copy.target
        if copy.is_vouched_for and not target.released and target.computed == copy.start < copy.end:
            target.bare = copy.end
            target.advance(copy.end, copy.request.page_names)
            self.tokens[copy.origin] += (copy.end - copy.start) * len(target.replica.layers.indices)
        _unpin(copy)

    def _drop_all(self) -> None:
        for copy in self._all():
            _unpin(copy)
        self._lines.clear()
        self._by_part.clear()


def _unpin(copy: _Copy) -> None:
    for holding in (copy.target, *copy.sources):
        holding.step_ended()


def _span(holding: Holding, start: int, end: int) -> Span:
    pages = holding.pages[start // PAGE_TOKENS : pages_for(end)]
    return Span(start=start % PAGE_TOKENS, count=end - start, pages=pages)
