import asyncio

from prometheus_client import CollectorRegistry

from din_operator.cache import Cache, FamilyKey
from din_operator.metrics import metered_passes, unstarted_counter
from din_operator.names import HTTP_PORT, METRICS_PORT, SCHEDULER_PORT
from din_operator.reconcile import Target
from tests.operator.reach import bystander, may_reach
from tests.operator.world import SETTINGS, World, option, uids


def test_passes_their_errors_and_the_queue_are_counted():
    registry = CollectorRegistry()

    def figures(kind):
        names = ("reconciles_total", "reconcile_errors_total", "reconcile_seconds_count")
        return [registry.get_sample_value(f"din_operator_{name}", {"kind": kind}) for name in names]

    async def run():
        may_end, outcomes = asyncio.Event(), [None, ValueError("refused")]

        async def reconcile(target):
            await may_end.wait()
            if target.group and (error := outcomes.pop()):
                passes.add(target)
                raise error

        passes = metered_passes(reconcile, registry)
        for group in (None, "first", None):
            passes.add(Target(FamilyKey("ml", "chat"), group))
        assert registry.get_sample_value("din_operator_queue_depth") == 2
        may_end.set()
        while registry.get_sample_value("din_operator_queue_depth"):
            await asyncio.sleep(0)

    asyncio.run(run())
    assert (figures("InferenceNetwork"), figures("ShardGroup")) == ([1, 0, 1], [2, 1, 2])


def test_a_network_counts_as_unstarted_while_none_of_its_schedulers_runs():
    world, registry = World(stages=2), CollectorRegistry()
    world.settle()
    (network,), schedulers = world.all("InferenceNetwork"), world.schedulers
    family = [network, *world.executors]
    count = unstarted_counter(Cache({FamilyKey.of(network): family}), registry)
    for phases, expected in [([], 0), (["Pending"], 1), (["Running"], 0)]:  # each adds to those before
        family += [schedulers[0] | {"status": {"phase": phase}} for phase in phases]
        count()
        assert registry.get_sample_value("din_operator_unstarted_networks") == expected


def test_prometheus_alone_gets_the_metrics_port_and_no_executor_is_restarted_for_it():
    world = World(stages=2)
    world.settle()
    executors, prometheus = uids(world.executors), bystander("monitoring", {})
    assert option(world.schedulers[0], "metrics-port") is None
    peers = [{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "monitoring"}}}]
    world.settings = SETTINGS.model_copy(update={"metrics_from": peers, "http_from": [{"podSelector": {}}]})
    world.settle()

    def open_to(source):
        ports = (HTTP_PORT, METRICS_PORT, SCHEDULER_PORT)
        return [
            port for port in ports if may_reach(world.all("NetworkPolicy"), source, world.schedulers[0], port)
        ]

    assert (open_to(prometheus), open_to(bystander("default", {}))) == ([METRICS_PORT], [HTTP_PORT])
    assert (option(world.schedulers[0], "metrics-port"), uids(world.executors)) == (
        str(METRICS_PORT),
        executors,
    )
    for pod in (*world.schedulers, *world.executors):
        assert {"name": "DIN_LOG_FORMAT", "value": "json"} in pod["spec"]["containers"][0]["env"]
