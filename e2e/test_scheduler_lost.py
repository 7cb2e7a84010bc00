"""The scheduler that leads is lost. Its open requests go with it; its executors do not."""

import signal

from e2e.kube import eventually, is_ready, name_of
from e2e.traffic import texts


def test_one_that_restarts_takes_its_executors_back(tiny, nodes):
    executors, expected, ((name, restarts),) = (
        tiny.processes("executor"),
        texts(tiny),
        tiny.processes("scheduler"),
    )

    nodes.signal(tiny.leader(), signal.SIGKILL)
    eventually(lambda: tiny.processes("scheduler") == {(name, restarts + 1)} and tiny.health() == 200)

    assert (texts(tiny), tiny.processes("executor")) == (expected, executors)


def test_of_two_the_other_takes_over_from_one_that_falls_silent(tiny, nodes):
    tiny.edit(schedulers=2)
    tiny.wait_until_ready()
    executors, expected = tiny.processes("executor"), texts(tiny)
    standby, leader = sorted(tiny.pods("scheduler"), key=is_ready)
    assert not is_ready(standby)

    nodes.signal(leader, signal.SIGSTOP)
    eventually(lambda: name_of(tiny.leader()) == name_of(standby) and tiny.health() == 200)

    (lease,) = tiny.kubectl.items("leases")
    assert lease["spec"]["holderIdentity"] == name_of(standby)
    assert (texts(tiny), tiny.processes("executor")) == (expected, executors)
    tiny.wait_until_ready()


def test_its_account_can_use_its_own_lease_and_no_other(tiny):
    account = tiny.leader()["spec"]["serviceAccountName"]
    rights = tiny.kubectl(
        "auth", "can-i", "--list", "--as", f"system:serviceaccount:{tiny.kubectl.namespace}:{account}"
    )
    granted = [line.split() for line in rights.splitlines()[1:] if not line.startswith((" ", "selfsubject"))]
    assert granted == [["leases.coordination.k8s.io", "[]", f"[{account}]", "[get", "update]"]]
