"""Whatever happens, in whatever order: every token is right, every request ends, and no page leaks."""

from collections import Counter

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from din.scheduling.request import Ending
from din.transport.steps import PAGE_TOKENS
from tests.support.simulation import Simulation

RANGES = [(0, 0), (1, 1), (2, 3), (0, 1), (1, 3), (0, 3)]
SITES = st.sampled_from(["", "far"])
picks = st.integers(0, 1000)


def pick(items, number):
    return list(items)[number % len(items)]


class Scheduling(RuleBasedStateMachine):
    @initialize(
        pages=st.integers(4, 12),
        requests=st.integers(0, 4),
        idle_pages=st.sampled_from([99, 2, 0]),
        site=SITES,
    )
    def start(self, pages, requests, idle_pages, site):
        self.simulation = Simulation(pages=pages, idle_pages=idle_pages)
        for index, layers in enumerate(RANGES[:3]):
            self.simulation.add(*layers, pages, site=site * (index % 2))
        self.batcher = self.simulation.batcher
        for count in range(requests):
            self.submit(31 + 20 * count, 35, shared=70, wrong_every=count * 3, scored=count == 2)

    @rule(
        prompt=st.integers(1, 90),
        output=st.integers(1, 38),
        shared=st.sampled_from([90, 40, 0]),
        wrong_every=st.integers(0, 20),
        tenant=st.sampled_from(["", "", "other"]),
        priority=st.sampled_from([0, 0, 1]),
        scored=st.booleans(),
    )
    def submit(self, prompt, output, shared, wrong_every, tenant="", priority=0, scored=False):
        self.simulation.submit(prompt, output, shared, wrong_every, tenant, priority, scored)

    @rule(choices=st.lists(picks, min_size=3, max_size=25))
    def deliver(self, choices):
        for choice in choices:
            self.simulation.schedule()
            if links := self.simulation.busy_links():
                self.simulation.deliver(pick(links, choice))

    @precondition(lambda self: self.batcher.requests)
    @rule(choice=picks)
    def cancel(self, choice):
        self.batcher.finish(pick(self.batcher.requests, choice), Ending.CANCELLED)

    @rule(layers=st.sampled_from(RANGES), pages=st.integers(2, 12), site=SITES)
    def add_replica(self, layers, pages, site):
        self.simulation.add(*layers, pages, site=site)

    @precondition(lambda self: self.batcher.replicas)
    @rule(choice=picks, replaced=st.booleans())
    def lose_replica(self, choice, replaced):
        """It is only fenced: what it has in its queues still runs, and arrives late."""
        self.batcher.remove_replica(lost := pick(self.batcher.replicas, choice))
        if replaced:
            self.simulation.add(*lost.layers, lost.pool.size)

    @precondition(lambda self: self.batcher.replicas)
    @rule(choice=picks)
    def flip_breaker(self, choice):
        replica = pick(self.batcher.replicas, choice)
        replica.tripped = not replica.tripped
        self.batcher.reroute_avoided()

    @precondition(lambda self: self.simulation.busy_links())
    @rule(choice=picks)
    def break_link(self, choice):
        self.simulation.links[pick(self.simulation.busy_links(), choice)].clear()
        self.batcher.abandon_steps()

    @precondition(lambda self: self.simulation.busy_links())
    @rule(choice=picks, choices=st.lists(picks, max_size=12))
    def lose_a_message_and_hear_of_it_late(self, choice, choices):
        self.simulation.links[pick(self.simulation.busy_links(), choice)].popleft()
        self.deliver(choices)
        self.batcher.abandon_steps()

    @invariant()
    def only_computed_pages_are_shared(self):
        for replica in self.batcher.replicas:
            pool, users = replica.pool, Counter(page for each in replica.holdings for page in each.pages)
            assert len(users) <= pool.size - pool.free <= len(users) + pool.returning
            for holding in replica.holdings:
                assert all(users[page] == 1 for page in holding.pages[holding.computed // PAGE_TOKENS :])

    @invariant()
    def only_running_requests_wait_for_pages(self):
        assert self.batcher._cramped <= self.batcher.running

    def teardown(self):
        if not hasattr(self, "simulation"):
            return
        if self.batcher.longest < 128:
            for layers in RANGES[:3]:
                self.simulation.add(*layers, 4)
        self.simulation.run()
        assert not self.batcher.requests
        assert not self.batcher.in_flight
        assert self.simulation.pages_used() == 0
        assert all(map(self.simulation.is_right, self.simulation.prompts))


TestScheduling = Scheduling.TestCase
TestScheduling.settings = settings(max_examples=100, stateful_step_count=40)
