"""Chooses each request's route: by load, by who has its prefix, and by where others go already."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from din.scheduling.replica import Replica
from din.scheduling.request import Request
from din.scheduling.routes import LinkCost, cheapest_route
from din.spec.layers import LayerRange
from din.transport.steps import MAX_STEP_SEQUENCES, PAGE_TOKENS, pages_for

# These outweigh any other cost. KV that a request has is never given up for a faster replica,
# but it is to get away from an avoided one.
KEPT_COST = -1e9
AVOIDED_COST = 1e13


@dataclass(frozen=True)
class Preferences:
    # Of putting one more request on a replica, which lacks so many tokens of the prefix that another has.
    cost: Callable[[Replica, int], float] = lambda replica, _: len(replica.holdings)
    # Only requests on the same route share a step, so a route in use may cost this many times the cheapest.
    loyalty: float = 1.0
    link_cost: LinkCost = lambda *_: 0
    # For a route, and the number of requests that decode on it.
    micro_batches: Callable[[Sequence[Replica], int], int] = lambda route, _: len(route)


class Router:
    def __init__(self, layer_count: int, preferences: Preferences) -> None:
        self._layer_count = layer_count
        self._preferences = preferences
        # Costs are kept, since few of a large network's change between two requests.
        self._costs: dict[tuple[LayerRange, str], dict[Replica, float]] = defaultdict(dict)
        self._changed: set[Replica] = set()

    def add(self, replica: Replica) -> None:
        self._costs[replica.layers, replica.site][replica] = 0
        self._changed.add(replica)

    def remove(self, replica: Replica) -> None:
        del self._costs[replica.layers, replica.site][replica]

    def note_change(self, replicas: Iterable[Replica]) -> None:
        self._changed.update(replicas)

    def choose(
        self, request: Request, routes_through: Callable[[Replica], list[list[Replica]]]
    ) -> list[Replica] | None:
        self._refresh()
        link_cost = self._preferences.link_cost
        kept, wanted = [holding.replica for holding in request.route], pages_for(len(request.tokens))
        names = request.page_names[: request.reusable // PAGE_TOKENS]
        everyone = (replica for alike in self._costs.values() for replica in alike) if names else ()
        cached = {replica: replica.pool.held(names) for replica in everyone if names[0] in replica.pool}
        most: dict[LayerRange, int] = defaultdict(int)
        for replica, pages in cached.items():
            most[replica.layers] = max(most[replica.layers], 0 if replica.avoided else pages)

        def has_room(replica: Replica) -> bool:
            # A spare page for each request already there, or this one would soon be preempted again.
            tenants = len(replica.holdings)
            shared = replica.pool.in_use(names) if replica in cached else 0
            return tenants < MAX_STEP_SEQUENCES and wanted - shared + tenants <= replica.pool.free

        def cost(replica: Replica) -> float:
            lacking = max(0, most[replica.layers] - cached.get(replica, 0)) * PAGE_TOKENS
            own = KEPT_COST if replica in kept else self._preferences.cost(replica, lacking)
            return AVOIDED_COST * replica.avoided + own

        def total(route: list[Replica]) -> float:
            return sum(map(cost, route)) + sum(link_cost(*ends) for ends in pairwise([None, *route, None]))

        candidates = [*kept, *self._cheapest_of_each_range(has_room), *filter(has_room, cached)]
        best = cheapest_route(candidates, self._layer_count, cost, link_cost)
        if best is None or len(best) == 1 or kept:
            return best
        in_use = [route for route in routes_through(best[0]) if all(map(has_room, route))]
        usual = min(in_use, key=total, default=best)
        return usual if total(usual) < self._preferences.loyalty * total(best) else best

    def _refresh(self) -> None:
        for replica in self._changed:
            if replica in (alike := self._costs[replica.layers, replica.site]):
                alike[replica] = self._preferences.cost(replica, 0)
        self._changed.clear()

    def _cheapest_of_each_range(self, has_room: Callable[[Replica], bool]) -> Iterable[Replica]:
        """On each site. And the avoided ones that are cheaper, in case there is no other."""
        for alike in self._costs.values():
            for replica in filter(has_room, sorted(alike, key=alike.__getitem__)):
                yield replica
                if not replica.avoided:
                    break
