"""Keeps a token's trip on as few slow links as it can, and the model's ends where they are trusted.

The trip starts and ends at the scheduler. Its crossings depend only on the sites that it visits, and on
which of them have the two ends. So those are tried from the fewest crossings up, each by an exact search.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, islice, pairwise
from typing import NamedTuple

from din.planner.costs import FIRST, LAST, MIDDLE, ONLY, Holder
from din.planner.search import Choice
from din.spec.layers import LayerRange

# Of the sets of sites of one size, the roomiest so many are tried: all of them, up to six sites.
MOST_SETS = 20
# Another tour with as many crossings must be this much faster than one that starts at the scheduler's site.
WORTH_LEAVING = 1.001

# The sites of a stage's replicas. There are several only where no one site has room for them all.
Where = frozenset[str]


@dataclass(frozen=True)
class Geography:
    home: str = ""  # the scheduler's site
    trusted: frozenset[str] = frozenset()  # empty unless the ends are private

    def may_hold_ends(self, sites: Iterable[str]) -> bool:
        return not self.trusted or self.trusted.issuperset(sites)

    def may_hold(self, layers: LayerRange, layer_count: int, sites: Iterable[str]) -> bool:
        return (layers.start > 0 and layers.end < layer_count - 1) or self.may_hold_ends(sites)

    def crossings(self, stages: Iterable[Where]) -> int:
        home = frozenset([self.home])
        return sum(here != there for here, there in pairwise([home, *stages, home]))


class _Tour(NamedTuple):
    visits: frozenset[Where]
    starts: frozenset[Where]  # that may have the first stage
    ends: frozenset[Where]  # and the last


def shortest_tour(
    holders: Sequence[Holder],
    places: Sequence[Where],
    geography: Geography,
    layer_count: int,
    search: Callable[[Sequence[Holder]], Choice | None],
) -> Choice | None:
    """Of the choices that cross least often, the best. `places` says where each holder is."""
    room = Counter[Where]()
    for holder, place in zip(holders, places, strict=True):
        room[place] += max(holder.room.values())
    trusted = frozenset(filter(geography.may_hold_ends, room))

    def take(tour: _Tour) -> Choice | None:
        if not (tour.starts and tour.ends) or sum(room[place] for place in tour.visits) < layer_count:
            return None
        choice = search([_on_tour(*each, tour) for each in zip(holders, places, strict=True)])
        return choice and choice._replace(order=_site_by_site(choice.order, places))

    anywhere = take(_Tour(frozenset(room), trusted, trusted))
    if anywhere is None or len(room) == 1:
        return anywhere
    roomiest = [place for place, _ in room.most_common()]
    for crossings in range(len(room) + 2):
        best = None
        for tour in dict.fromkeys(_tours(crossings, roomiest, frozenset([geography.home]), trusted)):
            if (choice := take(tour)) and (best is None or choice.seconds * WORTH_LEAVING < best.seconds):
                best = choice
        if best:
            return best
    return anywhere


def _tours(crossings: int, places: list[Where], home: Where, trusted: frozenset[Where]) -> Iterator[_Tour]:
    """None crosses more often than this, and between them they cover the trips that cross this often."""

    def sets(
        among: list[Where], size: int, also: frozenset[Where] = frozenset()
    ) -> Iterator[frozenset[Where]]:
        each_set = (also.union(each) for each in combinations(among, size)) if size >= 0 else ()
        return islice((each for each in each_set if each & trusted), MOST_SETS)

    if home in places and crossings != 1:
        only_home = frozenset([home])
        for visits in sets([place for place in places if place != home], max(0, crossings - 1), only_home):
            yield _Tour(visits, only_home & trusted, visits & trusted)
            yield _Tour(visits, visits & trusted, only_home & trusted)
    for visits in sets(places, crossings - 1):
        for start in (place for place in places if place in visits & trusted):
            yield _Tour(visits, frozenset([start]), (visits - {start} or visits) & trusted)
    for visits in sets(places, crossings - 2):  # both ends at one site, which is then visited twice
        yield _Tour(visits, visits & trusted, visits & trusted)


def _on_tour(holder: Holder, place: Where, tour: _Tour) -> Holder:
    starts, ends = place in tour.starts, place in tour.ends
    allowed = {MIDDLE: place in tour.visits, FIRST: starts, LAST: ends, ONLY: starts and ends}
    return holder.only_as(role for role, may in allowed.items() if may)


def _site_by_site(order: list[int], places: Sequence[Where]) -> list[int]:
    """The order of the stages between the ends changes neither their room nor their time."""
    if len(order) < 4:
        return order
    first, *middle, last = order
    middle.sort(key=lambda i: (places[i] != places[first], places[i] == places[last], sorted(places[i])))
    return [first, *middle, last]
