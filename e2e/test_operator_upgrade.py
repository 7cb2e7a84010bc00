"""The operator is upgraded, and so restarted, under a running network."""

import time

import pytest

from din_operator.plan.changes import RESYNC_SECONDS
from e2e.kube import ROOT, eventually, name_of, run

pytestmark = pytest.mark.long


def test_it_restarts_nothing_and_writes_nothing(tiny, operator):
    def versions():
        kinds = "din,shardgroups,services,secrets,networkpolicies"
        return {
            body["metadata"]["uid"]: body["metadata"]["resourceVersion"] for body in tiny.kubectl.items(kinds)
        }

    before = tiny.processes(), versions()
    old = set(map(name_of, operator.items("pods")))

    changes = [
        "--set=operator.resources.requests.cpu=60m",
        "--set=runtime.cudaImage=localhost/din-cuda:absent-too",
    ]
    run(
        "helm",
        "upgrade",
        "din",
        ROOT / "charts/din",
        "-n",
        operator.namespace,
        "--reuse-values",
        "--wait",
        *changes,
    )
    (new,) = eventually(lambda: set(map(name_of, operator.items("pods"))) - old)
    time.sleep(RESYNC_SECONDS + 2)  # its first pass and a resync

    assert (tiny.processes(), versions()) == before
    assert tiny.kubectl.namespace not in operator(
        "logs", new
    )  # it logs every write, also one that changes nothing
