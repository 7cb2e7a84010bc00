"""A mistake that shows in the manifest is refused by `kubectl apply`."""

import pytest

from e2e.kube import ROOT, CommandError
from e2e.network import manifest

MODEL = {"model": {"id": "org/model"}}
SCALED = MODEL | {"autoscaling": {"maxReplicas": 2}}
VOLUME = {"persistentVolumeClaim": {"claimName": "models"}}
GROUP = {"network": "chat", "layerStart": 0, "layerEnd": 3}


@pytest.mark.parametrize(
    ("name", "spec", "message"),
    [
        ("chat", MODEL | {"stagse": 2}, 'unknown field "spec.stagse"'),
        ("chat", MODEL | {"adapters": [{"name": "a"}]}, "exactly one of id and path"),
        ("chat", MODEL | {"adapters": [{"name": "../a", "id": "org/a"}]}, "adapters"),
        ("chat", MODEL | {"stages": 0}, "spec.stages"),
        ("chat", MODEL | {"device": "tpu"}, "spec.device"),
        ("chat", MODEL | {"memory": "4GB"}, "spec.memory: .* write it like 512Mi or 4Gi"),
        ("chat", MODEL | {"state": {"size": "1 G"}}, "spec.state.size: .* write it like"),
        ("chat", MODEL | {"tensorParallel": 3, "ranksPerPod": 2}, "that it divides"),
        ("chat", MODEL | {"stages": 2, "stageReplicas": [{"stage": 2, "replicas": 2}]}, "counted from 0"),
        ("chat", MODEL | {"extendedResources": {"memory": 1}}, "have their own fields"),
        ("chat", SCALED | {"replicas": 2}, "autoscaling sets the copies"),
        ("chat", SCALED | {"prefill": {"replicas": 2}}, "autoscaling sets the copies"),
        ("chat", MODEL | {"autoscaling": {"maxReplicas": 2, "prefill": {"maxReplicas": 2}}}, "needs prefill"),
        ("chat", MODEL | {"autoscaling": {"minReplicas": 3, "maxReplicas": 2}}, "not be more than"),
        ("chat", MODEL | {"state": {"valkey": {"tls": True}}}, "go with an address"),
        ("chat", {"model": {}}, "exactly one of id and path"),
        ("chat", {"model": {"id": "--help"}}, "spec.model.id"),
        ("chat", {"model": {"path": "/m"}}, "path and volume go together"),
        ("chat", {"model": {"path": "m", "volume": VOLUME}}, "absolute"),
        ("chat", {"model": {"path": "/m", "volume": VOLUME, "revision": "v1"}}, "go with id"),
        ("chat", {"model": {"path": "/m", "volume": {"hostPath": {"path": "/m"}}}}, "unknown field"),
        ("llama3.1", MODEL, "use no dots"),
        ("7b", MODEL, "start it with a letter"),
        ("n" * 49, MODEL, "48 characters"),
        ("chat", MODEL | {"schedulers": 3}, "spec.schedulers"),
        ("chat", MODEL | {"health": {"failures": 0}}, "spec.health.failures"),
    ],
)
def test_a_network_is_refused(operator, name, spec, message):
    with pytest.raises(CommandError, match=message):
        operator.apply(manifest("InferenceNetwork", name, spec), "--dry-run=server")


def test_a_group_keeps_its_network_and_its_layers_in_order(kubectl):
    kubectl.apply(manifest("ShardGroup", "front", GROUP))
    for change, message in (({"network": "other"}, "cannot be changed"), ({"layerStart": 4}, "not be less")):
        with pytest.raises(CommandError, match=message):
            kubectl.apply(manifest("ShardGroup", "front", GROUP | change))


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.yaml")), ids=lambda path: path.name)
def test_every_example_is_admitted(operator, example):
    assert "created (server dry run)" in operator("apply", "--filename", example, "--dry-run=server")
