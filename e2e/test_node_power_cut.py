"""A node loses power. Its pod stays Terminating, since nothing is left there to confirm its end."""

from e2e.kube import name_of, node_of
from e2e.nodes import needs_power_switch
from e2e.traffic import unharmed_traffic


@needs_power_switch
def test_its_executor_is_replaced_without_waiting_and_removed_when_the_node_returns(tiny, nodes):
    tiny.arrange(nodes, scheduler=nodes.safe, stages=[nodes.safe, nodes.doomed])
    victim = tiny.stage(1)
    others = tiny.processes(but=[victim])

    with unharmed_traffic(tiny):
        with nodes.power_cut(nodes.doomed):
            tiny.wait_until_replaced(victim)
            # Kubernetes' own eviction would have left it its whole grace period.
            assert tiny.kubectl.get("pod", name_of(victim))["metadata"]["deletionGracePeriodSeconds"] == 1
        tiny.kubectl("wait", "--for=delete", f"pod/{name_of(victim)}", "--timeout=120s")

    assert node_of(tiny.stage(1)) != nodes.doomed
    assert tiny.processes(but=[tiny.stage(1)]) == others
