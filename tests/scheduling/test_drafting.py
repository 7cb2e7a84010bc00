import random

import pytest

from din.scheduling.drafting.costs import Cost
from din.scheduling.guesses import Guesser
from din.scheduling.request import Ending
from din.transport.steps import PAGE_TOKENS
from tests.support.drafting import SMALL, DraftedSimulation

STAGES = [(0, 0), (1, 1), (2, 3)]


def finished(simulation, *lengths, **options):
    requests = [simulation.submit(prompt, output, **options) for prompt, output in lengths]
    simulation.run_with_a_quick_draft()
    assert all(request.ending is Ending.LENGTH and simulation.is_right(request) for request in requests)
    assert (simulation.pages_used(), simulation.small.pool.free) == (0, simulation.small.pool.size)
    return simulation


def followers(simulation):
    return [step for step in simulation.steps if step.entries[0].assumed]


def test_a_good_draft_saves_most_trips_and_a_useless_one_is_hardly_asked():
    good = finished(DraftedSimulation((0, 3), wrong_every=999), (100, 150))
    assert len(good.steps) < 30
    assert good.batcher.guessing.right == good.batcher.guessing.made > 120
    useless = finished(DraftedSimulation((0, 3), wrong_every=1, token_ms=50), (10, 150))
    assert useless.batcher.guessing.right == 0
    assert useless.batcher.guessing.made < 75


def test_dearer_tokens_are_guessed_more_sparingly():
    cheap, dear = (
        finished(DraftedSimulation((0, 3), wrong_every=3, token_ms=ms), (10, 200)) for ms in (1, 200)
    )
    assert dear.batcher.guessing.made < cheap.batcher.guessing.made / 1.5


def test_only_a_lone_request_has_steps_that_follow_one_another():
    assert followers(finished(DraftedSimulation(*STAGES), (10, 100)))
    assert not followers(finished(DraftedSimulation((0, 3)), (10, 100)))
    pair = DraftedSimulation(*STAGES)
    requests = [pair.submit(10, 100) for _ in range(2)]
    pair.run(until=lambda: any(request.ending for request in requests))
    assert pair.batcher.guessing.right
    assert not followers(pair)[1:]  # but for one, now that the other has ended


def test_a_full_batch_is_not_drafted_for():
    simulation = finished(DraftedSimulation((0, 3), token_ms=25), (10, 60))
    calls, guesses = len(simulation.calls), simulation.batcher.guessing.made
    finished(simulation, *[(2, 20)] * 32)
    assert (len(simulation.calls), simulation.batcher.guessing.made) == (calls, guesses)


def test_a_draft_that_does_not_answer_is_waited_for_once():
    simulation, waits = DraftedSimulation(*STAGES), 0
    request = simulation.submit(10, 50)
    request.guesser = Guesser(request.tokens)
    while not request.ending:
        simulation.schedule()
        if links := [link for link in simulation.busy_links() if link != SMALL]:
            simulation.deliver(links[0])
        else:
            waits += 1
            assert waits == 1
            simulation.drafter.overdue()
    assert (waits, simulation.is_right(request)) == (1, True)


@pytest.mark.parametrize("limit", [{"context": 2 * PAGE_TOKENS}, {"small_pages": 2}])
def test_a_request_outgrows_the_draft(limit):
    simulation = finished(DraftedSimulation(*STAGES, **limit), (10, 120))
    assert max(call.starts[0] + call.counts[0] for call in simulation.calls) == 2 * PAGE_TOKENS


def test_the_draft_computes_a_shared_prefix_once_for_each_key():
    simulation = DraftedSimulation((0, 3))
    for tenant, computed in [("a", range(200, 300)), ("a", range(8, 100)), ("b", range(200, 300))]:
        simulation.calls.clear()
        finished(simulation, (200, 20), shared=200, tenant=tenant)
        assert sum(len(call.token_ids) for call in simulation.calls) in computed


def test_a_void_step_that_is_overtaken_spoils_nothing():
    """As when a link breaks, and what the old stream had left is read after the new one's first."""
    simulation = DraftedSimulation(*STAGES, wrong_every=3)
    request, last, overtaken = simulation.submit(10, 100), ("e1", "e2"), 0
    while not request.ending:
        simulation.schedule()
        links = simulation.busy_links()
        queue = simulation.links[last]
        if len(queue) > 1 and queue[0][0].id in simulation.batcher.in_flight.void and links == [last]:
            queue.rotate(-1)
            overtaken += 1
            while queue:
                simulation.deliver(last)
        elif links:
            simulation.deliver(min(links, key=lambda link: (link != SMALL, link == last)))
    assert overtaken
    assert simulation.is_right(request)


@pytest.mark.parametrize("seed", range(20))
def test_whatever_happens_every_token_is_right_and_no_page_leaks(seed):
    chance = random.Random(seed)
    wrong_every, pages, small_pages = chance.randint(2, 9), chance.randint(3, 12), chance.randint(1, 9)
    simulation = DraftedSimulation(
        *STAGES,
        wrong_every=wrong_every,
        pages=pages,
        small_pages=small_pages,
        idle_pages=chance.choice([0, 99]),
    )
    batcher = simulation.batcher
    for _ in range(400):
        if not batcher.requests or chance.random() < 0.005:
            length, output = chance.randint(1, 45), chance.randint(1, 50)
            simulation.submit(
                length, output, shared=40, wrong_every=chance.choice([0, 0, 4]), scored=length < 9
            )
        simulation.schedule()
        links = simulation.busy_links()
        steps = [link for link in links if link != SMALL]
        match chance.randrange(200):
            case 0:
                batcher.finish(chance.choice(list(batcher.requests)), Ending.CANCELLED)
            case 1:
                batcher.remove_replica(lost := chance.choice(batcher.replicas))
                simulation.add(*lost.layers, pages)
            case 2 | 3 if steps:  # the news of it comes late
                simulation.links[chance.choice(steps)].popleft()
            case 4 | 5:
                batcher.abandon_steps()
            case 6 | 7 if SMALL in links:
                simulation.drafter.overdue()
            case _ if links:
                simulation.deliver(
                    SMALL if SMALL in links and chance.random() < 0.7 else chance.choice(links)
                )
            case _:
                batcher.abandon_steps()
    batcher.abandon_steps()
    finished(simulation)
    assert not (batcher.requests or batcher.in_flight or batcher.in_flight.on_path)
    assert all(map(simulation.is_right, simulation.prompts))


def test_a_cost_is_fitted_through_a_stall_and_fades_without_samples():
    cost, sizes = Cost(), random.Random(0)
    for count in range(200):
        tokens = sizes.randint(1, 6)
        cost.hear(tokens, 60 if count == 100 else 0.1 + 0.04 * tokens)
    assert (cost.seconds(0), cost.each) == pytest.approx((0.1, 0.04), rel=0.1)
    for _ in range(250):
        cost.fade()
    assert cost.seconds(6) < 0.01
