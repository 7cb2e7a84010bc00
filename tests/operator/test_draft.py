import json

import pytest

from din.spec.quantity import GIB, parse_memory
from din.transport.drafts import DraftDescription
from tests.operator.test_adapters import add_claim, storage
from tests.operator.world import PROFILE, World, option, secret

SMALL = {"id": "org/small"}


def on_volume(path, **more):
    return {"path": path, "volume": {"persistentVolumeClaim": {"claimName": "models"}, **more}}


def container_of(world):
    [pod] = world.schedulers
    [container] = pod["spec"]["containers"]
    return container


def test_a_draft_replaces_only_the_scheduler_which_asks_for_its_room():
    world = World()
    world.settle()
    executors, before = world.executor_uids, container_of(world)["resources"]["requests"]
    for draft, memory, cpu in [({}, 2, "100m"), ({"memory": "3Gi", "cpu": 2}, 3, "2100m")]:
        world.edit(draft={"model": SMALL, **draft})
        world.settle()
        requests = container_of(world)["resources"]["requests"]
        assert parse_memory(requests["memory"]) - parse_memory(before["memory"]) == memory * GIB
        assert (requests["cpu"], world.executor_uids) == (cpu, executors)
        told = json.loads(option(world.schedulers[0], "settings"))["draft"]
        assert (told["model"], told["memory"]) == (SMALL, f"{memory}Gi")


def test_its_token_goes_to_the_scheduler_alone():
    world = World(draft={"model": SMALL | {"tokenSecret": {"name": "hub"}}})
    world.settle()
    assert 'secret "hub" not found' in world.condition().message
    assert "draft" not in option(world.schedulers[0], "settings")
    world.put(secret("hub", {"token": b"hf_abc"}))
    world.settle()
    variables = {each["name"]: each for each in container_of(world)["env"]}
    assert variables["DIN_DRAFT_HF_TOKEN"]["valueFrom"]["secretKeyRef"]["name"] == "hub"
    assert "HF_TOKEN" not in variables
    assert world.executors
    assert "secretKeyRef" not in json.dumps(world.executors)


def test_its_volume_is_mounted_apart_from_the_models():
    world = World(model=on_volume("/models"), draft={"model": on_volume("/models/small")})
    world.hub["/models"] = PROFILE
    world.settle()
    assert world.condition().reason == "Refused"
    assert "draft" not in json.dumps(world.schedulers)
    assert "spec.draft.model.path must lie apart" in world.condition().message
    world.edit(draft={"model": on_volume("/data/small", subPath="small")})
    world.settle()
    mount = {"name": "draft", "mountPath": "/data/small", "readOnly": True, "subPath": "small"}
    assert mount in container_of(world)["volumeMounts"]
    assert {"model", "draft"} <= {each["name"] for each in world.schedulers[0]["spec"]["volumes"]}


@pytest.mark.parametrize(
    ("state", "error", "reason"),
    [
        ("refused", "the draft org/small has another vocabulary", "Refused"),
        ("failed", "the draft org/small cannot be used", "ModelUnavailable"),
        ("loading", "", "Loading"),
        ("ready", "", "Ready"),
    ],
)
def test_the_network_serves_whatever_becomes_of_its_draft(state, error, reason):
    world = World(draft={"model": SMALL})
    world.said = {"draft": DraftDescription(model="org/small", state=state, error=error)}
    world.settle()
    assert (world.condition().reason, world.condition("Serving").status) == (reason, "True")
    assert error in world.condition().message


def test_a_draft_that_learns_requests_more_and_takes_its_learning_along_if_it_is_refused():
    world = World(draft={"model": SMALL | {"tokenSecret": {"name": "hub"}}}, learning={}, storage=storage())
    add_claim(world)
    assert "learning" not in json.loads(option(world.schedulers[0], "settings"))
    before = parse_memory(container_of(world)["resources"]["requests"]["memory"])
    world.put(secret("hub", {"token": b"hf_abc"}))
    world.settle()
    assert json.loads(option(world.schedulers[0], "settings"))["draft"]["memory"] == "3Gi"
    assert parse_memory(container_of(world)["resources"]["requests"]["memory"]) == before + 3 * GIB
