"""The simulation with a small model, which is the large one but for every so many tokens."""

import math

from din.scheduling.drafting.drafter import Drafter
from din.scheduling.pages import PagePool
from din.scheduling.replica import Replica
from din.spec.layers import LayerRange
from din.transport.din_pb2 import Result, Score
from tests.support.simulation import LAYERS, FakeExecutor, Simulation

SMALL = ("scheduler", "small")  # its link, which the test delivers on as on any other


class DraftedSimulation(Simulation):
    """A step takes 100 ms and `token_ms` for each token on every stage, and a call 5 ms."""

    def __init__(self, *ranges, wrong_every=5, small_pages=100, context=999, token_ms=1, **options):
        super().__init__(*ranges, **options)
        self.calls = []
        self.small = Replica("small", "", LayerRange(0, 0), 48, PagePool(small_pages, small_pages))
        self.batcher.guessing.speculator = self.drafter = Drafter(
            self.batcher, self.small, context, self._call
        )
        self.batcher.hooks.scheduling.append(self.drafter.review)
        self._model = FakeExecutor(LayerRange(0, LAYERS - 1))
        self._wrong_every, self._token_ms = wrong_every, token_ms

    def deliver(self, link):
        if link == SMALL:
            return self._answer(self.links[link].popleft())
        if link[1] == "scheduler" and (step := self.batcher.in_flight.get(self.links[link][0][0].id)):
            times = [100 + self._token_ms * step.tokens] * len(step.path.replicas)
            self.drafter.observe(step, sum(times) / 1000, times)
        return super().deliver(link)

    def run_with_a_quick_draft(self):
        while self.schedule() or self.busy_links():
            if links := self.busy_links():
                for link in [SMALL] if SMALL in links else links:
                    self.deliver(link)

    def _call(self, call, seconds):
        self.calls.append(call)
        self.links[SMALL].append(call)

    def _answer(self, call):
        tokens = iter(call.token_ids)
        rows = self._model.run(call, [[next(tokens) for _ in range(count)] for count in call.counts])
        ends = [call.starts[draw.sequence] + call.counts[draw.sequence] for draw in call.draws]
        drawn = [
            rows[draw.sequence][-1] + (end % self._wrong_every == 0)
            for draw, end in zip(call.draws, ends, strict=True)
        ]
        self.drafter.answered(
            Result(tokens=drawn, scores=[Score(logprob=math.log(0.95))] * len(drawn)), 0.005
        )
