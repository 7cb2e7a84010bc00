"""With KV going between executors and the store, and either side of a hand-over dying at any moment:
every token is right, every request ends, and no page leaks."""

import random

import pytest

from din.scheduling.request import Ending
from tests.support.copying import CopyingSimulation

RANGES = [(0, 0), (1, 1), (2, 3), (0, 1), (1, 3), (0, 3), (0, 2), (3, 3)]
SPLITS = [[(0, 3)], [(0, 1), (2, 3)], [(0, 0), (1, 3)], [(0, 0), (1, 1), (2, 3)]]
LONG_ENOUGH = 10_000  # for every copy to be overdue, and every measure to expire


class Havoc:
    def __init__(self, seed):
        self.random = choose = random.Random(seed)
        self.pages = choose.choice([7, 12, 40])
        self.simulation = CopyingSimulation(
            *choose.choice(SPLITS),
            *choose.choice([[], *SPLITS]),
            prefill=choose.choice([[], *SPLITS]),
            pages=self.pages,
            idle_pages=choose.choice([0, 4, 99, 99]),
        )

    def submit(self):
        choose = self.random.choice
        self.simulation.submit(
            self.random.randint(1, 190),
            self.random.randint(1, 12),
            shared=choose([190, 190, 130, 0]),
            wrong_every=choose([0, 0, 5]),
            tenant=choose(["", "", "", "other"]),
            priority=choose([0, 0, 1]),
            scored=self.random.random() < 0.1,
        )

    def deliver(self):
        for _ in range(self.random.randint(1, 30)):
            self.simulation.schedule()
            if links := self.simulation.busy_links():
                self.simulation.deliver(self.random.choice(links))

    def cancel(self):
        if requests := list(self.simulation.batcher.requests):
            self.simulation.batcher.finish(self.random.choice(requests), Ending.CANCELLED)

    def add_replica(self):
        self.simulation.add(*self.random.choice(RANGES), self.pages, self._either())

    def lose_replica(self):
        """It is only fenced: what it has in its queues still runs, and arrives late."""
        if (batcher := self._either()).replicas:
            self.simulation.lose(lost := self.random.choice(batcher.replicas))
            if self.random.random() < 0.8:
                self.simulation.add(*lost.layers, self.pages, batcher)

    def drain(self):
        if (batcher := self._either()).replicas:
            self.random.choice(batcher.replicas).draining = True
            batcher.reroute_avoided()

    def save(self):
        if replicas := self.simulation.everyone():
            self.simulation.save(self.random.choice(replicas))

    def evict(self):
        for key in self.random.sample(list(self.simulation.store), len(self.simulation.store) // 8):
            del self.simulation.store[key]

    def lose_a_message_and_hear_of_it_late(self):
        if links := self.simulation.busy_links():
            self.simulation.links[link := self.random.choice(links)].popleft()
            self.deliver()
            if "kv" in link or "store" in link:
                self.simulation.now += LONG_ENOUGH
            else:
                self.random.shuffle(batchers := list(self.simulation.batchers))
                for batcher in batchers:
                    batcher.abandon_steps()

    def _either(self):
        return self.random.choice(self.simulation.batchers)


EVENTS = {
    Havoc.submit: 8,
    Havoc.deliver: 16,
    Havoc.cancel: 1,
    Havoc.add_replica: 1,
    Havoc.lose_replica: 3,
    Havoc.drain: 1,
    Havoc.save: 2,
    Havoc.evict: 1,
    Havoc.lose_a_message_and_hear_of_it_late: 2,
}


def play(seed):
    havoc = Havoc(seed)
    simulation = havoc.simulation
    for event in havoc.random.choices(list(EVENTS), list(EVENTS.values()), k=50):
        event(havoc)
        assert all(batcher._cramped <= batcher.running for batcher in simulation.batchers)
    if not simulation.batcher.longest:
        simulation.add(0, 3, havoc.pages)
    for _ in range(2):  # the second for copies that lost a piece
        simulation.run()
        simulation.now += LONG_ENOUGH
    simulation.run()
    assert not any(batcher.requests or batcher.in_flight for batcher in simulation.batchers)
    assert simulation.pages_used() == 0
    assert not any(replica.pool.returning for replica in simulation.everyone())
    assert all(map(simulation.is_right, simulation.prompts))
    return simulation.copied()


@pytest.mark.parametrize("first", range(0, 120, 40))
def test_whatever_happens(first):
    origins = {origin for seed in range(first, first + 40) for origin in play(seed)}
    assert origins == {"peer", "store", "prefill"}
