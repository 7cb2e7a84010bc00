"""Has executors put their pages in the store, at times when that holds nobody up."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import islice

from din.scheduling.copying.copies import MAX_COPY_TOKENS, Dispatch
from din.scheduling.copying.links import STORE, Links
from din.scheduling.copying.sharing import LEAST_TOKENS
from din.scheduling.replica import Holding, Replica
from din.scheduling.request import Request
from din.transport.din_pb2 import Save, Step
from din.transport.steps import PAGE_TOKENS, STORE_CALL_BYTES

# A replica that has had no request for this long is idle.
IDLE_SECONDS = 1.0
# Where busy replicas save too, they spend this share of their time on it.
BUSY_SHARE = 0.05


@dataclass
class _Backlog:
    # The oldest first, and the end of a sequence before its beginning, which the store then keeps longest.
    names: dict[bytes, None] = field(default_factory=dict)
    pinned: list[int] | None = None  # the pages of the save in flight
    since: float = 0.0  # when that was ordered
    left_at: float = 0.0  # when a request last left
    timer: asyncio.TimerHandle | None = None


class Saver:
    def __init__(
        self, links: Links, dispatch: Dispatch, page_bytes: int, layer_count: int, size: int, when_busy: bool
    ) -> None:
        """`page_bytes` is for one layer, and `size` is the store's."""
        self.tokens = 0.0  # a stage counts by its share of the layers
        self._links = links
        self._dispatch = dispatch
        self._page_bytes = page_bytes
        self._layer_count = layer_count
        self._most_pages = size // (page_bytes * layer_count)
        self._when_busy = when_busy
        self._backlogs: dict[Replica, _Backlog] = defaultdict(_Backlog)
        self._loop = asyncio.get_running_loop()

    def offer(self, request: Request, holding: Holding) -> None:
        backlog, pool = self._backlogs[holding.replica], holding.replica.pool
        backlog.left_at = self._loop.time()
        if holding.computed < LEAST_TOKENS:  # it would never be fetched
            return
        for name in reversed(request.page_names[: holding.computed // PAGE_TOKENS]):
            backlog.names.pop(name, None)
            backlog.names[name] = None
        surplus = len(backlog.names) - min(self._most_pages, pool.size)
        for name in list(islice(backlog.names, max(0, surplus))):
            del backlog.names[name]
        self._look_after(holding.replica, IDLE_SECONDS)

    def saved(self, replica: Replica, pages: int) -> None:
        backlog = self._backlogs[replica]
        self.tokens += pages * PAGE_TOKENS * len(replica.layers.indices) / self._layer_count
        replica.pool.give_back((backlog.pinned or [])[::-1])
        backlog.pinned, took = None, self._loop.time() - backlog.since
        self._look_after(replica, 0 if self._is_free(replica) else took / BUSY_SHARE)

    def has_work(self, replica: Replica) -> bool:
        backlog = self._backlogs.get(replica, _Backlog())
        return bool(backlog.names or backlog.pinned) and self._links.works(replica, STORE)

    def forget(self, replica: Replica) -> None:
        if (backlog := self._backlogs.pop(replica, None)) and backlog.timer:
            backlog.timer.cancel()

    def _is_free(self, replica: Replica) -> bool:
        is_quiet = self._loop.time() - self._backlogs[replica].left_at >= IDLE_SECONDS
        return not replica.holdings and (is_quiet or replica.draining)

    def _look_after(self, replica: Replica, seconds: float) -> None:
        backlog = self._backlogs[replica]
        if backlog.names and backlog.pinned is None and backlog.timer is None:
            backlog.timer = self._loop.call_later(seconds, self._save, replica)

    def _save(self, replica: Replica) -> None:
        backlog, pool, save = self._backlogs[replica], replica.pool, Save()
        backlog.timer = None
        if self.has_work(replica) and (self._when_busy or self._is_free(replica)):
            fitting = STORE_CALL_BYTES // (self._page_bytes * len(replica.layers.indices))
            most = max(1, min(fitting, MAX_COPY_TOKENS // PAGE_TOKENS))
            # A slow store must not keep requests from pages.
            while backlog.names and len(save.pages) < most and pool.free > 2 * len(replica.holdings):
                del backlog.names[name := next(iter(backlog.names))]
                if (page := pool.share(name)) is not None:
                    save.names.append(name)
                    save.pages.append(page)
        if save.pages:
            backlog.pinned, backlog.since = list(save.pages), self._loop.time()
            self._dispatch(replica, Step(save=save))
        self._look_after(replica, IDLE_SECONDS)
