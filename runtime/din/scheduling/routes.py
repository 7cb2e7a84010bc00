"""A route is a chain of replicas whose layers join up, from the first layer to the last."""

from collections.abc import Callable, Iterable

from din.scheduling.replica import Replica
from din.spec.layers import LayerRange
from din.transport.steps import PAGE_TOKENS

LinkCost = Callable[[Replica | None, Replica | None], float]  # None is the scheduler


def cheapest_route(
    replicas: Iterable[Replica],
    layer_count: int,
    cost: Callable[[Replica], float],
    link_cost: LinkCost = lambda *_: 0,
) -> list[Replica] | None:
    # By the next layer needed, and the site that it is needed from.
    best: dict[int, dict[str, tuple[float, list[Replica]]]] = {0: {"": (0.0, [])}}
    for replica in sorted(replicas, key=lambda replica: replica.layers):
        for before, chain in best.get(replica.layers.start, {}).values():
            after = replica.layers.end + 1
            total = before + link_cost(chain[-1] if chain else None, replica) + cost(replica)
            total += link_cost(replica, None) if after == layer_count else 0
            by_site = best.setdefault(after, {})
            if replica.site not in by_site or total < by_site[replica.site][0]:
                by_site[replica.site] = (total, [*chain, replica])
    return min(best[layer_count].values(), key=lambda each: each[0])[1] if layer_count in best else None


def longest_request(replicas: Iterable[Replica], layer_count: int) -> int:
    """The most tokens that fit in the KV cache of every replica on some route; 0 if there is no route."""
    room: dict[int, float] = {0: float("inf")}
    for replica in sorted(replicas, key=lambda replica: replica.layers):
        through = min(room.get(replica.layers.start, 0), replica.pool.size * PAGE_TOKENS)
        room[replica.layers.end + 1] = max(room.get(replica.layers.end + 1, 0), through)
    return int(room.get(layer_count, 0))


def first_gap(held: Iterable[LayerRange], layer_count: int) -> LayerRange | None:
    """The layers that a stage would have to hold to extend the longest chain from layer 0."""
    ranges, reached = sorted(held), {0}
    for layers in ranges:
        if layers.start in reached:
            reached.add(layers.end + 1)
    start = max(reached)
    if start == layer_count:
        return None
    resumes = min((layers.start for layers in ranges if layers.start > start), default=layer_count)
    return LayerRange(start, resumes - 1)
