"""What `spec.state` gives a network's scheduler, and the Valkey that the operator runs."""

import json
from copy import deepcopy

import pytest

from din.spec.quantity import GIB, parse_memory
from din.spec.state import PASSWORD_VARIABLE, SECRET_VARIABLE
from din_operator.kinds import name_of, secret_value
from din_operator.names import USE_LABEL, VALKEY_PORT
from tests.operator.reach import bystander, may_reach
from tests.operator.world import World, option, secret, uids

THEIRS = {"valkey": {"address": "cache:6379", "passwordSecret": {"name": "cache"}}}


@pytest.fixture
def world():
    world = World(stages=2, state={"valkey": {}})
    world.settle()
    return world


def container(pod):
    return pod["spec"]["containers"][0]


def value_of(world, pod, variable):
    (source,) = (
        each["valueFrom"]["secretKeyRef"] for each in container(pod)["env"] if each["name"] == variable
    )
    return secret_value(world.objects["Secret", source["name"]], source["key"]).decode()


def test_the_scheduler_requests_memory_for_the_embedded_store_alone(world):
    def requested(**state):
        world.edit(state=state)
        world.settle()
        return parse_memory(container(world.schedulers[0])["resources"]["requests"]["memory"])

    assert requested(size="1Gi") - GIB == requested(size="0") == requested(size="1Gi", valkey={})


def test_the_scheduler_finds_valkey_and_has_its_password(world):
    (scheduler,), (valkey,) = world.schedulers, world.valkeys
    address = json.loads(option(scheduler, "settings"))["state"]["valkey"]["address"]
    name = address.removesuffix(f".default.svc:{VALKEY_PORT}")
    assert world.objects["Service", name]["spec"]["selector"].items() <= valkey["metadata"]["labels"].items()

    password, stored = value_of(world, scheduler, PASSWORD_VARIABLE), world.objects["Secret", "chat-state"]
    assert secret_value(stored, "valkey.conf").decode() == f"requirepass {password}\n"
    assert password != value_of(world, scheduler, SECRET_VARIABLE)
    assert password not in json.dumps(world.all("Pod") + world.all("InferenceNetwork"))
    assert world.settle() == []


def test_only_the_networks_pods_reach_it(world):
    labels = world.executors[0]["metadata"]["labels"]
    strangers = [bystander("default", {}), bystander("elsewhere", labels)]
    sources = [*world.schedulers, *world.executors, *strangers]
    reached = [may_reach(world.all("NetworkPolicy"), each, *world.valkeys, VALKEY_PORT) for each in sources]
    assert reached == [True] * 3 + [False] * 2


def test_one_on_a_dead_node_is_replaced_and_the_network_serves_meanwhile(world):
    others = uids(world.schedulers + world.executors)
    world.lingers, world.starts = lambda pod: True, lambda pod: False
    world.delete(world.valkeys[0])
    world.settle()
    assert len(world.valkeys) == 2
    assert (world.condition().reason, world.condition("Serving").status) == ("Starting", "True")
    world.starts = lambda pod: True
    world.settle()
    assert (world.condition().reason, uids(world.schedulers + world.executors)) == ("Ready", others)


@pytest.mark.parametrize("state", [{}, {"valkey": {"address": "cache:6379"}}], ids=str)
def test_it_goes_when_it_is_not_wanted_and_no_executor_restarts(world, state):
    executors, stored = world.executor_uids, deepcopy(world.objects["Secret", "chat-state"])
    world.edit(state=state)
    world.settle()
    assert [name for _, name in world.objects if "valkey" in name] == []
    assert (world.executor_uids, world.objects["Secret", "chat-state"]) == (executors, stored)


@pytest.mark.parametrize("change", ["size", "secret"])
def test_valkey_and_its_scheduler_are_replaced_together(world, change):
    executors, before = world.executor_uids, uids(world.schedulers + world.valkeys)
    if change == "size":
        world.edit(state={"size": "1Gi", "valkey": {}})
    else:
        world.delete(world.objects["Secret", "chat-state"])
    world.settle()
    assert uids(world.all("Pod")) & (before | executors) == executors
    assert (len(world.valkeys), world.condition().status) == (1, "True")


def test_a_label_on_its_secret_replaces_nothing():
    world = World(state={"valkey": {}})
    world.settle()
    before, labelled = uids(world.all("Pod")), deepcopy(world.objects["Secret", "chat-state"])
    labelled["metadata"]["labels"]["backed-up"] = "yes"
    world.put(labelled)
    world.settle()
    assert uids(world.all("Pod")) == before


def test_a_password_must_be_offered_and_a_new_one_reaches_a_new_scheduler():
    world, offered = World(state=THEIRS), {USE_LABEL: "valkey-password"}
    world.settle()
    assert "kubectl create secret generic cache" in world.condition().message
    for given, advice in (
        (secret("cache", {"token": b"first"}), "kubectl label secret cache din.dev/use=valkey-password"),
        (secret("cache", {"other": b"first"}, labels=offered), "no password under the key token"),
    ):
        world.put(given)
        world.settle()
        assert (advice in world.condition().message, world.all("Pod")) == (True, [])

    schedulers = set()
    for password in ("first", "second"):
        world.put(secret("cache", {"token": password.encode()}, labels=offered))
        world.settle()
        assert value_of(world, *world.schedulers, PASSWORD_VARIABLE) == password
        schedulers |= set(map(name_of, world.schedulers))
    assert (len(schedulers), world.valkeys) == (2, [])
