"""How long a scheduler pod that is asked to stop holds its SIGTERM back."""

import socket
from types import SimpleNamespace

import pytest
import urllib3
from kubernetes import client

from din.scheduling import lease
from din.spec.resources import RELIEVED_ANNOTATION

ME = socket.gethostname()


def held(holder=ME, relieved=None):
    metadata = client.V1ObjectMeta(annotations=relieved and {RELIEVED_ANNOTATION: relieved})
    return client.V1Lease(metadata=metadata, spec=client.V1LeaseSpec(holder_identity=holder))


@pytest.fixture
def linger(monkeypatch, tmp_path):
    """Runs it against these answers of the API server, and returns those that it did not ask for."""

    def run(answers, seconds=3600):
        def read(*_, **__):
            if isinstance(answer := answers.pop(0), Exception):
                raise answer
            return answer

        (tmp_path / "namespace").write_text("default")
        monkeypatch.setattr(lease, "NAMESPACE_FILE", tmp_path / "namespace")
        monkeypatch.setattr(lease, "POLL_SECONDS", 0)
        monkeypatch.setattr(lease.config, "load_incluster_config", lambda: None)
        monkeypatch.setattr(client, "CoordinationV1Api", lambda: SimpleNamespace(read_namespaced_lease=read))
        lease.Lease("chat").await_relief(seconds)
        return answers

    return run


@pytest.mark.parametrize(
    "end",
    [
        held(relieved=ME),
        held("another"),
        held(None),
        *(client.ApiException(status) for status in (401, 403, 404)),
    ],
)
def test_it_stays_until_it_is_relieved_or_has_nothing_to_lead(linger, end):
    outages = [client.ApiException(503), urllib3.exceptions.TimeoutError()]
    assert linger([held(), held(relieved="an earlier one"), *outages, end]) == []


def test_it_stays_no_longer_than_its_time(linger):
    assert linger([held(), "never asked for"], seconds=0) == ["never asked for"]
