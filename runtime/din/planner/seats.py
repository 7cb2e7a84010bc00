"""Cuts machines into seats. A seat is room for one executor, with all its ranks."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from din.planner.machines import Machine, Speed, speed_of
from din.spec.choices import Device


class Place(NamedTuple):
    machine: str
    slot: int  # which of its GPUs, or of the shares of its memory


@dataclass(frozen=True)
class Seat:
    places: tuple[Place, ...]  # one for each rank
    device: Device
    memory: int  # of its smallest rank
    speed: Speed  # of its slowest
    ranks_per_machine: int
    site: str = ""

    @property
    def ranks(self) -> int:
        return len(self.places)

    @property
    def machines(self) -> tuple[str, ...]:
        return tuple(place.machine for place in self.places[:: self.ranks_per_machine])


# Seats that it tells apart are not put in one group.
Zone = Callable[[Seat], Hashable]


def site_of(seat: Seat) -> str:
    return seat.site


def fastest_first(seat: Seat) -> tuple[float, int, int]:
    """Of equal seats, every machine's first comes before any machine's second, to spread executors."""
    return seat.speed.seconds_per_byte() / seat.ranks, -seat.memory, seat.places[0].slot


def largest_first(seat: Seat) -> tuple[int, tuple[float, int, int]]:
    return -seat.memory, fastest_first(seat)


def spread_out(seat: Seat) -> tuple[int, float, int]:
    """Every machine's first seat, and then the second ones. A shared machine is slow, and so leads both."""
    return seat.places[0].slot, -seat.speed.seconds_per_byte(), -seat.memory


def seats_within(machines: Sequence[Machine], ranks: int, at_least: int, roomy: bool = False) -> list[Seat]:
    """Seats of this many ranks. A machine's memory is divided only to make up `at_least` of them.

    With `roomy` they are the largest that can be cut, even if that leaves a small machine out.
    """
    slotted = [seat for machine in machines if machine.slots for seat in _of_slots(machine, ranks)]
    whole = [machine for machine in machines if machine.slots is None and machine.most_ranks >= ranks]
    tenants = Counter(dict.fromkeys(whole, 0 if roomy else 1))
    roomiest = [(-machine.memory / (tenants[machine] + 1), index) for index, machine in enumerate(whole)]
    heapq.heapify(roomiest)
    lacking = at_least - tenants.total() - (0 if roomy else len(slotted))
    while roomiest and lacking > 0:
        machine = whole[index := heapq.heappop(roomiest)[1]]
        if (tenants[machine] + 1) * ranks <= machine.most_ranks:
            tenants[machine] += 1
            lacking -= 1
            heapq.heappush(roomiest, (-machine.memory / (tenants[machine] + 1), index))
    return slotted + [
        _seat(machine, turn * ranks, ranks, machine.memory // (count * ranks), count * ranks)
        for machine, count in tenants.items()
        for turn in range(count)
    ]


def seats_of_up_to(machines: Sequence[Machine], ranks: int, at_least: int, roomy: bool) -> list[Seat]:
    """GPUs in groups of `ranks`, or of what a machine has left. A CPU needs no ranks to use all its cores."""
    grouped = [machine for machine in machines if machine.device is Device.CUDA and machine.slots]
    seats = [seat for machine in grouped for seat in _of_slots(machine, ranks, leftover=True)]
    others = [machine for machine in machines if not (machine.device is Device.CUDA and machine.slots)]
    return seats + seats_within(others, 1, at_least - (0 if roomy else len(seats)), roomy)


def least_shared(seats: list[Seat], at_least: int) -> list[Seat]:
    """Without a CPU's further seats, but for those that make up `at_least`."""
    further = [seat for seat in seats if seat.device is Device.CPU and seat.places[0].slot]
    lacking = max(0, at_least - (len(seats) - len(further)))
    surplus = set(sorted(further, key=spread_out)[lacking:])
    return [seat for seat in seats if seat not in surplus]


def in_groups(seats: list[Seat], size: int, zone: Zone) -> list[list[Seat]]:
    """Neighbours in this list that are of one kind and zone. Those left over are dropped."""
    kinds = defaultdict(list)
    for seat in seats:
        kinds[seat.device, seat.ranks, zone(seat)].append(seat)
    return [kind[at : at + size] for kind in kinds.values() for at in range(0, len(kind) - size + 1, size)]


def spanning(parts: list[Seat]) -> Seat:
    return replace(weakest(parts), places=tuple(place for part in parts for place in part.places))


def weakest(seats: list[Seat]) -> Seat:
    """What each of these can do."""
    if len(seats) == 1:
        return seats[0]
    speed = max((seat.speed for seat in seats), key=Speed.seconds_per_byte)
    return replace(seats[0], memory=min(seat.memory for seat in seats), speed=speed)


def sharing_cores(groups: list[list[Seat]]) -> list[list[Seat]]:
    """A CPU's later seats look slower only so that they are taken last. Those in use share it equally."""
    slowest: dict[tuple[str, ...], Speed] = {}
    for seat in (seat for group in groups for seat in group if seat.device is Device.CPU):
        before = slowest.get(seat.machines, seat.speed)
        slowest[seat.machines] = max(before, seat.speed, key=Speed.seconds_per_byte)
    return [
        [replace(seat, speed=slowest[seat.machines]) if seat.device is Device.CPU else seat for seat in group]
        for group in groups
    ]


def _of_slots(machine: Machine, ranks: int, leftover: bool = False) -> Iterator[Seat]:
    slots = min(machine.slots or 0, machine.most_ranks)
    for first in range(0, slots, ranks):
        if (count := min(ranks, slots - first)) == ranks or leftover:
            # Each further seat on a CPU shares its cores with those before it.
            yield _seat(
                machine, first, count, machine.memory, 1 if machine.device is Device.CUDA else first + count
            )


def _seat(machine: Machine, first: int, ranks: int, memory: int, sharers: int) -> Seat:
    places = tuple(Place(machine.name, slot) for slot in range(first, first + ranks))
    return Seat(places, machine.device, memory, speed_of(machine).shared_by(sharers), ranks, machine.site)
