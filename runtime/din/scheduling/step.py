"""A micro-batch: a run of tokens from each of several requests, all on the same path."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from din.scheduling.replica import Replica
from din.scheduling.request import Need, Request
from din.transport import din_pb2
from din.transport.steps import pages_for


class Path(NamedTuple):
    replicas: tuple[Replica, ...]
    replay: bool  # the first replica only passes on the activations that it kept
    urgent: bool = False  # between sites, decoding has steps of its own, which overtake the others

    @property
    def computing(self) -> tuple[Replica, ...]:
        return self.replicas[self.replay :]

    def crosses(self, sender: Replica, address: str) -> bool:
        return any(one is sender and other.address == address for one, other in pairwise(self.replicas))


class Entry(NamedTuple):
    request: Request
    need: Need
    tokens: int  # with the guesses
    draws: bool
    guesses: Sequence[int] = ()  # they follow the request's own tokens, and a token is drawn after each
    scored: range = range(0)  # the positions whose logits score a token of the prompt
    # Guesses that it builds on, up to its own first token. It is void unless they all come true.
    assumed: Sequence[int] = ()

    @property
    def end(self) -> int:
        return self.need.start + self.tokens

    @property
    def results(self) -> int:
        return len(self.scored) + self.draws + len(self.guesses)

    def add_draws(self, message: din_pb2.Step, sequence: int) -> None:
        request, scoring = self.request, self.request.scoring
        asks = partial(message.draws.add, sequence=sequence, alternatives=scoring and scoring.alternatives)
        for position in self.scored:
            asks(behind=self.end - 1 - position, given=request.tokens[position + 1])
        for guessed in range(self.draws + len(self.guesses)):
            draw = asks(behind=len(self.guesses) - guessed, **vars(request.sampling))
            if request.steering:
                request.steering.write(draw.steering, [*self.assumed, *self.guesses[:guessed]])
            if request.allowed:
                draw.steering.allowed = request.allowed


@dataclass(eq=False)
class Step:
    id: int
    epoch: int
    path: Path
    entries: list[Entry]
    sends: dict[Replica, list[din_pb2.Send]] = field(default_factory=dict)  # of KV, as it is computed
    sent_at: float = 0.0
    missed_deadlines: int = 0

    @property
    def tokens(self) -> int:
        return sum(entry.tokens for entry in self.entries)

    @property
    def prefills(self) -> bool:
        """It has part of a prompt, or of what is computed again."""
        return any(entry.need.goal - entry.need.start > 1 for entry in self.entries)

    def has(self, request: Request) -> bool:
        return any(entry.request is request for entry in self.entries)

    def encode(self, term: int) -> din_pb2.Step:
        message = din_pb2.Step(
            term=term, epoch=self.epoch, id=self.id, replay=self.path.replay, urgent=self.path.urgent
        )
        hops = [
            message.hops.add(address=replica.address, sends=self.sends.get(replica))
            for replica in self.path.replicas
        ]
        for hop, (sender, receiver) in zip(hops[1:], pairwise(self.path.replicas), strict=True):
            hop.far = sender.site != receiver.site
        for index, entry in enumerate(self.entries):
            message.starts.append(entry.need.start)
            message.counts.append(entry.tokens)
            if not self.path.replay:
                message.token_ids.extend(
                    entry.assumed[-1:] or entry.request.tokens[entry.need.start : entry.end]
                )
                message.token_ids.extend(entry.guesses)
            for hop, holding in zip(hops, entry.need.hops, strict=True):
                hop.pages.extend(holding.pages[: pages_for(entry.end)])
            entry.add_draws(message, index)
        if any(entry.request.adapter for entry in self.entries):
            message.adapters.extend(entry.request.version for entry in self.entries)
        return message
