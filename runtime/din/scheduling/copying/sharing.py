"""Fetches a prefix that another executor has computed, where that is quicker than computing it again."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import takewhile

from din.scheduling.copying.copies import MAX_COPY_TOKENS, Copies, Origin, Source
from din.scheduling.copying.links import STORE, Links
from din.scheduling.replica import Holding, Replica
from din.scheduling.request import Request
from din.spec.layers import LayerRange
from din.transport.steps import PAGE_TOKENS

# Fewer are computed in about the time that a busy peer takes to get round to them.
LEAST_TOKENS = 3 * PAGE_TOKENS
# The first copy on a link measures it.
TRIAL_TOKENS = 8 * PAGE_TOKENS
# A copy is given up after this many times what computing it would take. Its ends may have steps to run first.
PATIENCE = 5


@dataclass(frozen=True)
class Costs:
    token_bytes: int  # of one layer's KV
    seconds_to_compute: Callable[[Replica, int], float]
    floor_seconds: float
    bytes_per_second: Callable[[Replica, Replica], float] = lambda *_: math.inf  # between sites

    def is_too_far(self, source: Replica, target: Replica) -> bool:
        """Computing is quicker than even an idle link between their sites."""
        size = target.step_tokens * len((source.layers & target.layers).indices) * self.token_bytes
        return size / self.bytes_per_second(source, target) > self.seconds_to_compute(
            target, target.step_tokens
        )

    def deadline(self, target: Replica, tokens: int) -> float:
        return max(self.floor_seconds, self.seconds_to_compute(target, tokens))

    def patience(self, target: Replica, tokens: int) -> float:
        return PATIENCE * self.deadline(target, tokens)


class Sharing:
    def __init__(
        self,
        copies: Copies,
        links: Links,
        costs: Costs,
        peers: Callable[[], Iterable[Replica]],
        may_be_stored: Callable[[bytes, LayerRange], bool],
        afterwards: Callable[[Request], None],
    ) -> None:
        """`afterwards` gets each routed request once no more can be fetched for it, and may hold it."""
        self._copies, self._batcher = copies, copies.batcher
        self._links = links
        self._costs = costs
        self._peers = peers
        self._may_be_stored = may_be_stored
        self._afterwards = afterwards
        # For each request that it holds, how far the store has been asked to fill each of its holdings.
        self._waiting: dict[Request, dict[Holding, int]] = {}
        self._batcher.hooks.routed.append(self._begin)
        self._batcher.hooks.scheduling.append(self._review)

    def _begin(self, request: Request) -> None:
        if request.holds <= {self}:
            request.holds.add(self)
            self._waiting[request] = {}
            self._go_on(request)

    def _review(self) -> None:
        for request in list(self._waiting):
            if request not in self._batcher.running:
                self._let_go(request)
            elif not self._copies.are_coming(request):
                self._go_on(request)

    def _go_on(self, request: Request) -> None:
        # Copied KV is of use to a stage only as far as the next has it too, so the last goes first.
        limit = level = request.reusable
        for holding in reversed(request.route):
            holding.reuse(request.page_names, limit, level)
            end = min(limit, level, holding.computed + MAX_COPY_TOKENS) // PAGE_TOKENS
            self._fetch(request, holding, request.page_names[: min(end, len(holding.pages))])
            level = self._copies.planned(holding)
        if not self._copies.are_coming(request):
            request.reuse_pages()
            self._afterwards(request)
            self._let_go(request)

    def _let_go(self, request: Request) -> None:
        del self._waiting[request]
        self._batcher.resume(request, self)

    def _fetch(self, request: Request, target: Holding, names: list[bytes]) -> None:
        lacks_enough = len(names) * PAGE_TOKENS - target.computed >= LEAST_TOKENS
        if lacks_enough and not self._from_peers(request, target, names):
            self._from_store(request, target, names)

    def _from_peers(self, request: Request, target: Holding, names: list[bytes]) -> bool:
        replica, wanted = target.replica, names[target.computed // PAGE_TOKENS]
        holders = (p for p in self._peers() if wanted in p.pool and p is not replica and not p.tripped)
        reaches = (
            (peer, self._reach(target, peer.pool.held(names), peer, replica.address, peer.layers))
            for peer in holders
            if not self._costs.is_too_far(peer, replica)
        )
        offers = {peer: end for peer, end in reaches if end}
        if not (chosen := _cover(replica.layers, offers)):
            return False
        end = min(map(offers.__getitem__, chosen))
        loans = [Source(Holding(peer), layers) for peer, layers in chosen.items()]
        for loan, _ in loans:
            loan.reuse(names, end, end)
        patience = self._costs.patience(replica, end - target.computed)
        self._copies.order(self._copies.plan(request, target, end, loans, Origin.PEER, patience))
        for loan, _ in loans:
            loan.release()  # the copy keeps the pages until it has ended
        return True

    def _from_store(self, request: Request, target: Holding, names: list[bytes]) -> None:
        replica, asked, costs = target.replica, self._waiting[request], self._costs
        first, inside_page = divmod(target.computed, PAGE_TOKENS)
        if inside_page or asked.get(target, 0) > target.computed:  # it had no more
            return
        stored = takewhile(lambda name: self._may_be_stored(name, replica.layers), names[first:])
        if end := self._reach(target, first + len(list(stored)), replica, STORE, replica.layers):
            asked[target], tokens = end, end - target.computed
            self._copies.load(
                request, target, end, costs.deadline(replica, tokens), costs.patience(replica, tokens)
            )

    def _reach(self, target: Holding, pages: int, near: Replica, far: str, layers: LayerRange) -> int:
        """Up to which token it pays to fetch over this link, if so many pages are to be had. 0 for none."""
        end, layers = pages * PAGE_TOKENS, layers & target.replica.layers
        if (tokens := end - target.computed) < LEAST_TOKENS or not layers.indices:
            return 0
        size = tokens * len(layers.indices) * self._costs.token_bytes
        if self._links.seconds(near, far, size) < self._costs.seconds_to_compute(target.replica, tokens):
            return end
        if not self._links.is_due_a_trial(near, far):
            return 0
        # A trial leaves nothing, or enough for a further copy.
        trial_end = (target.computed + TRIAL_TOKENS) // PAGE_TOKENS * PAGE_TOKENS
        return trial_end if end - trial_end >= LEAST_TOKENS else end


def _cover(layers: LayerRange, offers: dict[Replica, int]) -> dict[Replica, LayerRange]:
    """Which layers to take from whom, so that all come as far as can be. Empty if some layer has no offer."""
    chosen, layer = {}, layers.start
    while layer <= layers.end:
        if not (holders := [peer for peer in offers if layer in peer.layers.indices]):
            return {}
        peer = max(holders, key=lambda peer: (offers[peer], -len(peer.holdings)))
        chosen[peer] = LayerRange(layer, min(layers.end, peer.layers.end))
        layer = peer.layers.end + 1
    return chosen
