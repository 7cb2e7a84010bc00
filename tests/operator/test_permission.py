"""What the right to create an InferenceNetwork or a ShardGroup grants, with the chart's default values."""

import posixpath
import re
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from din.spec.executors import ExecutorSettings
from din.spec.resources import InferenceNetwork
from din_operator.kinds import CLAIM, GROUP
from din_operator.plan.observed import Family
from din_operator.plan.permission import objection_to_network
from tests.operator.world import PROFILE, SETTINGS, World, node, option, secret, uids

EXAMPLES = Path(__file__).parents[2] / "examples"
WRITABLE = {"spec": {"accessModes": ["ReadWriteOnce"]}}
CONTROL_PLANE = "node-role.kubernetes.io/control-plane"


def claim(name):
    return {"persistentVolumeClaim": {"claimName": name}}


def on_volume(path):
    return {"path": path, "volume": claim("models")}


def with_token(name, key="token"):
    return {"id": "org/model", "tokenSecret": {"name": name, "key": key}}


def with_password(name, key="token"):
    return {"valkey": {"address": "valkey:6379", "passwordSecret": {"name": name, "key": key}}}


# For each field that reaches a pod, what is ordinary and what would grant more.
EXECUTOR_FIELDS = {
    "image": (
        ["cpu:2", "cuda@sha256:0a", "cpu:2@sha256:0a"],
        ["other:1", "cpu:5000/other", "cpu/other", "x/cpu:1"],
    ),
    "env": (
        [{"NCCL_DEBUG": "$(HF_TOKEN)"}, {"NCCL_IB_HCA": "$$(HF_TOKEN)"}],
        [
            {"NCCL_DEBUG": "INFO", name: "/var/cache/din/x"}
            for name in (
                *("LD_PRELOAD", "PYTHONPATH", "PATH", "HF_ENDPOINT", "HTTPS_PROXY", "DIN_IDENTITY"),
                *("NCCL_NET_PLUGIN", "NCCL_CONF_FILE", "NCCL_DEBUG_FILE", "NVIDIA_VISIBLE_DEVICES"),
            )
        ],
    ),
    "extendedResources": ([{"rdma/hca": 1}], [{"devices.kubevirt.io/kvm": 1}]),
    "tolerations": (
        [[{"key": "spot", "operator": "Exists"}]],
        [[{"operator": "Exists"}], [{"key": "", "operator": "Exists"}], [{"key": CONTROL_PLANE}]],
    ),
    "weightCache": ([claim("weights")], [claim("database")]),
    "nodeSelector": ([{"disk": "fast"}], []),
    "memory": (["4Gi"], []),
    "cpu": ([1], []),
    "tensorParallel": ([2], []),
}
NETWORK_FIELDS = EXECUTOR_FIELDS | {
    "model": (
        [with_token("hub"), on_volume("/models/$(HOME)"), {"id": "org/model", "revision": "$(HF_TOKEN)"}],
        [
            with_token("database"),
            with_token("chat-identity", "tls.key"),
            *map(on_volume, ["/opt/din", "/usr/local/lib", "/models/../opt/din", "/tmp/.local", "/modelsx"]),
        ],
    ),
    "draft": (
        [{"model": with_token("hub")}, {"model": on_volume("/mnt/$(HOME)"), "cpu": 1}],
        [
            {"model": each}
            for each in (with_token("database"), on_volume("/opt/din"), on_volume("/mnt/../opt"))
        ],
    ),
    "state": (
        [{"valkey": {"address": "$(HF_TOKEN):1"}}, with_password("valkey")],
        [with_password("database"), with_password("hub"), with_password("chat-identity", "tls.key")],
    ),
    "prefill": (
        [{}, {"image": "cpu:2"}],
        [{field: values[0]} for field, (_, values) in EXECUTOR_FIELDS.items() if values],
    ),
    "storage": ([claim("din-storage")], [claim("database")]),
    "tlsSecret": ([{"name": "front"}], [{"name": "database"}, {"name": "chat-identity"}]),
}
ESCALATIONS = [(field, value) for field, (_, values) in NETWORK_FIELDS.items() for value in values]


def specs(fields):
    """Mostly ordinary, so that one refusal does not hide all the other fields."""
    ordinary = st.fixed_dictionaries(
        {}, optional={name: st.sampled_from(each[0]) for name, each in fields.items()}
    )
    bold = [{name: value} for name, value in ESCALATIONS if name in fields]
    return st.builds(dict.__or__, ordinary, st.just({}) | st.sampled_from(bold))


def tenancy(**spec):
    devices = {"rdma/hca": "8", "devices.kubevirt.io/kvm": "8"}
    world = World(node("a", 64, labels={"disk": "fast"}, devices=devices), **spec)
    model = world.network.spec.model
    world.hub[model.source.replace("$", "$$")] = PROFILE
    world.put(secret("hub", {"token": b"hf_abc"}))
    world.put(secret("database", {"token": b"password"}))
    world.put(secret("valkey", {"token": b"password"}, labels={"din.dev/use": "valkey-password"}))
    world.put(secret("front", {}, "kubernetes.io/tls"))
    for name in ("din-storage", "database"):
        world.put(CLAIM.header | {"metadata": {"name": name}} | WRITABLE)
    return world


def assert_grants_nothing_more(pod):
    spec = pod["spec"]
    (container,) = spec["containers"]
    assert set(spec) <= {
        *("containers", "volumes", "tolerations", "imagePullSecrets", "automountServiceAccountToken"),
        *("enableServiceLinks", "shareProcessNamespace", "terminationGracePeriodSeconds", "securityContext"),
        *("affinity", "nodeSelector", "topologySpreadConstraints", "hostname", "subdomain", "nodeName"),
        *(["serviceAccountName"] if container["name"] == "scheduler" else []),
    }
    assert spec.get("serviceAccountName") == option(pod, "lease")
    assert spec["automountServiceAccountToken"] == ("serviceAccountName" in spec)
    assert spec["securityContext"]["runAsNonRoot"]
    assert container["securityContext"] == {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "readOnlyRootFilesystem": True,
    }
    assert "command" not in container
    assert not any("hostPort" in port for port in container["ports"])
    assert re.fullmatch(r"(cpu|cuda)([:@][^/]+)?", container["image"])
    assert set(container["resources"]["requests"]) <= {"cpu", "memory", "rdma/hca"}
    assert all(each["key"] == "spot" or each["tolerationSeconds"] == 5 for each in spec["tolerations"])

    variables = {each["name"]: each for each in container["env"]}
    ours = {"HOME", "USER", "HF_HOME", "POD_IP", "DIN_IDENTITY", "DIN_LOG_FORMAT", "DIN_NODE"}
    sources = {"HF_TOKEN": "hub"}
    if container["name"] == "scheduler":
        sources |= {"DIN_DRAFT_HF_TOKEN": "hub"}
        sources |= {"DIN_STATE_SECRET": "chat-state", "DIN_VALKEY_PASSWORD": "valkey"}
    assert set(variables) <= {*ours, *sources, "NCCL_DEBUG", "NCCL_IB_HCA"}
    assert variables["DIN_IDENTITY"]["value"] == "/etc/din/identity"
    for name in sources.keys() & variables:
        assert variables[name]["valueFrom"]["secretKeyRef"]["name"] == sources[name]
    texts = [*container["args"], *(each.get("value", "") for each in container["env"])]
    assert set(re.findall(r"\$\((\w+)\)", " ".join(texts).replace("$$", ""))) <= {"POD_IP"}

    secrets = {"identity": "chat-identity"}
    writable = "weights"
    if container["name"] == "scheduler":
        secrets |= {"keys": "chat-api-key", "tls": "front", "adapters": "chat-adapter-list"}
        writable = "din-storage"
    for volume in spec["volumes"]:
        match volume:
            case {"name": name, "secret": {"secretName": secret_name}}:
                assert secrets[name] == secret_name
            case {"persistentVolumeClaim": {"claimName": claim_name} as mount}:
                assert mount.get("readOnly") or claim_name == writable
            case _:
                assert set(volume) == {"name", "emptyDir"}
    for mount in container["volumeMounts"]:
        assert mount["name"] != "model" or posixpath.normpath(mount["mountPath"]).startswith("/models/")


@settings(max_examples=60, deadline=None, derandomize=True)
@given(specs(NETWORK_FIELDS), specs(EXECUTOR_FIELDS), specs(NETWORK_FIELDS))
def test_no_spec_and_no_edit_gets_a_pod_more_than_the_chart_allows(first, by_hand, edit):
    world = tenancy(stages=1, **first)
    group = {"network": "chat", "layerStart": 0, "layerEnd": 3} | by_hand
    world.put(GROUP.header | {"metadata": {"name": "by-hand"}, "spec": group})
    for changes in ({}, edit):
        world.edit(**changes)
        world.settle()
        for pod in world.all("Pod"):
            assert_grants_nothing_more(pod)


def test_every_field_of_an_executor_is_tried():
    assert {field.alias for field in ExecutorSettings.model_fields.values()} == {
        *EXECUTOR_FIELDS,
        "ranksPerPod",
    }


@pytest.mark.parametrize("choice", [0, -1])
def test_what_is_ordinary_is_served(choice):
    world = tenancy(**{field: values[choice] for field, (values, _) in NETWORK_FIELDS.items()})
    world.settle()
    assert world.condition().status == "True"


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.name)
def test_no_example_is_refused(example):
    documents = yaml.safe_load_all(example.read_bytes())
    network = InferenceNetwork.model_validate(next(each for each in documents if each["kind"] != CLAIM.name))
    family = Family(network, secrets={"hub-token": secret("hub-token", {"token": b"hf_a"})}, claim=WRITABLE)
    assert objection_to_network(network, family, SETTINGS) is None


@pytest.mark.parametrize(("field", "value"), ESCALATIONS, ids=str)
def test_a_refused_edit_says_so_and_leaves_the_network_serving_and_mending(field, value):
    world = tenancy(stages=1)
    world.settle()
    before = uids(world.all("Pod"))
    world.edit(**{field: value})
    world.settle()
    assert (world.condition().reason, uids(world.all("Pod"))) == ("Refused", before)
    world.delete(world.executors[0])
    world.settle()
    assert world.condition("Serving").status == "True"
    for pod in world.all("Pod"):
        assert_grants_nothing_more(pod)


@pytest.mark.parametrize(
    ("spec", "allowance"),
    [
        ({"image": "registry:5000/team/din:1"}, {"images": ["registry:5000/team/*"]}),
        ({"env": {"HF_ENDPOINT": "https://mirror"}}, {"env": ["HF_*"]}),
        ({"extendedResources": {"devices.kubevirt.io/kvm": 1}}, {"extended_resources": ["*/kvm"]}),
        ({"weightCache": claim("scratch")}, {"cache_claims": ["scratch"]}),
        ({"tolerations": [{"operator": "Exists"}]}, {"control_plane": True}),
        ({"model": on_volume("/models")}, {"model_claims": ["models"]}),
    ],
)
def test_the_chart_can_allow_it(spec, allowance):
    world = tenancy(**spec)
    world.allow(model_claims=[])
    world.settle()
    assert "the chart's runtime.allow." in world.condition().message
    world.allow(**allowance)
    world.settle()
    assert world.condition().status == "True"
