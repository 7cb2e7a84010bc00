"""An administrator checks what the operator's account can do to Secrets and pods that are not DIN's."""

import pytest

from e2e.kube import CommandError


@pytest.fixture
def as_operator(operator):
    return f"--as=system:serviceaccount:{operator.namespace}:din-operator"


def test_it_cannot_list_watch_or_delete_secrets(operator, as_operator):
    rights = operator("auth", "can-i", "--list", as_operator).splitlines()
    (verbs,) = (line.rpartition("[")[2] for line in rights if line.startswith(("secrets", "*")))
    assert sorted(verbs.rstrip("]").split()) == ["create", "get", "update"]


def test_it_can_write_no_other_secret(kubectl, as_operator):
    kubectl("create", "secret", "generic", "shop-api-key", "--from-literal=api-key=theirs")
    theirs = kubectl("get", "secret/shop-api-key", "--output=json")
    with pytest.raises(CommandError, match="writes only networks' identities"):
        kubectl("replace", "--filename=-", as_operator, stdin=theirs)
    with pytest.raises(CommandError, match="writes only networks' identities"):
        kubectl("create", "secret", "generic", "another", as_operator)


def test_it_can_change_no_other_pod(hub, as_operator):
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "hub", "annotations": {"note": "x"}}}
    with pytest.raises(CommandError, match="only the metadata of its own pods"):
        hub.kubectl.apply(pod, "--server-side", "--dry-run=server", as_operator)
