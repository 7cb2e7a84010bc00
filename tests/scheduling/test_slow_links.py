"""What the scheduler makes of its executors' measurements."""

import random
from itertools import pairwise, product
from types import SimpleNamespace

import pytest

from din.scheduling.link_map import SCHEDULER, Link, LinkMap
from din.scheduling.micro_batches import micro_batches
from din.scheduling.pages import PagePool
from din.scheduling.replica import Replica
from din.scheduling.routes import cheapest_route
from din.scheduling.sites.link_watch import behind_bad_links
from din.scheduling.step import Path, Step
from din.scheduling.timing import Timings
from din.spec.layers import LayerRange
from din.spec.resilience import Resilience
from din.transport.din_pb2 import LinkMeasure
from tests.support.copying import CopyingSimulation
from tests.support.drafting import SMALL, DraftedSimulation
from tests.support.simulation import Simulation


def measure(links, sender, receiver, *round_trips_ms, **rest):
    link = links.setdefault((sender.name, receiver.name if receiver else SCHEDULER), Link("", ""))
    for ms in round_trips_ms:
        link.record(LinkMeasure(round_trip_ms=ms, **rest))
    return link


def across(*stages, token_bytes=0):
    """Each stage is a list of its replicas' sites."""
    timings = Timings(Resilience(), LinkMap(token_bytes))
    simulation, bounds = Simulation(preferences=timings.preferences), [0, *range(5 - len(stages), 5)]
    for (start, after), sites in zip(pairwise(bounds), stages, strict=True):
        simulation.replicas += [simulation.add(start, after - 1, site=site) for site in sites]
    return simulation, timings


def sites_of(request):
    return [holding.replica.site for holding in request.route]


def test_a_link_degrades_and_recovers_without_flapping_and_what_lasts_becomes_usual():
    link, verdicts = Link("a", "b"), []
    for ms in [50, 115, 125, 115, 90, 80, 115]:
        link.record(LinkMeasure(round_trip_ms=ms))
        verdicts.append(link.degraded)
    assert verdicts == [False, False, True, True, True, False, False]
    for _ in range(600):
        link.record(LinkMeasure(round_trip_ms=300))
    assert not link.degraded


def test_a_deadline_has_the_links_delay_jitter_and_bandwidth():
    simulation, timings = across(["edge"], ["cloud"], token_bytes=1000)
    edge, cloud = simulation.replicas
    step = Step(0, 0, Path((edge, cloud), False), [SimpleNamespace(tokens=60, end=60)])
    assert timings.deadline(step) == 1
    measure(timings.links, edge, cloud, 600, jitter_ms=25, bytes_per_second=30_000)
    measure(timings.links, cloud, None, 600)
    assert timings.deadline(step) == pytest.approx(1.5 * (0.6 + 4 * 0.025 + 2))


@pytest.mark.parametrize(("round_trip_ms", "in_flight"), [(0, 2), (100, 3), (500, 8)])
def test_a_longer_link_gets_more_micro_batches(round_trip_ms, in_flight):
    simulation, timings = across(["edge"], ["cloud"])
    edge, cloud = simulation.replicas
    measure(timings.links, edge, cloud, round_trip_ms)
    measure(timings.links, cloud, None, round_trip_ms)
    requests = [simulation.submit(1, 9) for _ in range(32)]
    assert len(simulation.schedule()) == in_flight
    simulation.run()
    assert all(map(simulation.is_right, requests))


def test_the_number_of_micro_batches_is_the_best_there_is():
    chance, route = random.Random(0), across(["edge"], ["cloud"])[0].replicas
    for _ in range(300):
        decoders, travel = chance.randint(2, 200), chance.uniform(0, 300)
        costs = [(chance.uniform(1, 60), chance.uniform(0, 5)) for _ in route]

        def times(tokens, costs=costs):
            return [fixed + each * tokens for fixed, each in costs]

        rounds = {
            count: max(count * max(times(decoders / count)), sum(times(decoders / count)) + travel)
            for count in range(2, min(decoders, 32) + 1)
        }
        assert rounds[micro_batches(route, decoders, times, travel)] == pytest.approx(min(rounds.values()))


def test_between_sites_a_token_overtakes_a_prompt_and_within_one_they_share_a_step():
    for sites, kinds in [(["edge", "cloud"], {(True, 1), (False, 1)}), (["edge", "edge"], {(False, 2)})]:
        simulation, _ = across(*([site] for site in sites))
        requests = [simulation.submit(1, 20), simulation.submit(200, 1)]
        assert kinds <= {(step.path.urgent, len(step.entries)) for step in simulation.schedule()}
        simulation.run()
        assert all(map(simulation.is_right, requests))


def test_a_request_stays_on_one_site_where_it_can():
    simulation, _ = across(["a", "b"], ["b", "a"])
    requests = [simulation.submit(5, 5) for _ in range(2)]
    simulation.schedule()
    assert sorted(map(sites_of, requests)) == [["a", "a"], ["b", "b"]]


def test_the_cheapest_route_counts_its_links():
    chance = random.Random(0)
    for _ in range(100):
        stages = [
            [
                Replica("", "", LayerRange(layer, layer), 64, PagePool(1), chance.choice("abc"))
                for _ in range(3)
            ]
            for layer in range(3)
        ]
        costs = {replica: chance.random() for stage in stages for replica in stage}
        delays = {ends: chance.random() for ends in product([None, *"abc"], repeat=2)}

        def link(*ends, delays=delays):
            return delays[tuple(end and end.site for end in ends)]

        def total(route, costs=costs):
            return sum(map(costs.get, route)) + sum(link(*ends) for ends in pairwise([None, *route, None]))

        assert total(cheapest_route(costs, 3, costs.get, link)) == pytest.approx(
            min(map(total, product(*stages)))
        )


@pytest.mark.parametrize(
    ("degraded", "blamed"),
    [
        ([(0, 2)], {2}),
        ([(0, 2), (1, 2)], {2}),
        ([(0, 2), (0, 3)], {0}),
        ([(3, None)], {3}),
        ([(0, 2), (0, 3), (1, 2), (1, 3)], set()),
    ],
)
def test_the_end_that_has_a_better_linked_replica_is_avoided(degraded, blamed):
    simulation, timings = across(["edge", "edge"], ["east", "west"])
    replicas = simulation.replicas
    for sender, receiver in degraded:
        measure(timings.links, replicas[sender], receiver and replicas[receiver], 50, 500)
    assert behind_bad_links(replicas, timings.links) == {replicas[index] for index in blamed}


@pytest.mark.parametrize(("bandwidth", "copied"), [(5, {"prefill", "peer"}), (3, set())])
def test_kv_crosses_only_a_link_that_is_quicker_than_computing(bandwidth, copied):
    simulation = CopyingSimulation((0, 3), prefill=[(0, 3)])
    simulation.bandwidth = bandwidth
    for _ in range(2):
        request = simulation.submit(200, 1, shared=200)
        simulation.run()
        assert simulation.is_right(request)
        simulation.replicas[0].draining = True
        simulation.add(0, 3)
    assert set(simulation.copied()) == copied


@pytest.mark.parametrize("seed", range(5))
def test_a_drafted_request_never_has_steps_in_both_lanes(seed):
    simulation, chance = DraftedSimulation(wrong_every=999), random.Random(seed)
    for layers, site in [((0, 0), "edge"), ((1, 2), "cloud"), ((3, 3), "edge")]:
        simulation.add(*layers, site=site)
    simulation.submit(10, 30)  # so that the draft has been timed
    simulation.run_with_a_quick_draft()
    request = simulation.submit(161, 30)  # its last token is a chunk of its own
    while simulation.schedule() or simulation.busy_links():
        assert len({step.path.urgent for step in simulation.batcher.in_flight.values()}) <= 1
        links = simulation.busy_links()
        simulation.deliver(SMALL if SMALL in links else chance.choice(links))
    assert simulation.is_right(request)
