"""A network sleeps, wakes for a request, grows for a burst in which its Valkey dies, and shrinks again."""

import json
import random

import pytest

from e2e.kube import CommandError, eventually, is_ready, name_of
from e2e.traffic import repeating, unharmed_traffic

pytestmark = pytest.mark.long

AUTOSCALING = {"minReplicas": 0, "maxReplicas": 2, "queueSeconds": 0.3, "scaleDownSeconds": 3}
BURST_CALLERS = 20  # ten times the usual two


def send_new_prompts(client, _):
    """Enough that a queue stands, however fast the machine is."""
    prompts = [random.choices(range(10, 300), k=400) for _ in range(8)]
    assert len(client.completions.create(model="", prompt=prompts, max_tokens=1).choices) == len(prompts)


def keys_in_valkey(network, password):
    """From the running one, with the first word of the server's answer."""
    pod = next(filter(is_ready, network.pods("valkey")), None)
    assert pod
    command = ["env", *([f"REDISCLI_AUTH={password}"] if password else []), "valkey-cli", "dbsize"]
    return network.kubectl("exec", name_of(pod), "--", *command).split()[0]


def test_no_request_fails(network_named):
    def scale():
        return json.loads(kubectl("get", network.target, "--subresource=scale", "--output=json"))["status"]

    def status():
        return kubectl.get(network.target)["status"]

    network = network_named("bursty")
    kubectl = network.kubectl
    network.apply(stages=1, autoscaling=AUTOSCALING, state={"size": "64Mi", "valkey": {}})
    network.wait_until_asleep()
    assert network.health() == 200
    with pytest.raises(CommandError, match="autoscaling sets the copies"):
        kubectl("scale", network.target, "--replicas=2")
    assert keys_in_valkey(network, password=None) == "NOAUTH"
    password = kubectl.secret("bursty-state")["valkey-password"]

    with unharmed_traffic(network):  # whose first request wakes it
        with repeating(network, BURST_CALLERS, send_new_prompts):
            eventually(lambda: int(keys_in_valkey(network, password)))
            kubectl("delete", "pods", "--selector=app.kubernetes.io/component=valkey", "--now")
            eventually(
                lambda: status()["readyReplicas"] == len(kubectl.items("pods", scale()["selector"])) == 2
            )
            eventually(lambda: int(keys_in_valkey(network, password)))
        eventually(lambda: status()["autoscaling"]["replicas"] == len(network.pods("executor")) == 1)
    network.wait_until_asleep()

    events = kubectl("events", "--for", network.target)
    assert [step for step in ("0 to 1", "1 to 2", "2 to 1", "1 to 0") if step not in events] == []
