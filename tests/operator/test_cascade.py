"""How the operator links a network to a larger one, and which Secrets it lets a cascade send."""

import json

import pytest

from din.access.keys import Keyring
from din.spec.resources import InferenceNetwork
from din_operator import names
from din_operator.kinds import NETWORK, secret_value
from din_operator.manifests.policies import network_policies
from din_operator.plan.changes import RESYNC_SECONDS
from tests.operator.reach import bystander, may_reach
from tests.operator.world import World, secret, uids

ADMIN_KEY = "the-large-networks-admin-key"
CLOUD = {"url": "https://api.example.com/v1", "keySecret": {"name": "cloud"}}


def add_network(world, name, key=ADMIN_KEY, **spec):
    metadata = {"name": name, "uid": f"uid-of-{name}"}
    body = NETWORK.header | {"metadata": metadata, "spec": {"model": {"id": "org/other"}} | spec}
    world.other_networks.append(network := InferenceNetwork.model_validate(body))
    world.put(secret(f"{name}-api-key", {"api-key": key.encode()}, labels={names.USE_LABEL: "api-keys"}))
    world.settle()
    return network


def link(world):
    stored = world.objects["Secret", "chat-cascade-link"]
    return {name: secret_value(stored, name).decode() for name in stored["data"]}


def offer(world, url, value=b"sk-1"):
    body = secret("cloud", {"token": value})
    body["metadata"]["annotations"] = {names.CASCADE_URL_ANNOTATION: url}
    world.put(body)
    world.settle()


@pytest.fixture
def world():
    world = World(stages=1, cascade={"network": "large"})
    world.settle()
    return world


def test_it_serves_alone_until_the_larger_network_is_there(world):
    assert (world.condition().reason, world.condition("Serving").status) == ("NetworkNotFound", "True")
    assert link(world) == {}
    before = uids(world.all("Pod"))

    add_network(world, "large")
    assert world.condition().reason == "Ready"
    assert link(world)["url"] == "http://large.default.svc:8000/v1"
    assert uids(world.all("Pod")) == before
    assert world.settle() == []


def test_a_missing_link_is_not_polled_for_and_hides_no_fault(world):
    assert world.pass_over_network().again_in == RESYNC_SECONDS
    world.edit(model={"id": "org/missing"})
    world.settle()
    assert world.condition().reason == "ModelUnavailable"


def test_its_key_is_no_admins_and_follows_the_larger_networks(world):
    add_network(world, "large")
    key = link(world)["key"].encode()
    caller = Keyring(ADMIN_KEY, None).find(key)
    assert (caller.name, caller.key.admin) == ("cascade@chat", False)
    assert not Keyring(ADMIN_KEY, None).find(key.replace(b"@chat", b"@other"))
    assert ADMIN_KEY not in json.dumps(link(world))
    assert "large-api-key" not in json.dumps(world.all("Pod"))

    add_network(world, "large", key="another\n")
    assert not Keyring("another", None).find(key)
    assert Keyring("another", None).find(link(world)["key"].encode())


def test_only_its_schedulers_get_past_the_charts_policy_and_only_while_it_cascades(world):
    world.settings = world.settings.model_copy(
        update={"http_from": [{"podSelector": {"matchLabels": {"app": "gateway"}}}]}
    )
    theirs = network_policies(add_network(world, "large"), world.settings, False)
    target = bystander("default", names.scheduler_labels("large", "release"))

    def reaches(pod, port=names.HTTP_PORT):
        return may_reach(world.all("NetworkPolicy") + theirs, pod, target, port)

    assert reaches(world.schedulers[0])
    assert not reaches(world.schedulers[0], names.SCHEDULER_PORT)
    assert not reaches(world.executors[0])
    world.edit(cascade=None)
    world.settle()
    assert not reaches(world.schedulers[0])
    assert link(world) == {}


def test_of_a_larger_network_with_https_only_its_own_certificate_is_trusted(world):
    own, issuer = (f"-----BEGIN CERTIFICATE-----\n{each}\n-----END CERTIFICATE-----" for each in "AB")
    world.put(secret("site", {"tls.crt": f"{own}\n{issuer}\n".encode(), "tls.key": b"private"}))
    add_network(world, "large", tlsSecret={"name": "site"})
    assert link(world) | {"key": ""} == {
        "url": "https://large.default.svc:8000/v1",
        "key": "",
        "tls.crt": own,
    }


@pytest.mark.parametrize("others", [[], ["large"], ["large", "huge"]])
def test_a_cycle_is_named_and_gets_no_link(world, others):
    cycle = ["chat", *others, "chat"]
    world.edit(cascade={"network": cycle[1]})
    for name, following in zip(others, cycle[2:], strict=True):
        add_network(world, name, cascade={"network": following})
    world.settle()
    assert world.condition().reason == "Refused"
    assert " -> ".join(cycle) in world.condition().message
    assert link(world) == {}
    assert world.condition("Serving").status == "True"


def test_a_cycle_further_on_is_not_its_own(world):
    add_network(world, "large", cascade={"network": "large"})
    assert world.condition().reason == "Ready"


def test_a_strangers_secret_is_neither_mounted_nor_overwritten():
    world = World(stages=1, cascade={"network": "large"})
    world.put(secret("chat-cascade-link", {"key": b"theirs"}))
    add_network(world, "large")
    assert "belongs to something else" in world.condition().message
    assert (world.condition("Serving").status, link(world)) == ("True", {"key": "theirs"})
    assert "chat-cascade-link" not in json.dumps(world.schedulers)


def test_a_key_goes_only_to_the_url_that_its_owner_named():
    world = World(stages=1, cascade=CLOUD)
    world.settle()
    assert world.condition().reason == "CannotStart"
    offer(world, "https://elsewhere.example.com/v1")
    assert f"{names.CASCADE_URL_ANNOTATION}={CLOUD['url']}" in world.condition().message
    assert (link(world), world.condition("Serving").status) == ({}, "True")

    before = uids(world.all("Pod"))
    offer(world, CLOUD["url"], b"\xef\xbb\xbfsk-2\r\n")
    assert (world.condition().reason, link(world)) == ("Ready", {"url": CLOUD["url"], "key": "sk-2"})
    assert uids(world.all("Pod")) == before
    assert '"cloud"' not in json.dumps(world.all("Pod"))


@pytest.mark.parametrize(
    "withdraw",
    [
        lambda world: offer(world, "https://elsewhere.example.com/v1", b"their-key"),
        lambda world: offer(world, CLOUD["url"], b"two\nlines"),
        lambda world: world.delete(world.objects["Secret", "cloud"]),
        lambda world: world.allow(cascade_hosts=[]),
    ],
)
def test_an_objection_ends_the_link_but_not_the_small_model(withdraw):
    world = World(stages=1, cascade=CLOUD)
    offer(world, CLOUD["url"])
    withdraw(world)
    world.settle()
    assert (link(world), world.condition().status) == ({}, "False")
    world.delete(world.schedulers[0])
    world.settle()
    assert world.condition("Serving").status == "True"


@pytest.mark.parametrize(
    ("url", "reason"),
    [("https://API.example.com:8443/v1", "Ready"), ("https://other.test/.example.com/v1", "Refused")],
)
def test_the_chart_can_narrow_the_hosts(url, reason):
    world = World(stages=1, cascade={"url": url})
    world.allow(cascade_hosts=["*.example.com"])
    world.settle()
    assert world.condition().reason == reason
