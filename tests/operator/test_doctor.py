"""`din doctor` on a cluster that the operator's plans have made."""

import asyncio
import json
import re
from pathlib import Path

import pytest
import yaml

from din.cli.reach.api_server import api_through
from din.cli.reach.kubectl import Kubectl
from din.cli.reach.target import Target
from din.doctor.findings import Outcome, Unknown
from din.doctor.models import Hub, Unusable
from din.errors import DinError
from din.spec.manifest import load_manifest
from din_operator.doctor import rights
from din_operator.doctor.facts import OPERATOR_LABELS
from din_operator.doctor.gather import PUBLIC_HUB, Question, diagnose
from din_operator.doctor.looking import Looker
from din_operator.kinds import GROUP, NETWORK, NODE
from tests.operator.api_server import ApiServer
from tests.operator.world import PROFILE, World, node, secret
from tests.support import kubectl as stand_in

MODEL = {"id": "org/model"}
CONTEXTS = {
    "current-context": "usual",
    "contexts": [{"name": "bare", "context": {}}, {"name": "usual", "context": {"namespace": "team"}}],
}


class Doctor:
    def __init__(self, server, folder):
        self.server, self.world, self.folder, self.hubs = server, server.world, folder, []

    def __call__(self, *others, spec=None, **question):
        """By check, what is not well. With `spec`, of a manifest that also has the `others`."""
        if spec is not None:
            network = NETWORK.header | {"metadata": {"name": "new"}, "spec": {"model": MODEL} | spec}
            (self.folder / "new.yaml").write_text(yaml.safe_dump_all([network, *others]))
            question["manifest"] = load_manifest(self.folder / "new.yaml")
        self.findings = self.looking(lambda look: diagnose(look, Question("default", **question), self._open))
        ill = [each for each in self.findings if each.outcome is not Outcome.OK]
        assert all(each.advice for each in ill)
        return {each.check: f"{each.outcome}: {each.message} -> {each.advice}" for each in ill}

    def looking(self, work, seconds=300):
        return asyncio.run(work(Looker(self.server, seconds)))

    def _open(self, model, _, hub):
        self.hubs.append(hub)
        return self.world.hub.get(model.source) or Unusable("no such model", "Choose another.")

    def configure(self, **settings):
        self.world.settings = self.world.settings.model_copy(update=settings)


@pytest.fixture
def doctor(tmp_path):
    world = World(stages=2)
    world.settle()
    return Doctor(ApiServer(world), tmp_path)


def only(found, check, pattern):
    assert list(found) == [check]
    assert re.search(pattern, found[check]), found


def test_a_healthy_cluster_and_a_manifest_that_would_run(doctor):
    assert doctor() == {}
    assert {"crds", "operator", "operator-rbac", "user-rbac", "layers", "ready"} <= {
        f.check for f in doctor.findings
    }
    assert doctor.hubs == []  # the scheduler has opened the model
    assert doctor(spec={"stages": 3}) == {}
    assert "fits in 3 stage(s), on a, b, c" in doctor.findings[-1].message


def test_the_operators_rights_are_the_charts():
    text = (Path(__file__).parents[2] / "charts/din/templates/rbac.yaml").read_text()
    rules = yaml.safe_load(text[text.index("rules:") :].partition("---")[0])["rules"]
    granted = {
        (verb, each, *rule["apiGroups"])
        for rule in rules
        for each in rule["resources"]
        for verb in rule["verbs"]
    }
    assert set(rights.OPERATORS) == granted


def test_missing_outdated_and_newer_crds(doctor):
    spec = doctor.server.definitions[0]["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"][
        "spec"
    ]
    spec["properties"]["wings"] = {"properties": {"span": {}}}
    only(doctor(), "crds", r"^warning: .* has spec\.wings ->")
    del spec["properties"]["draft"]
    only(doctor(), "crds", r"^problem: .* lacks spec\.draft -> Run `helm upgrade`")
    doctor.server.definitions = []
    only(doctor(), "crds", "^problem: shardgroups.din.dev is missing -> Run `helm install")


def test_an_operator_that_is_absent_doubled_or_cannot_start(doctor):
    doctor.server.operators = []
    found = doctor()
    assert found.pop("operator").startswith("problem: none is installed")
    assert all(text.startswith("unchecked") for text in found.values()) and "operator-rbac" in found
    doctor.server.operators = ["one", "other"]
    assert "several: one/din-operator, other/din-operator" in doctor()["operator"]

    doctor.server.operators, doctor.server.operator_status = ["din-system"], {}
    waiting = {"name": "operator", "state": {"waiting": {"reason": "ImagePullBackOff"}}}
    doctor.world.other_pods.append(
        {
            "kind": "Pod",
            "metadata": {"name": "op", "namespace": "din-system", "labels": OPERATOR_LABELS},
            "spec": {"containers": [{"name": "operator", "image": "private/op:1"}]},
            "status": {"containerStatuses": [waiting]},
        }
    )
    only(doctor(), "operator", "cannot get the image private/op:1 ->")


def test_missing_rights(doctor):
    doctor.server.operator_lacks = {"create pods", "patch shardgroups/status"}
    only(doctor(), "operator-rbac", "^problem: it may not patch shardgroups/status, create pods")
    doctor.server.operator_lacks, doctor.server.user_lacks = set(), {"create pods/portforward"}
    only(doctor(), "user-rbac", "^warning: you may not create pods/portforward in default")


def test_what_may_not_be_read_is_said_to_be_unchecked(doctor):
    doctor.server.user_lacks = {"list nodes", "get secrets", "get customresourcedefinitions"}
    found = doctor(spec={})
    assert found.pop("user-rbac").startswith("warning")
    assert set(found) == {"crds", "nodes", "permission", "node-selector", "device-plugin", "taints", "memory"}
    assert all(text.startswith("unchecked: you may not") for text in found.values())


def test_an_api_server_that_hangs(doctor):
    doctor.server.hangs = {"nodes"}
    silence = doctor.looking(lambda look: look.every(NODE), seconds=0.05)
    assert isinstance(silence, Unknown) and "no answer in 0.05 s" in str(silence)


def test_through_kubectl_nothing_is_changed(doctor, tmp_path, monkeypatch):
    file, chat = stand_in.install(tmp_path, monkeypatch), Path(__file__).parents[2] / "examples/chat.yaml"
    doctor.world.hub[load_manifest(chat).network.spec.model.source] = PROFILE
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:1")  # which is not for the way to kubectl

    async def ask(kubectl):
        async with doctor.server.over_http() as socket:
            file.write_text(json.dumps(CONTEXTS | {"socket": socket}))
            async with api_through(kubectl) as api:
                question = Question(kubectl.home(), manifest=load_manifest(chat))
                return await diagnose(Looker(api, 300), question, doctor._open)

    findings = asyncio.run(ask(Kubectl(Target())))
    assert {each.outcome for each in findings} == {Outcome.OK}
    assert ("team/chat", "manifest") in {each[:2] for each in findings}
    with pytest.raises(DinError, match=r"^kubectl: context mistyped does not exist"):
        asyncio.run(ask(Kubectl(Target(context="mistyped"))))


def test_a_context_without_a_namespace_has_the_pods_or_the_default(tmp_path, monkeypatch):
    stand_in.install(tmp_path, monkeypatch).write_text(json.dumps(CONTEXTS))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setattr("din.cli.reach.kubectl.POD_NAMESPACE_FILE", file := tmp_path / "namespace")
    assert Kubectl(Target(context="bare")).home() == "default"
    file.write_text("tools")
    assert Kubectl(Target(context="bare")).home() == "tools"


def test_networks_are_chosen_by_name_and_namespace(doctor):
    assert doctor(name="chat") == {} and doctor.findings[-1].subject == "default/chat"
    assert doctor(namespace="empty") == {} and doctor.findings[-1].subject == "cluster"
    with pytest.raises(DinError, match="no network chta in default"):
        doctor(name="chta")


def test_gpus_without_a_device_plugin(doctor):
    assert re.match(
        r"problem: no node offers nvidia.com/gpu", doctor(spec={"device": "cuda"})["device-plugin"]
    )
    doctor.world.nodes.append(node("g", 16, labels={"nvidia.com/gpu.present": "true"}))
    only(doctor(spec={}), "device-plugin", "^warning: g should have GPUs")
    assert doctor(spec={"device": "cpu"}) == {}
    assert "no node offers rdma/hca" in doctor(spec={"extendedResources": {"rdma/hca": 1}})["device-plugin"]
    doctor.world.nodes[-1] = node("g", 16, gpus=1)
    assert doctor(spec={"device": "cuda"}) == {}


def test_taints_and_the_toleration_that_mends_them(doctor):
    control = node("control", 16, taints=["node-role.kubernetes.io/control-plane"])
    doctor.world.nodes[:] = [control, node("a", 16, taints=["team"])]
    found = doctor(spec={})["taints"]
    assert found.startswith("problem: untolerated taints keep its executors from a (team) ->")
    assert doctor(spec={"tolerations": [yaml.safe_load(re.search("{.*}", found)[0])]}) == {}
    doctor.world.nodes.append(node("b", 16))
    assert doctor(spec={}) == doctor() == {}  # it has no need of the reserved node
    assert doctor(spec={"replicas": 40})["taints"].startswith("warning")
    assert "has pool=big" in doctor(spec={"nodeSelector": {"pool": "big"}})["node-selector"]


def test_a_control_plane_needs_the_charts_consent_too(doctor):
    doctor.world.nodes[:] = [node("control", 16, taints=["node-role.kubernetes.io/control-plane"])]
    assert "runtime.allow.controlPlane" in doctor(spec={})["taints"]


def test_too_little_memory_before_and_after_it_is_applied(doctor):
    only(doctor(spec={"replicas": 40}), "memory", r"^problem: too little memory: .* GiB")
    only(doctor(spec={"prefill": {"replicas": 40}}), "memory", "^problem: spec.prefill: too little")
    doctor.world.edit(stages=3, replicas=20)
    assert doctor()["ready"].startswith("warning: the operator has not acted")
    doctor.world.settle()
    assert doctor()["memory"].startswith("problem: too little memory")


def test_a_token_goes_only_to_the_hub_of_the_pods(doctor):
    gated = {"model": MODEL | {"tokenSecret": {"name": "hub"}}}
    assert 'secret "hub" not found -> Create it with `kubectl' in doctor(spec=gated)["permission"]
    doctor.world.put(secret("hub", {"token": b"a database's password"}))
    assert doctor(spec=gated)["model"].startswith("unchecked") and doctor.hubs == []

    written = secret("hub", {}) | {"stringData": {"token": "hf_abc\n"}}
    assert doctor(written, spec=gated) == {}
    doctor.configure(env=[{"name": "HF_ENDPOINT", "value": "http://mirror.test/"}])
    assert doctor(spec={}) == {}
    assert doctor.hubs == [Hub(PUBLIC_HUB, "hf_abc"), Hub("http://mirror.test", None)]


def test_a_model_that_the_scheduler_cannot_open(doctor):
    assert doctor(spec={"model": {"id": "org/typo"}})["model"].startswith("problem: no such model")
    doctor.world.edit(model={"id": "org/typo"})
    doctor.world.settle()
    assert doctor()["model"].startswith("problem: org/typo is not on the Hub")


def test_claims_and_the_api_servers_own_rules(doctor):
    volume = {"model": {"path": "/models/m", "volume": {"persistentVolumeClaim": {"claimName": "models"}}}}
    assert doctor(spec=volume)["claims"].startswith("problem: there is no claim models")
    claim = {
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": "models"},
        "spec": {"accessModes": ["ReadWriteOnce"]},
    }
    found = doctor(claim, spec=volume)
    assert found["claims"].startswith("warning: only one node") and found["model"].startswith("unchecked")
    storage = {"storage": {"persistentVolumeClaim": {"claimName": "din-storage"}}}
    assert "not found" in doctor(spec=storage)["permission"]
    assert doctor(claim | {"metadata": {"name": "din-storage"}}, spec=storage) == {}
    doctor.server.refusal = "the name is also its Service's"
    only(doctor(spec={}), "manifest", "^problem: the name is also")


def test_private_images(doctor):
    doctor.configure(image_pull_secrets=[{"name": "pull"}])
    only(doctor(), "pull-secrets", "pull is not in default")
    doctor.world.put(secret("pull", {}))
    doctor.world.edit(stages=3, state={"valkey": {}})
    doctor.world.settle()
    assert doctor() == {}
    assert doctor.world.valkeys
    assert all(pod["spec"]["imagePullSecrets"] == [{"name": "pull"}] for pod in doctor.world.all("Pod"))


def test_uncovered_layers(doctor):
    def group(start, end):
        spec = {"network": "new", "layerStart": start, "layerEnd": end}
        return GROUP.header | {"metadata": {"name": f"from-{start}"}, "spec": spec}

    last = PROFILE.layer_count - 1
    only(doctor(group(0, 9), group(12, last), spec={"replicas": 0}), "layers", "holds layers 10-11")
    only(doctor(group(0, last + 1), spec={"replicas": 0}), "layers", f"End it at {last}")
    assert doctor(group(0, 9), group(10, last), spec={"replicas": 0}) == {}

    doctor.world.starts = lambda pod: False
    doctor.world.delete(doctor.world.executors[0])
    doctor.world.settle()
    assert doctor()["layers"].startswith("problem: no executor serves layers 0-")


def test_a_pod_that_ran_out_of_memory_is_found_without_the_operator(doctor):
    ended = {"name": "executor", "state": {"terminated": {"reason": "OOMKilled"}}}
    doctor.world.executors[0]["status"] = {"containerStatuses": [ended]}
    only(doctor(), "pods", "ran out of memory; raise spec.memory")


@pytest.mark.parametrize(
    ("link", "pattern"),
    [
        ({"round_trip_ms": 4000}, "^problem: x cannot reach y"),
        ({"round_trip_ms": 80}, "^warning: .* is slow: a round trip of 80.0 ms"),
        ({"megabits_per_second": 8}, "^warning: .* is narrow"),
        ({"degraded": True}, "^warning: .* much worse"),
    ],
)
def test_links(doctor, link, pattern):
    doctor.world.said = {
        "links": [{"sender": "x", "receiver": "y", "round_trip_ms": 1, "jitter_ms": 0} | link]
    }
    doctor.world.settle()
    only(doctor(), "links", pattern)
