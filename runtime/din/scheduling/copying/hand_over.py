"""Prefill/decode separation.

A long prompt gets its decode route as any request does, and is held there. A forerunner with the same tokens
runs on the prefill executors, and each of its steps sends on the KV that it computes. The request then
computes its last token itself, so nothing about drawing is handed over. Whatever goes wrong, it goes on from
the KV that it has.
"""

import asyncio
from collections.abc import Iterator
from typing import Protocol

from din.scheduling.batcher import Batcher
from din.scheduling.copying.copies import MAX_COPY_TOKENS, Copies, Origin, Source
from din.scheduling.copying.links import Links
from din.scheduling.copying.sharing import Costs
from din.scheduling.replica import Replica
from din.scheduling.request import Request
from din.scheduling.step import Step
from din.transport.din_pb2 import Send
from din.transport.steps import PAGE_TOKENS


class Driver(Protocol):
    batcher: Batcher

    def submit(self, request: Request, changed: asyncio.Event) -> None: ...
    def cancel(self, request: Request) -> None: ...
    def wake(self) -> None: ...


class HandOvers:
    def __init__(
        self, decode: Driver, prefill: Driver, copies: Copies, links: Links, costs: Costs, least_tokens: int
    ) -> None:
        self.long_prompts = 0  # handed over, or would have been if there were prefill executors
        self._decode, self._prefill = decode, prefill
        self._copies = copies
        self._links = links
        self._costs = costs
        self._least_tokens = least_tokens
        self._open: dict[Request, Request] = {}  # by forerunner
        decode.batcher.hooks.scheduling.append(self._review)
        prefill.batcher.hooks.scheduling.append(self._review)
        prefill.batcher.hooks.launching.append(self._send_along)
        prefill.batcher.hooks.abandoned.append(self._drop_copies)

    def consider(self, request: Request) -> None:
        """A prompt that is to be scored needs its logits, which only its own steps give."""
        length = len(request.tokens)
        if request.reusable < length - 1 or length - request.computed < self._least_tokens:
            return
        self.long_prompts += 1
        if length <= self._prefill.batcher.longest_welcome():
            forerunner = Request(
                list(request.tokens),
                length,
                tenant=request.tenant,
                adapter=request.adapter,
                priority=request.priority,
                draws=False,
                journey=request.journey,
            )
            request.holds.add(self)
            self._open[forerunner] = request
            self._prefill.submit(forerunner, asyncio.Event())

    def _review(self) -> None:
        if not self._open:
            return
        self._copies.settle()
        for forerunner, request in list(self._open.items()):
            is_routed = request in self._decode.batcher.running
            if is_routed and request.computed > request.furthest:
                cached = min(request.computed, forerunner.reused) - request.furthest
                request.reused += max(0, cached)
                request.furthest = request.computed
            if request.ending or (is_routed and request.computed == request.reusable):
                self._close(forerunner)
            elif self._is_hopeless(forerunner, request):
                if self._copies.are_coming(request):
                    self._drop_copies()
                self._close(forerunner)
            elif not self._has_finished(forerunner):
                continue
            elif is_routed:
                self._copies.order(list(self._sends(forerunner, forerunner.reusable)))
            else:  # its pages may be what others wait for; they stay in the cache for its next try
                self._close(forerunner)

    def _is_hopeless(self, forerunner: Request, request: Request) -> bool:
        is_stuck = any(holding.replica.tripped for holding in forerunner.route)
        longest = self._prefill.batcher.longest_welcome() if is_stuck else self._prefill.batcher.longest
        if forerunner.ending or len(forerunner.tokens) > longest:
            return True
        pairs = ((one.replica, other.replica) for one in forerunner.route for other in request.route)
        return any(
            not self._links.works(source, target.address) or self._costs.is_too_far(source, target)
            for source, target in pairs
        )

    def _has_finished(self, forerunner: Request) -> bool:
        is_running = forerunner in self._prefill.batcher.running and not forerunner.holds
        return is_running and forerunner.computed == forerunner.reusable

    def _send_along(self, step: Step) -> None:
        for entry in step.entries:
            if entry.request in self._open and entry.need.holdings == entry.request.route:
                for replica, send in self._sends(entry.request, entry.end):
                    step.sends.setdefault(replica, []).append(send)

    def _sends(self, forerunner: Request, available: int) -> Iterator[tuple[Replica, Send]]:
        request = self._open[forerunner]
        for target in request.route if request in self._decode.batcher.running else ():
            start, replica = self._copies.planned(target), target.replica
            room = min(len(target.pages) * PAGE_TOKENS, target.computed + 2 * MAX_COPY_TOKENS)
            if (end := min(available, start + MAX_COPY_TOKENS, room)) > start:
                sources = [Source(each, each.replica.layers & replica.layers) for each in forerunner.route]
                sources = [source for source in sources if source.layers.indices]
                patience = self._costs.patience(replica, end - start)
                yield from self._copies.plan(request, target, end, sources, Origin.PREFILL, patience)

    def _drop_copies(self) -> None:
        self._copies.lose(Origin.PREFILL)
        self._decode.wake()

    def _close(self, forerunner: Request) -> None:
        self._prefill.cancel(forerunner)
        self._decode.batcher.resume(self._open.pop(forerunner), self)
        self._decode.wake()
