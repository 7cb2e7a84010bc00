"""How the operator delivers spec.adapters, and whom it gives the storage."""

import pytest

from din.spec.adapters import AdapterOrders, AdapterStatus
from din_operator import names
from din_operator.kinds import CLAIM, annotation, label, name_of, secret_value
from tests.operator.world import World, option, secret, uids

SQL, LEGAL = {"name": "sql", "id": "org/sql"}, {"name": "legal", "path": "/storage/legal"}


def storage(name="din-storage"):
    return {"persistentVolumeClaim": {"claimName": name}}


def add_claim(world, mode="ReadWriteOnce", name="din-storage"):
    world.put(CLAIM.header | {"metadata": {"name": name}, "spec": {"accessModes": [mode]}})
    world.settle()


def orders_of(world, pod):
    file = option(pod, "adapters-file").rpartition("/")[2]
    return AdapterOrders.model_validate_json(secret_value(world.objects["Secret", "chat-adapter-list"], file))


def report(world, state, **fields):
    fields = {"name": "sql", "origin": "spec", "source": "org/sql"} | fields
    world.said = {"adapters": [AdapterStatus(state=state, **fields)]}
    world.settle()


@pytest.fixture
def world():
    world = World(stages=1, storage=storage())
    add_claim(world)
    assert world.condition().reason == "Ready"
    return world


def test_a_change_of_adapters_reaches_the_scheduler_and_restarts_no_pod(world):
    before, [scheduler] = uids(world.all("Pod")), world.schedulers
    stamp = annotation(scheduler, names.SECRETS_ANNOTATION)
    world.edit(adapters=[SQL])
    world.settle()
    orders = orders_of(world, scheduler)
    assert ([each.source for each in orders.adapters], orders.within) == (["org/sql"], ["/storage"])
    assert annotation(scheduler, names.SECRETS_ANNOTATION) != stamp
    assert world.condition().reason == "Loading"
    report(world, "ready", version="1")
    assert (world.condition().reason, world.network.status.adapters[0].version) == ("Ready", "1")
    assert uids(world.all("Pod")) == before and world.settle() == []


def test_a_bad_adapter_or_volume_shows_in_ready_and_not_in_serving(world):
    world.edit(adapters=[SQL])
    report(world, "failed", version="1", error="it is damaged; mend that")
    assert (world.condition().reason, world.condition("Serving").status) == ("AdapterUnavailable", "True")
    assert (
        world.condition().message == "the adapter sql (its former version serves): it is damaged; mend that"
    )
    world.edit(adapters=[SQL | {"revision": "v2"}])
    world.settle()
    assert world.condition().reason == "Loading"
    world.said = {"storage_error": "cannot write"}
    world.settle()
    assert world.condition().reason == "StorageUnavailable"


@pytest.mark.parametrize("change", [{"model": {"id": "org/other"}}, {"dtype": "float32"}])
def test_in_a_rollout_the_storage_follows_the_callers(world, change):
    world.edit(adapters=[SQL])
    world.settle()
    [old] = world.schedulers
    world.starts = lambda pod: label(pod, names.COMPONENT_LABEL) == "scheduler"
    world.edit(adapters=[LEGAL], **change)
    world.settle()
    [new] = [pod for pod in world.schedulers if pod is not old]
    assert (orders_of(world, old).has_storage, orders_of(world, new).has_storage) == (True, False)
    assert orders_of(world, old).adapters[0].name == ("sql" if "model" in change else "legal")
    assert orders_of(world, new).adapters[0].name == "legal"

    world.starts, world.lingers = lambda pod: True, lambda pod: pod is old
    world.settle()
    assert (orders_of(world, old).has_storage, orders_of(world, new).has_storage) == (False, True)


def test_callers_stay_until_the_new_scheduler_has_their_adapters(world):
    world.edit(adapters=[SQL])
    report(world, "ready", version="1")
    [old] = world.schedulers
    world.said_by = {name_of(old): world.said}
    world.edit(dtype="float32")
    report(world, "failed", error="the Hub is down")
    assert orders_of(world, old).has_storage
    assert world.condition().message == "the adapter sql: the Hub is down"
    report(world, "ready", version="1")
    assert world.condition().reason == "Ready" and old not in world.schedulers


@pytest.mark.parametrize(("mode", "together"), [("ReadWriteOnce", True), ("ReadWriteMany", False)])
def test_only_schedulers_mount_it_and_share_a_node_if_they_must(mode, together):
    world = World(stages=1, schedulers=2)
    world.settle()
    executors = world.executor_uids
    world.edit(storage=storage())
    add_claim(world, mode)
    assert world.executor_uids == executors and len(world.schedulers) == 2
    assert not any("din-storage" in str(pod) for pod in world.executors)
    for pod in world.schedulers:
        spec = pod["spec"]
        mount = {"name": "storage", "mountPath": option(pod, "storage"), "subPath": "chat"}
        assert mount in spec["containers"][0]["volumeMounts"]
        assert spec["securityContext"]["fsGroup"] == 65532
        terms = [term for terms in spec["affinity"].get("podAffinity", {}).values() for term in terms]
        # The first pod can be placed only if it matches its own term.
        own = pod["metadata"]["labels"].items()
        assert [term["labelSelector"]["matchLabels"].items() <= own for term in terms] == [True] * together


@pytest.mark.parametrize(
    ("name", "mode", "further", "message"),
    [
        ("team-adapters", "ReadWriteOnce", {}, "runtime.allow.storageClaims"),
        ("other-din-storage", "ReadWriteOncePod", {}, "must be ReadWriteOnce or ReadWriteMany"),
        (
            "weights-din-storage",
            "ReadWriteMany",
            {"weightCache": storage("weights-din-storage")},
            "of its own",
        ),
        ("absent-din-storage", None, {}, "not found; create it"),
    ],
)
def test_a_claim_that_is_refused_harms_nothing(world, name, mode, further, message):
    before = uids(world.all("Pod"))
    world.edit(storage=storage(name), **further)
    if mode:
        add_claim(world, mode, name)
    world.settle()
    assert message in world.condition().message
    assert uids(world.all("Pod")) == before


def test_a_strangers_secret_is_neither_mounted_nor_overwritten():
    world = World(stages=1)
    theirs = world.put(secret("chat-adapter-list", {"password": b"theirs"}))
    world.settle()
    assert (world.condition().reason, world.schedulers) == ("Refused", [])
    assert world.objects["Secret", "chat-adapter-list"] == theirs
