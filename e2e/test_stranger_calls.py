"""A pod that is no part of a network calls its gRPC ports."""

import json
import os

import pytest

from din_operator.names import EXECUTOR_PORT, HTTP_PORT, PROBE_PORT, SCHEDULER_PORT
from e2e.hub import pod_script
from e2e.kube import eventually
from tests.operator.reach import may_reach

METHODS = ("Register", "Forward", "Describe", "Health")


@pytest.fixture
def call(tiny):
    """From a pod whose label gets it past the NetworkPolicies, so that only TLS stands in its way."""
    container = {
        "name": "stranger",
        "image": os.environ["E2E_OPERATOR_IMAGE"],
        "command": ["sleep", "infinity"],
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "runAsNonRoot": True,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    metadata = {"name": "stranger", "labels": {"din.dev/network": tiny.name}}
    spec = {"containers": [container], "terminationGracePeriodSeconds": 0}
    tiny.kubectl.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})

    def call(addresses, files, methods=METHODS):
        calls = [
            files | {"address": address, "method": method} for address in addresses for method in methods
        ]
        command = ("python", "-c", pod_script("call_grpc.py"))
        return set(
            json.loads(tiny.kubectl("exec", "-i", "stranger", "--", *command, stdin=json.dumps(calls)))
        )

    try:
        tiny.kubectl("wait", "--for=condition=Ready", "pod/stranger", "--timeout=60s")
        yield call
    finally:
        tiny.kubectl("delete", "pod/stranger")


def address(pod, port):
    return f"{pod['status']['podIP']}:{port}"


def test_it_cannot_register_forward_or_describe(tiny, call, network_named):
    namesake = network_named(tiny.name)  # in another namespace
    namesake.apply(image="localhost/din-cpu:absent")  # only its certificate is needed
    theirs = eventually(lambda: namesake.kubectl.secret("tiny-identity"))
    ours = tiny.kubectl.secret("tiny-identity")
    scheduler, executor = tiny.leader(), tiny.stage(0)
    both = [address(scheduler, SCHEDULER_PORT), address(executor, EXECUTOR_PORT)]

    assert call(both, ours, ["Health"]) == call(both[:1], ours, ["Describe"]) == {"OK"}
    # It is willing to trust them, so it is they who refuse.
    trust = {"ca.crt": ours["ca.crt"]}
    for files in ({}, trust, theirs | trust):
        assert call(both, files) == {"UNAVAILABLE"}
    assert call([address(pod, PROBE_PORT) for pod in (scheduler, executor)], {}) == {"UNIMPLEMENTED"}


def test_the_policies_admit_the_real_pods_and_no_others(tiny, operator, hub):
    """The cluster need not enforce them, so they are evaluated here."""
    policies, ports = tiny.kubectl.items("networkpolicies"), (HTTP_PORT, SCHEDULER_PORT, EXECUTOR_PORT)
    scheduler, first, second = tiny.leader(), tiny.stage(0), tiny.stage(1)
    stranger, operator_pod = hub.kubectl.get("pod/hub"), operator.items("pods")[0]

    def open_ports(source, target):
        return [port for port in ports if may_reach(policies, source, target, port)]

    assert (open_ports(stranger, scheduler), open_ports(stranger, first)) == ([HTTP_PORT], [])
    assert open_ports(operator_pod, scheduler) == open_ports(first, scheduler) == [HTTP_PORT, SCHEDULER_PORT]
    assert open_ports(scheduler, first) == open_ports(first, second) == [EXECUTOR_PORT]
