"""The longest gap that a client sees when a pod or a node is lost. `run.sh --bench` runs this."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from benchmarks.faults import Stream, read_stream
from e2e.kube import eventually, name_of
from e2e.model import BENCH_MODEL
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
