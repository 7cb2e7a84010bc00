"""A network's certificate authority is replaced under traffic: step by step, and then all at once."""

import secrets

import pytest

from e2e.kube import eventually, name_of
from e2e.traffic import unharmed_traffic

pytestmark = pytest.mark.long


def mounted_authorities(network):
    pods = network.pods("scheduler") + network.pods("executor")
    return {network.kubectl("exec", name_of(pod), "--", "cat", "/etc/din/identity/ca.crt") for pod in pods}


def phase(network):
    return network.kubectl.get(network.target)["status"]["authority"]["phase"]


def wait_until_only_a_new_one_is_trusted(network, old):
    def has_arrived():
        new = network.kubectl.secret(f"{network.name}-identity")["ca.crt"]
        return old not in new and mounted_authorities(network) == {new}

    eventually(has_arrived, timeout=30)


def replace_stage(network, index):
    """Open connections prove little. A new pod knows only the new authority, and the others must too."""
    pod = network.stage(index)
    others = network.processes(but=[pod])
    network.kubectl("delete", "pod", name_of(pod), "--wait=false")
    network.wait_until_replaced(pod)
    network.kubectl("wait", "--for=delete", f"pod/{name_of(pod)}", "--timeout=60s")
    assert network.processes(but=[network.stage(index)]) == others


def test_a_rotation_restarts_nothing_and_fails_no_request(tiny):
    processes, (old,) = tiny.processes(), mounted_authorities(tiny)
    with unharmed_traffic(tiny):
        tiny.kubectl("annotate", tiny.target, f"din.dev/rotate-ca={secrets.token_hex(4)}", "--overwrite")
        for expected in ("Trusting", "Switching", "Settled"):
            eventually(lambda expected=expected: phase(tiny) == expected, timeout=60)
        wait_until_only_a_new_one_is_trusted(tiny, old)
        assert tiny.processes() == processes
        replace_stage(tiny, 1)


def test_so_does_deleting_its_secret(tiny):
    processes, (old,) = tiny.processes(), mounted_authorities(tiny)
    with unharmed_traffic(tiny):
        tiny.kubectl("delete", "secret/tiny-identity")
        tiny.hurry()
        wait_until_only_a_new_one_is_trusted(tiny, old)
        assert tiny.processes() == processes
        replace_stage(tiny, 0)
