"""The simulation, with prefill executors, a store, and KV that goes between them layer by layer."""

import math
from collections import Counter
from dataclasses import dataclass

from din.scheduling.batcher import Batcher
from din.scheduling.copying.copies import Copies, Origin
from din.scheduling.copying.hand_over import HandOvers
from din.scheduling.copying.links import Links
from din.scheduling.copying.sharing import Costs, Sharing
from din.scheduling.request import Ending
from din.transport.din_pb2 import Copied, Span, Step, Write
from din.transport.steps import PAGE_TOKENS
from tests.support.simulation import LAYERS, Simulation

LINK_LIFETIME = 30


@dataclass
class Driver:
    batcher: Batcher

    def submit(self, request, changed):
        self.batcher.add(request)

    def cancel(self, request):
        if not request.ending:
            self.batcher.finish(request, Ending.CANCELLED)

    def wake(self):
        """The simulation schedules after every event."""


def slots(span):
    places = range(span.start, span.start + span.count)
    return [(span.pages[i // PAGE_TOKENS], i % PAGE_TOKENS) for i in places]


class CopyingSimulation(Simulation):
    """A token takes a second to compute, and its KV has a byte in each layer."""

    def __init__(self, *ranges, prefill=(), pages=100, idle_pages=99, least_tokens=40, **options):
        super().__init__(*ranges, pages=pages, idle_pages=idle_pages, **options)
        self.bandwidth = math.inf
        self.now, self.store, self.written = 0, {}, Counter()
        self.prefill = Batcher(LAYERS)
        self.batchers.append(self.prefill)
        self.speeds = Links(LINK_LIFETIME, lambda: self.now)
        self.copies = [
            Copies(each, 0, self.speeds, self._dispatch, lambda: self.now) for each in self.batchers
        ]
        costs = Costs(1, lambda replica, tokens: tokens, 1, lambda *_: self.bandwidth)
        self.hand_overs = HandOvers(
            *map(Driver, self.batchers), self.copies[0], self.speeds, costs, least_tokens
        )
        for copies, afterwards in zip(self.copies, [self.hand_overs.consider, lambda _: None], strict=True):
            Sharing(copies, self.speeds, costs, self.everyone, lambda *_: bool(self.store), afterwards)
        self.prefillers = [self.add(*layers, pages, self.prefill) for layers in prefill]

    def everyone(self):
        return [replica for batcher in self.batchers for replica in batcher.replicas]

    def term_of(self, name):
        return next(
            (i for i, each in enumerate(self.batchers) for r in each.replicas if r.name == name), None
        )

    def lose(self, replica):
        self.batchers[self.term_of(replica.name)].remove_replica(replica)
        for copies in self.copies:
            copies.lose_from(replica)

    def save(self, replica):
        executor = self.executors[replica.name]
        for name, page in replica.pool._by_name.items():
            for layer in replica.layers.indices:
                self.store[name, layer] = [executor.cache[layer, (page, i)] for i in range(PAGE_TOKENS)]

    def copied(self):
        counts = sum((copies.tokens for copies in self.copies), Counter())
        return {origin.value: counts[origin] / LAYERS for origin in Origin if counts[origin]}

    def schedule(self):
        return [step for term in (0, 1, 0) for step in Simulation.schedule(self, term)]

    def ran(self, name, step):
        if step.hops[0].sends:
            self._send(name, step.hops[0].sends)

    def deliver(self, link):
        step, values = self.links[link][0]
        if isinstance(step, Step) and not step.HasField("errand"):
            return super().deliver(link)
        self.links[link].popleft()
        if isinstance(step, Copied):
            if (term := self.term_of(link[0])) is not None:
                self.copies[term].arrived(step)
        elif step.HasField("sends"):
            self._send(link[1], step.sends.sends)
        elif step.HasField("load"):
            self._load(link[1], step)
        elif step.epoch >= (executor := self.executors[link[1]]).epoch:
            write, (kv, missing) = step.write, values
            executor.epoch = step.epoch
            executor.cache |= {
                (write.layer, slot): x for slot, x in zip(slots(write.target), kv, strict=True)
            }
            self.written[link[1], write.id] += len(kv)
            if self.written[link[1], write.id] == write.total:
                self.links[link[1], "scheduler"].append((Copied(id=write.id, missing=missing), None))
        return None

    def _dispatch(self, replica, errand):
        self.links["scheduler", replica.name].append((errand, None))

    def _send(self, name, sends):
        for send in sends:
            layers = range(send.layers.start, send.layers.end + 1)
            for layer in layers:
                kv = [self.executors[name].cache.get((layer, slot), -1) for slot in slots(send.source)]
                write = Write(id=send.id, layer=layer, target=send.target, total=len(kv) * len(layers))
                self.links[name, send.address, "kv"].append((Step(epoch=send.epoch, write=write), (kv, 0)))

    def _load(self, name, errand):
        load, layers = errand.load, self.executors[name].layers.indices
        whole = [all((page, layer) in self.store for layer in layers) for page in load.names]
        found = [*whole, False].index(False)
        target, missing = (
            Span(count=found * PAGE_TOKENS, pages=load.pages),
            (len(whole) - found) * PAGE_TOKENS,
        )
        for layer in layers if found else layers[:1]:
            kv = [x for page in load.names[:found] for x in self.store[page, layer]]
            write = Write(id=load.id, layer=layer, target=target, total=len(kv) * len(layers))
            self.links["store", name].append((Step(epoch=errand.epoch, write=write), (kv, missing)))
