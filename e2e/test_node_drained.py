"""An administrator drains the node that has a stage's only executor and the only scheduler."""

from e2e.kube import node_of
from e2e.traffic import unharmed_traffic


def test_no_request_is_lost(tiny, nodes):
    tiny.arrange(nodes, scheduler=nodes.doomed, stages=[nodes.safe, nodes.doomed])
    evicted, survivor = [tiny.leader(), tiny.stage(1)], tiny.processes("executor", but=[tiny.stage(1)])

    try:
        with unharmed_traffic(tiny):
            tiny.kubectl("drain", nodes.doomed, "--ignore-daemonsets", "--delete-emptydir-data")
            tiny.wait_until_replaced(*evicted)
    finally:
        tiny.kubectl("uncordon", nodes.doomed)

    assert nodes.doomed not in map(node_of, tiny.pods("executor") + tiny.pods("scheduler"))
    assert survivor < tiny.processes("executor")
