"""Which machines are cut into seats together. With several sites, it matters where the seats are."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from din.planner.machines import Machine


class Pool(NamedTuple):
    machines: Sequence[Machine]
    executors: int  # that it must have seats for
    roomy: bool  # they are the largest that can be cut, even if that leaves a small machine out


def ways_to_pool(
    whole: Pool, trusted: frozenset[str], at_ends: Sequence[tuple[int, int]]
) -> Iterator[list[Pool]]:
    """`at_ends` has numbers of executors that trusted sites may need to seat, each with that of the rest."""
    yield [whole]
    sites = list(dict.fromkeys(machine.site for machine in whole.machines))
    if len(sites) == 1:
        return
    for chosen in dict.fromkeys([trusted, *(frozenset([site]) for site in sites if site in trusted)]):
        inside = [machine for machine in whole.machines if machine.site in chosen]
        outside = [machine for machine in whole.machines if machine.site not in chosen]
        for ends, others in at_ends if inside else ():
            for roomy in (False, True):
                yield [Pool(inside, ends, roomy), Pool(outside, others, whole.roomy)]
    if whole.roomy:
        yield [whole._replace(machines=[m for m in whole.machines if m.site == site]) for site in sites]
