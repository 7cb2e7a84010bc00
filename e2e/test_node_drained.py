"""An administrator drains the node that has a stage's only executor and the only scheduler."""

import time
from concurrent.futures import ThreadPoolExecutor

from din_operator.manifests.scheduler import TURNING_SECONDS
from e2e.kube import eventually, name_of, node_of
from e2e.traffic import unharmed_traffic


def test_no_request_is_lost(tiny, nodes):
    tiny.arrange(nodes, scheduler=nodes.doomed, stages=[nodes.safe, nodes.doomed])
    evicted, survivor = [tiny.leader(), tiny.stage(1)], tiny.processes("executor", but=[tiny.stage(1)])
    drain = ("drain", nodes.doomed, "--ignore-daemonsets", "--delete-emptydir-data")

    try:
        with unharmed_traffic(tiny), ThreadPoolExecutor() as pool:
            with nodes.only(nodes.doomed):  # the successors are late, as when their image must be pulled
                draining = pool.submit(tiny.kubectl, *drain)
                eventually(lambda: name_of(evicted[0]) not in map(name_of, tiny.pods("scheduler")))
                time.sleep(TURNING_SECONDS + 5)
            draining.result()
            tiny.wait_until_replaced(*evicted)
    finally:
        tiny.kubectl("uncordon", nodes.doomed)

    assert nodes.doomed not in map(node_of, tiny.pods("executor") + tiny.pods("scheduler"))
    assert survivor < tiny.processes("executor")
