"""Says, with the numbers, why there is no plan."""

import heapq
import math
from collections.abc import Sequence

from din.planner.machines import Machine
from din.planner.profile import ModelProfile
from din.planner.wishes import Wishes
from din.spec.choices import Device
from din.spec.layers import LayerRange
from din.spec.quantity import format_memory


def no_room_for_ends(profile: ModelProfile, trusted: Sequence[Machine], wishes: Wishes) -> str:
    sites = f"the trusted site {' or '.join(sorted(wishes.geography.trusted))}"
    if not trusted:
        return f"the model's ends must stay at {sites}, where no machine has room for an executor"
    share, last = profile.for_ranks(wishes.ranks or 1), profile.layer_count - 1
    whole, start, end = (
        format_memory(share.memory_needed(LayerRange(*layers), profile.min_kv_tokens))
        for layers in ((0, last), (0, 0), (last, last))
    )
    need = (
        f"with {wishes.stages or 1} stage(s) it must hold every layer, {whole} at least; more stages would "
        "let other sites help"
        if wishes.stages in (1, 2) or last < 2
        else f"each copy takes two executors there, of at least {start} for the embedding and the first "
        f"layer and {end} for the last layer and the head, "
        "and any layers that the other sites have no room for"
    )
    return f"{sites} cannot hold the model's ends: {need}. There, {_offered(trusted)}"


def _offered(machines: Sequence[Machine]) -> str:
    return ", ".join(
        f"{machine.name} has {f'{machine.slots} x ' if machine.slots else ''}{format_memory(machine.memory)}"
        + (" of GPU" if machine.device is Device.CUDA else "")
        for machine in heapq.nlargest(8, machines, key=lambda machine: machine.memory * (machine.slots or 1))
    )


def too_little_room(profile: ModelProfile, machines: Sequence[Machine], wishes: Wishes) -> str:
    whole, ranks = LayerRange(0, profile.layer_count - 1), wishes.ranks or 1
    processes, places = (
        sum(wishes.copies) * ranks,
        sum(min(m.slots or m.most_ranks, m.most_ranks) for m in machines),
    )
    if processes > places:
        return (
            f"{processes} executor(s) or ranks each need a GPU, or their own cores and memory, "
            f"but the machines have room for {places}; add some, or ask for fewer"
        )
    weights = profile.weight_bytes(whole)
    overhead = profile.memory_needed(whole, 0) - weights
    a_copy = profile.memory_needed(whole, profile.min_kv_tokens) - overhead
    largest = max(machine.memory for machine in machines)
    if not wishes.stages and largest > overhead:  # it takes this many stages, each with its own overhead
        processes *= min(len(machines), math.ceil(a_copy / ranks / (largest - overhead)))
    needed = min(wishes.copies) * a_copy + processes * overhead
    total = sum(machine.memory * (machine.slots or 1) for machine in machines)
    return (
        f"too little memory: {processes} executor(s) need at least {format_memory(needed)} in all "
        f"({format_memory(weights)} of {profile.weight_type} weights a copy, "
        f"a KV cache of {profile.min_kv_tokens} tokens, and {format_memory(overhead)} for each executor "
        "to run, which must also fit a layer of "
        f"{format_memory(profile.for_ranks(ranks).largest_layer)}), "
        f"but of {format_memory(total)} {_offered(machines)}"
    )


def ranks_apart(machines: Sequence[Machine], wishes: Wishes) -> str:
    return (
        f"a stage's {wishes.ranks} ranks must all be at one site, and the sites have no room for that: "
        f"{_offered(machines)}; add machines to a site, or ask for fewer ranks"
    )
