"""A cluster as plain data, on which plans are carried out until they ask for nothing more."""

from copy import deepcopy
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import count

from din.planner.profile import ModelProfile
from din.spec.choices import DType
from din.spec.quantity import MIB
from din.spec.resources import InferenceNetwork, ShardGroup
from din.transport.description import Description
from din_operator.kinds import NETWORK, POD, controller_uid, label, name_of
from din_operator.names import COMPONENT_LABEL, GPU
from din_operator.plan.group import plan_group
from din_operator.plan.network import needs_split, plan_network
from din_operator.plan.observed import Family, ObservedGroup, ObservedNetwork, Survey
from din_operator.plan.scheduler_pod import current_scheduler
from din_operator.settings import RuntimeSettings

READY = [{"type": "Ready", "status": "True"}]
# 3.2 GiB of weights.
PROFILE = ModelProfile(
    fingerprint="first",
    revision="abc123",
    dtype=DType.BFLOAT16,
    context=8192,
    vocabulary=49152,
    layer_bytes=(120 * MIB,) * 24,
    embedding_bytes=200 * MIB,
    head_bytes=200 * MIB,
    kv_bytes_per_layer=1024,
    boundary_bytes=4096,
    working_bytes=64 * MIB,
)


def node(name, gib, gpus=0, labels=(), taints=(), **spec):
    allocatable = {"cpu": "8", "memory": f"{gib}Gi", GPU: str(gpus)}
    taints = [{"key": key, "effect": "NoSchedule"} for key in (*taints, *([GPU] if gpus else []))]
    return {
        "metadata": {"name": name, "labels": dict(labels)},
        "spec": {"taints": taints, **spec},
        "status": {"allocatable": allocatable, "conditions": READY},
    }


def preferred_node(pod):
    affinity = pod["spec"].get("affinity", {}).get("nodeAffinity", {})
    for term in affinity.get("preferredDuringSchedulingIgnoredDuringExecution", []):
        return term["preference"]["matchFields"][0]["values"][0]
    return None


class World:
    """One network, `chat`. New pods are ready at once, on the node that they prefer."""

    def __init__(self, *nodes, **spec):
        self.nodes = list(nodes) or [node("a", 16), node("b", 16), node("c", 16)]
        self.other_pods, self.other_networks = [], []
        self.settings = RuntimeSettings(cpu_image="cpu:1", cuda_image="cuda:1")
        self.description = Description(
            model="org/model", profile=PROFILE, model_error=None, missing=None, executors=[]
        )
        self.now = datetime(2027, 1, 1, tzinfo=UTC)
        self.objects, self.writes, self._uids = {}, [], count()
        self.put(
            NETWORK.header | {"metadata": {"name": "chat"}, "spec": {"model": {"id": "org/model"}} | spec}
        )

    def put(self, body):
        key = body["kind"], name_of(body)
        made = {
            "namespace": "default",
            "uid": f"uid-{next(self._uids)}",
            "creationTimestamp": self.now.isoformat(),
        }
        old = self.objects.get(key, {"metadata": made | {"generation": 0}})
        generation = old["metadata"]["generation"] + (
            old.get("spec") != body.get("spec") or key not in self.objects
        )
        self.objects[key] = (
            old | body | {"metadata": old["metadata"] | body["metadata"] | {"generation": generation}}
        )
        return self.objects[key]

    def edit(self, **changes):
        body = self.objects["InferenceNetwork", "chat"]
        self.put(body | {"spec": body["spec"] | changes})

    def scheduler_says(self, **changes):
        self.description = self.description.model_copy(update=changes)

    def wait(self, seconds):
        self.now += timedelta(seconds=seconds)

    def all(self, kind):
        return [body for (its_kind, _), body in sorted(self.objects.items()) if its_kind == kind]

    @property
    def network(self):
        return next(map(InferenceNetwork.model_validate, self.all("InferenceNetwork")), None)

    @property
    def executors(self):
        return [pod for pod in self.all("Pod") if label(pod, COMPONENT_LABEL) == "executor"]

    @property
    def executor_uids(self):
        return {pod["metadata"]["uid"] for pod in self.executors}

    def condition(self, type="Ready"):
        return self.network.status.condition(type)

    def settle(self):
        """Returns what was written, as (verb, kind) pairs."""
        self.writes = []
        for _ in range(10):
            before = len(self.writes), deepcopy(self.objects)
            self.pass_over_network()
            for group in self.all("ShardGroup"):
                profile = self.description and self.description.profile
                seen = ObservedGroup(ShardGroup.model_validate(group), self._family(), profile)
                self._carry_out(group, plan_group(seen, self.settings, self.now))
            self._be_kubernetes()
            if (len(self.writes), self.objects) == before:
                return self.writes
        raise AssertionError(f"it never settles: {self.writes[-10:]}")

    def pass_over_network(self):
        if network := self.network:
            answers = current_scheduler(network, self.all("Pod"), self.settings)
            seen = ObservedNetwork(network, self._family(), self.description if answers else None, "key")
            if needs_split(seen):
                pods, networks = self.all("Pod") + self.other_pods, [network, *self.other_networks]
                seen = replace(seen, survey=Survey(self.nodes, pods, networks))
            self._carry_out(self.all("InferenceNetwork")[0], plan_network(seen, self.settings, self.now))

    def _family(self):
        return Family(self.network, *map(self.all, ("ShardGroup", "Pod", "Deployment", "Service")))

    def _carry_out(self, owner, plan):
        for body in plan.delete:
            del self.objects[body["kind"], name_of(body)]
        for body in plan.create + plan.apply:
            self.put(body)
        for verb in ("delete", "create", "apply"):
            self.writes += [(verb, body["kind"]) for body in getattr(plan, verb)]
        if owner.get("status") != plan.status.to_json():
            owner["status"] = plan.status.to_json()
            self.writes.append(("status", owner["kind"]))

    def _be_kubernetes(self):
        owners = {None} | {body["metadata"]["uid"] for body in self.objects.values()}
        self.objects = {
            key: body
            for key, body in self.objects.items()
            if controller_uid(body) in owners or "deletionTimestamp" in body["metadata"]
        }
        for deployment in self.all("Deployment"):
            template = deployment["spec"]["template"]
            metadata = template["metadata"] | {"name": "chat-scheduler-x"}
            self.put(POD.header | {"metadata": metadata, "spec": template["spec"]})
        for index, pod in enumerate(self.all("Pod")):
            if "status" not in pod:
                pod["spec"] = pod["spec"] | {"nodeName": preferred_node(pod) or "elsewhere"}
                pod["status"] = {"phase": "Running", "podIP": f"10.0.0.{index}", "conditions": READY}
