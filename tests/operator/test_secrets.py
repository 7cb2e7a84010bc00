"""The Secrets that a network uses: which it may, and what happens when they change."""

from copy import deepcopy

import pytest

from din_operator.kinds import name_of, secret_data
from din_operator.names import USE_LABEL
from tests.operator.world import World, option, secret, uids

TLS = "kubernetes.io/tls"


def mounted_secrets(pod):
    return {each["secret"]["secretName"] for each in pod["spec"]["volumes"] if "secret" in each}


def test_only_schedulers_get_the_keys_and_an_edit_reaches_them_and_stays():
    world = World(stages=2)
    assert ("patch", "Pod") not in world.settle()
    assert mounted_secrets(world.schedulers[0]) == {"chat-adapter-list", "chat-api-key", "chat-identity"}
    assert [mounted_secrets(pod) for pod in world.executors] == [{"chat-identity"}] * 2

    keys = world.objects["Secret", "chat-api-key"]
    edited = deepcopy(world.put(keys | {"data": secret_data({"keys.yaml": b"[]"})}))
    assert world.settle() == [("patch", "Pod")]
    assert world.objects["Secret", "chat-api-key"] == edited

    world.delete(keys)
    assert world.settle() == [("store", "Secret"), ("patch", "Pod")]


@pytest.mark.parametrize("name", ["chat-api-key", "chat-identity", "chat-state"])
def test_a_strangers_secret_of_the_same_name_is_neither_written_nor_mounted(name):
    world = World()
    theirs = deepcopy(world.put(secret(name, {"api-key": b"theirs"}, labels={"din.dev/network": "chat"})))
    world.settle()
    assert (world.condition().reason, world.all("Pod")) == ("Refused", [])
    assert f"Secret {name} belongs to something else" in world.condition().message
    assert world.objects["Secret", name] == theirs

    world.delete(theirs)
    world.settle()
    assert world.condition().status == "True"


def test_keys_that_are_offered_are_used_and_not_adopted():
    world = World()
    own = deepcopy(world.put(secret("chat-api-key", {"api-key": b"mine"}, labels={USE_LABEL: "api-keys"})))
    world.settle()
    assert world.condition().status == "True"
    assert world.objects["Secret", "chat-api-key"] == own


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        (None, "CannotStart"),
        (secret("hub", {"token": b"hf_abc123\n"}), "Ready"),
        (secret("hub", {"token": b"a-password"}), "Refused"),
        (secret("hub", {"token": b"hf_abc\npassword"}), "Refused"),
        (secret("hub", {"other": b"hf_abc123"}), "Refused"),
        (secret("hub", {"token": b"a-password"}, labels={USE_LABEL: "api-keys"}), "Refused"),
        (secret("hub", {"token": b"a-mirrors"}, labels={USE_LABEL: "hub-token"}), "Ready"),
    ],
)
def test_only_a_hub_token_is_sent_to_the_hub(given, reason):
    world = World(model={"id": "org/model", "tokenSecret": {"name": "hub"}})
    if given:
        world.put(given)
    world.settle()
    assert (world.condition().reason, bool(world.all("Pod"))) == (reason, reason == "Ready")
    assert "password" not in world.condition().message


def test_https_waits_for_its_secret_while_the_old_scheduler_serves_and_then_follows_it():
    world = World(stages=2)
    world.settle()
    executors, schedulers = world.executor_uids, uids(world.schedulers)

    world.edit(tlsSecret={"name": "front"})
    world.settle()
    assert "kubectl create secret tls front" in world.condition().message
    world.put(secret("front", {}))
    world.settle()
    assert "not of type kubernetes.io/tls" in world.condition().message
    assert (uids(world.schedulers), world.condition("Serving").status) == (schedulers, "True")
    assert world.network.status.url == "http://chat.default.svc:8000/v1"

    certificate = world.put(secret("front", {}, TLS))
    world.starts = lambda pod: False
    world.settle()
    assert (len(world.schedulers), world.network.status.url) == (2, "http://chat.default.svc:8000/v1")
    world.starts = lambda pod: True
    world.settle()
    (scheduler,) = world.schedulers
    folders = {each["name"]: each["mountPath"] for each in scheduler["spec"]["containers"][0]["volumeMounts"]}
    assert option(scheduler, "tls-key") == f"{folders['tls']}/tls.key"
    assert name_of(certificate) in mounted_secrets(scheduler)
    assert (world.condition().status, world.executor_uids) == ("True", executors)
    assert world.network.status.url == "https://chat.default.svc:8000/v1"

    world.put(certificate | {"data": secret_data({"tls.crt": b"renewed"})})
    assert world.settle() == [("patch", "Pod")]


def test_the_url_stays_https_until_callers_reach_a_scheduler_without_tls():
    world = World(tlsSecret={"name": "front"})
    world.put(secret("front", {}, TLS))
    world.settle()
    world.starts, world.lingers = lambda pod: False, lambda pod: True
    world.edit(tlsSecret=None)
    world.settle()
    assert world.network.status.url.startswith("https://")
    world.starts = lambda pod: True
    world.settle()  # the old leader drains
    assert (len(world.schedulers), world.network.status.url) == (2, "http://chat.default.svc:8000/v1")
