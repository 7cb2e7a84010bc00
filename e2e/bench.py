"""Speed in pods, and the longest gap that a client sees when one is lost. `run.sh --bench` runs this."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from benchmarks.faults import Stream, connect, read_stream
from din.bench.pinned import await_quiet
from din.bench.processes import Din
from din.bench.workloads import USUAL
from e2e.kube import eventually, name_of
from e2e.model import BENCH_MODEL, folder_of
from e2e.network import Network, namespace_for_networks
from e2e.nodes import needs_power_switch

STREAMS = 4
TOKENS = 300
TOKENS_BEFORE_THE_FAULT = 20


@pytest.fixture(scope="module")
def network(operator, hub, nodes):
    hub.publish_real(BENCH_MODEL)
    with namespace_for_networks() as kubectl:
        network = Network(kubectl, "bench", hub.kubectl)
        network.start_scheduler(nodes, model={"id": BENCH_MODEL}, dtype="auto", stages=2)
        network.edit(replicas=1)
        network.wait_until_ready()
        yield network


def tokens_per_second(client, workload):
    began = time.perf_counter()
    with ThreadPoolExecutor(workload.clients) as pool:
        list(pool.map(lambda n: read_stream(client, 2 * n, workload.output), range(workload.clients)))
    return workload.clients * workload.output / (time.perf_counter() - began)


def test_pods_against_local_processes(network, capsys):
    with Din("serve", folder_of(BENCH_MODEL), "--stages", 2, "--port", 0) as local, network.client() as pods:
        await_quiet(local)
        for name in ("single", "batch"):
            turns = [
                [tokens_per_second(each, USUAL[name]) for each in (pods, connect(local))] for _ in range(3)
            ]
            in_pods, locally = map(statistics.median, zip(*turns, strict=True))
            with capsys.disabled():
                print(f"\n{name}: {in_pods:.1f} tokens a second in pods, and {locally:.1f} under din serve")
            assert network.health() == 200


@contextmanager
def open_streams(network):
    streams = [Stream() for _ in range(STREAMS)]
    with network.client() as client, ThreadPoolExecutor(STREAMS) as pool:
        calls = [pool.submit(read_stream, client, n, TOKENS, stream) for n, stream in enumerate(streams)]
        eventually(lambda: all(len(stream.arrivals) >= TOKENS_BEFORE_THE_FAULT for stream in streams))
        yield streams
        for call in calls:
            call.result()


@pytest.fixture(scope="module")
def undisturbed(network):
    with open_streams(network) as streams:
        pass
    return [stream.text for stream in streams]


@pytest.fixture
def measure(network, nodes, undisturbed, capsys):
    def measure(name, target, fault):
        network.arrange(nodes, scheduler=nodes.safe, stages=[nodes.safe, nodes.doomed])
        victim = network.stage(1)
        with open_streams(network) as streams, fault(victim):
            network.wait_until_replaced(victim)
        gap = max(stream.longest_gap() for stream in streams)
        with capsys.disabled():
            print(
                f"\n{name}: pause {gap:.1f} s, target under {target} s{'' if gap < target else ' (MISSED)'}"
            )
        assert [stream.text for stream in streams] == undisturbed

    return measure


@pytest.mark.parametrize(
    ("name", "how"), [("pod deleted", "--wait=false"), ("pod deleted with no time to drain", "--now")]
)
def test_pod_deleted(network, measure, name, how):
    @contextmanager
    def delete(victim):
        network.kubectl("delete", "pod", name_of(victim), how)
        yield

    measure(name, 10, delete)


@needs_power_switch
def test_power_cut(nodes, measure):
    measure("node's power cut", 20, lambda _: nodes.power_cut(nodes.doomed))
