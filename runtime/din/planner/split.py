"""Chooses how many stages there are, which layers each holds, and where it runs.

The fewest stages that fit win, since every further stage adds a hop to every token. Layers are then
shared so that the stages take about equally long, as far as each machine's memory allows.
"""

import heapq
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from din.errors import DinError
from din.planner.profile import ModelProfile
from din.spec.layers import LayerRange
from din.spec.quantity import format_memory

# A split that leaves room for this much KV is preferred to one with fewer stages that does not.
ROOMY_KV_TOKENS = 8192
# Memory is claimed for this much KV, or for one whole context if that is longer.
DEFAULT_KV_TOKENS = 32768
# The head runs on every decoded token and on hardly any of a prompt's.
HEAD_SHARE = 0.5


@dataclass(frozen=True)
class Machine:
    name: str
    memory: int  # what executors may use of it


@dataclass(frozen=True)
class StagePlan:
    layers: LayerRange
    memory: int  # for each replica
    machines: tuple[str, ...]  # one for each replica


def plan_stages(
    profile: ModelProfile,
    machines: Sequence[Machine],
    stages: int | None = None,
    replicas: int = 1,
    kv_tokens: int | None = None,
) -> list[StagePlan]:
    """Executors share a machine only when there are more of them than machines."""
    if stages is not None and stages > profile.layer_count:
        raise DinError(f"{stages} stages were asked for, but the model has only {profile.layer_count} layers")
    if not machines:
        raise DinError("there is no machine that the model may run on")
    most = max(1, min(profile.layer_count, len(machines) // replicas))
    counts = [stages] if stages else range(1, most + 1)
    for floor in kv_floors(profile):
        for count in counts:
            seats = _seat_executors(machines, count * replicas)
            groups = [seats[first : first + replicas] for first in range(0, len(seats), replicas)]
            room = [group[-1].memory for group in groups]
            if ranges := balance(profile, LayerRange(0, profile.layer_count - 1), room, floor):
                wanted = kv_tokens or max(DEFAULT_KV_TOKENS, profile.context)
                tokens = min(wanted, *map(profile.kv_tokens_within, ranges, room))
                return [
                    StagePlan(layers, profile.memory_needed(layers, tokens), tuple(m.name for m in group))
                    for layers, group in zip(ranges, groups, strict=True)
                ]
    raise DinError(_shortage(profile, machines, counts[-1], replicas))


def kv_floors(profile: ModelProfile) -> tuple[int, int]:
    """The KV room, in tokens, that a split should leave, and that it must."""
    return min(profile.context, ROOMY_KV_TOKENS), profile.min_kv_tokens


def _seat_executors(machines: Sequence[Machine], executors: int) -> list[Machine]:
    """Each executor's machine and its share of that machine's memory, largest first."""
    seated = heapq.nlargest(executors, machines, key=lambda machine: machine.memory)
    tenants = Counter(seated)
    for _ in range(executors - len(seated)):
        tenants[max(tenants, key=lambda machine: machine.memory / (tenants[machine] + 1))] += 1
    shares = [Machine(machine.name, machine.memory // tenants[machine]) for machine in tenants.elements()]
    return sorted(shares, key=lambda share: -share.memory)


def balance(
    profile: ModelProfile, span: LayerRange, room: list[int], kv_tokens: int
) -> list[LayerRange] | None:
    """Of the splits of `span` that fit, the most even: that with the least sum of squared stage costs."""
    count = span.end + 1
    work: list[float] = [0, *accumulate(profile.layer_bytes)]
    work[-1] += HEAD_SHARE * profile.head_bytes
    best: dict[int, tuple[float, list[LayerRange]]] = {span.start: (0.0, [])}  # by the next layer to place
    for memory in room:
        reached: dict[int, tuple[float, list[LayerRange]]] = {}
        for start, (before, ranges) in best.items():
            for end in range(start, count):
                layers = LayerRange(start, end)
                if profile.memory_needed(layers, kv_tokens) > memory:
                    break
                cost = before + (work[end + 1] - work[start]) ** 2
                if end + 1 not in reached or cost < reached[end + 1][0]:
                    reached[end + 1] = (cost, [*ranges, layers])
        best = reached
    return best[count][1] if count in best else None


def _shortage(profile: ModelProfile, machines: Sequence[Machine], stages: int, replicas: int) -> str:
    whole = LayerRange(0, profile.layer_count - 1)
    weights = profile.weight_bytes(whole)
    overhead = profile.memory_needed(whole, 0) - weights
    needed = replicas * (profile.memory_needed(whole, profile.min_kv_tokens) + (stages - 1) * overhead)
    largest = heapq.nlargest(min(stages * replicas, 8), machines, key=lambda machine: machine.memory)
    offered = ", ".join(f"{machine.name} has {format_memory(machine.memory)}" for machine in largest)
    return (
        f"too little memory: {stages * replicas} executor(s) need at least {format_memory(needed)} in all "
        f"({format_memory(weights)} of {profile.dtype} weights a copy, {format_memory(overhead)} an executor "
        f"to run, and a KV cache of {profile.min_kv_tokens} tokens), but {offered}"
    )
