"""A route is a chain of replicas whose layers join up, from the first layer to the last."""

from collections.abc import Callable, Iterable

from din.scheduling.replica import Replica
from din.spec.layers import LayerRange
from din.transport.steps import PAGE_TOKENS


def cheapest_route(
    replicas: Iterable[Replica], layer_count: int, cost: Callable[[Replica], float]
) -> list[Replica] | None:
    best: dict[int, tuple[float, list[Replica]]] = {0: (0.0, [])}  # by the next layer needed
    for replica in sorted(replicas, key=lambda replica: replica.layers):
        if replica.layers.start in best:
            before, chain = best[replica.layers.start]
            total, after = before + cost(replica), replica.layers.end + 1
            if after not in best or total < best[after][0]:
                best[after] = (total, [*chain, replica])
    return best[layer_count][1] if layer_count in best else None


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
