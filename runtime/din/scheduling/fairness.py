"""Who goes first: the lowest priority number, then the tenant that has least, then the oldest request."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence

from din.scheduling.request import Request

# A prompt may overtake its tenant's oldest if that has this many times as much left.
OVERTAKING_RATIO = 4


def in_turn(
    waiting: Iterable[Request], running: Iterable[Request], last_turns: Mapping[str, int]
) -> Iterator[Request]:
    """`waiting` is oldest first. Each request is taken to be running by the time that the next is wanted.

    Of tenants with equally many, the one whose last turn is longest ago goes first.
    """
    lines: dict[tuple[int, str], deque[tuple[int, Request]]] = defaultdict(deque)
    for age, request in enumerate(waiting):
        lines[request.priority, request.tenant].append((age, request))
    held = _by_tenant(running if len(lines) > 1 else ())
    while lines:
        line = min(
            lines, key=lambda line: (line[0], held[line[1]], last_turns.get(line[1], 0), lines[line][0][0])
        )
        _, request = lines[line].popleft()
        if not lines[line]:
            del lines[line]
        held[request.tenant] += 1
        yield request


def last_in_turn(requests: Sequence[Request]) -> Request:
    """Of these, oldest first, the one to give up its place."""
    held = _by_tenant(requests)
    return max(reversed(requests), key=lambda request: (request.priority, held[request.tenant]))


def displaced_by(request: Request, running: Sequence[Request]) -> Request | None:
    """Between equals, only if that leaves the loser's tenant no worse off than the winner's."""
    if not running:
        return None
    last, held = last_in_turn(running), _by_tenant(running)
    outranks = (request.priority, held[request.tenant] + 1) < (last.priority, held[last.tenant])
    return last if outranks else None


def share_out(wanted: dict[Request, int], budget: int) -> Counter[Request]:
    """How many of a step's tokens each prompt gets. Tenants of one priority get equal parts."""
    ranks: dict[int, dict[str, dict[Request, int]]] = defaultdict(lambda: defaultdict(dict))
    for request, tokens in wanted.items():
        ranks[request.priority][request.tenant][request] = tokens
    given: Counter[Request] = Counter()
    for priority in sorted(ranks):
        # Those that want least go first, so that what they leave goes to the others.
        lines = sorted(ranks[priority].values(), key=lambda line: sum(line.values()))
        for served, line in enumerate(lines):
            budget -= _serve_line(line, math.ceil(budget / (len(lines) - served)), given)
    return given


def _serve_line(line: dict[Request, int], budget: int, given: Counter[Request]) -> int:
    """Oldest first, but a huge prompt leaves up to half to short ones. Returns the tokens given."""
    oldest, spent = next(iter(line.values())), 0
    longest = oldest // OVERTAKING_RATIO if oldest > budget else 0
    short = [request for request, tokens in line.items() if tokens <= longest]
    for requests, limit in ((short, budget // 2), (line, budget)):
        for request in requests:
            if spent == limit:
                break
            tokens = min(line[request] - given[request], limit - spent)
            given[request] += tokens
            spent += tokens
    return spent


def _by_tenant(requests: Iterable[Request]) -> Counter[str]:
    return Counter(request.tenant for request in requests)
