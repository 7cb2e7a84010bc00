from dataclasses import replace
from datetime import timedelta
from itertools import pairwise, permutations

import pytest

from din.transport.certificates import Identity, flaw
from din.transport.identity import FILES
from din_operator.kinds import annotation, secret_data, secret_value
from din_operator.names import CHANGED_ANNOTATION, ROTATE_ANNOTATION, SECRETS_ANNOTATION
from din_operator.observe import new_identity
from din_operator.plan.rotation import LIFETIME, ROTATE_AFTER
from tests.operator.world import SETTINGS, World, uids

STEP = SETTINGS.rotation_step_seconds


@pytest.fixture
def world():
    world = World(stages=2)
    world.settle()
    return world


def stored(world):
    return world.objects["Secret", "chat-identity"]


def mounted(world):
    return Identity(*(secret_value(stored(world), field) for field in FILES))


def accept_each_other(world, *identities):
    pairs = permutations(identities, 2)
    return not any(flaw(replace(caller, trusted=callee.trusted), world.now) for caller, callee in pairs)


def ask(world, request):
    world.objects["InferenceNetwork", "chat"]["metadata"]["annotations"] = {ROTATE_ANNOTATION: request}


def phase_after(world, seconds):
    world.wait(seconds)
    world.settle()
    return world.network.status.authority.phase


@pytest.mark.parametrize("cause", ["age", "request"])
def test_pods_that_are_one_step_apart_accept_each_other_and_at_the_end_refuse_the_old(world, cause):
    pods, seen = uids(world.all("Pod")), [mounted(world)]
    world.wait(ROTATE_AFTER.total_seconds() - 1)
    assert world.settle() == []
    world.wait(1) if cause == "age" else ask(world, "now")

    for phase in ("Trusting", "Switching", "Settled"):
        stamps = {annotation(pod, SECRETS_ANNOTATION) for pod in world.all("Pod")}
        assert phase_after(world, 0) == phase
        assert stamps.isdisjoint(annotation(pod, SECRETS_ANNOTATION) for pod in world.all("Pod"))
        seen.append(mounted(world))
        world.wait(STEP - 1)
        assert world.settle() == []
        world.wait(1)

    assert all(accept_each_other(world, *pair) for pair in pairwise(seen))
    assert flaw(replace(seen[0], trusted=seen[-1].trusted), world.now)
    assert set(stored(world)["data"]) == set(FILES)
    assert world.settle() == []
    assert uids(world.all("Pod")) == pods


def test_a_request_during_a_rotation_waits_for_its_end_and_one_that_is_withdrawn_starts_none(world):
    ask(world, "first")
    world.settle()
    ask(world, "second")
    phases = [phase_after(world, STEP) for _ in range(5)]
    assert phases == ["Switching", "Trusting", "Switching", "Settled", "Settled"]
    ask(world, "")
    assert world.settle() == []


def test_the_only_private_keys_are_those_of_members_and_pods_get_the_one_in_use(world):
    ask(world, "now")
    world.settle()
    data = stored(world)["data"]
    assert {key for key in data if b"PRIVATE" in secret_value(stored(world), key)} == {
        "tls.key",
        "next-tls.key",
    }
    for pod in world.all("Pod"):
        (volume,) = (each["secret"] for each in pod["spec"]["volumes"] if each["name"] == "identity")
        assert [item["key"] for item in volume["items"]] == ["ca.crt", "tls.crt", "tls.key"]


def spoil(field, value):
    return lambda world: stored(world)["data"].update(secret_data({field: value(world)}))


def stranger(world):
    return new_identity(world.network, world.now)


MISHAPS = {
    "deleted": lambda world: world.delete(stored(world)),
    "emptied": lambda world: stored(world).pop("data"),
    "cut short": spoil("ca.crt", lambda world: mounted(world).trusted[:-40]),
    "another key": spoil("tls.key", lambda world: stranger(world).key),
    "another authority": spoil("ca.crt", lambda world: stranger(world).trusted),
    "one more authority": spoil("ca.crt", lambda world: mounted(world).trusted + stranger(world).trusted),
    "a bad successor": spoil("next-tls.crt", lambda world: b"junk"),
    "a bad date": lambda world: stored(world)["metadata"]["annotations"].update({CHANGED_ANNOTATION: "?"}),
    "disowned": lambda world: stored(world)["metadata"].pop("ownerReferences"),
    "expired": lambda world: world.wait(LIFETIME.total_seconds()),
}


@pytest.mark.parametrize("is_rotating", [False, True])
@pytest.mark.parametrize("mishap", MISHAPS)
def test_it_recovers_without_a_new_pod(world, mishap, is_rotating):
    if is_rotating:
        ask(world, "now")
        world.settle()
    pods = uids(world.all("Pod"))
    MISHAPS[mishap](world)
    world.settle()
    assert flaw(mounted(world), world.now) is None
    assert [phase_after(world, STEP) for _ in range(3)][-1] == "Settled"
    assert mounted(world).trusted.count(b"BEGIN") == 1
    assert uids(world.all("Pod")) == pods


def test_a_certificate_that_expires_in_a_rotation_gives_way_to_the_one_that_pods_already_trust(world):
    assert phase_after(world, (LIFETIME - timedelta(seconds=10)).total_seconds()) == "Trusting"
    trusted = mounted(world).trusted
    assert phase_after(world, 10) == "Switching"
    assert flaw(replace(mounted(world), trusted=trusted), world.now) is None


@pytest.mark.parametrize("is_spoiled", [False, True])
def test_while_a_rotation_is_refused_only_changed_keys_are_delivered(world, is_spoiled):
    world.stores = lambda secret: False
    world.put(stored(world) | {"data": {}}) if is_spoiled else ask(world, "now")
    assert ("patch", "Pod") not in world.settle()

    before = annotation(world.schedulers[0], SECRETS_ANNOTATION)
    world.put(world.objects["Secret", "chat-api-key"] | {"data": secret_data({"api-key": b"another"})})
    assert world.settle().count(("patch", "Pod")) == 1
    assert annotation(world.schedulers[0], SECRETS_ANNOTATION) != before
