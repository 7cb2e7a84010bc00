"""What counts as the queue, and as a replica's capacity."""

from din.scheduling.autoscaling.meter import Meter
from din.scheduling.batcher import Batcher
from din.scheduling.pages import PagePool
from din.scheduling.registry import Member
from din.scheduling.replica import Replica
from din.scheduling.request import Request
from din.spec.layers import LayerRange

STEP_TOKENS = 64


class Metered:
    """One replica, on which the steps in flight end once a second."""

    def __init__(self, pages=1000):
        self.batcher, self.now = Batcher(1), 0
        self.batcher.add_replica(Replica("only", "", LayerRange(0, 0), STEP_TOKENS, PagePool(pages, 0)))
        self.meter = Meter(self.batcher)
        self.meter.sample(0, [])

    def submit(self, prompt, answer=1):
        first = 1000 * len(self.batcher.requests)
        self.batcher.add(request := Request(list(range(first, first + prompt)), prompt + answer))
        self.meter.arrive(request, self.now)
        return request

    def run(self, seconds=1):
        for _ in range(seconds):
            for step in self.batcher.schedule():
                self.batcher.complete(step.id, [1] * sum(entry.results for entry in step.entries))
            self.now += 1
            sample = self.meter.sample(self.now, [])
        return sample


def test_prompts_that_get_no_tokens_of_a_step_are_the_queue_and_show_the_capacity():
    metered = Metered()
    for _ in range(10):
        metered.submit(STEP_TOKENS)
    sample = metered.run(3)  # of two steps each
    assert (sample.waited, sample.backlog // STEP_TOKENS) == (3, 4)
    assert (sample.computed, sample.full_tokens, sample.full_seconds) == (2 * STEP_TOKENS, 2 * STEP_TOKENS, 1)


def test_open_streams_are_no_queue():
    metered = Metered()
    for _ in range(10):
        metered.submit(2, answer=20)
    sample = metered.run(5)
    assert (sample.open, sample.waited, sample.computed, sample.full_seconds) == (10, 0, 10, 0)


def test_a_preempted_request_waits_again():
    metered = Metered(pages=4)
    metered.submit(30, answer=90), metered.submit(30, answer=90)
    while not metered.batcher.preemptions:
        metered.run()
    assert metered.run(4).waited == 5


def test_waiting_for_kv_from_elsewhere_is_not_this_queue():
    metered = Metered()
    metered.submit(500).holds.add("prefill")
    sample = metered.meter.sample(60, [])
    assert (sample.open, sample.waited, sample.backlog) == (1, 0, 0)


def test_the_copies_are_those_of_the_stage_with_fewest():
    members = [Member("", "", LayerRange(at, at), LayerRange(at, at)) for at in (0, 0, 0, 1, 1)]
    assert Meter(Batcher(2)).sample(0, members).copies == 2
