"""A cluster as plain data, on which plans are carried out until they ask for nothing more."""

from copy import deepcopy
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import count
from pathlib import Path
from secrets import token_hex

import yaml

from din.planner.profile import ModelProfile
from din.scheduling.routes import first_gap
from din.spec.choices import DType, Quantization
from din.spec.layers import LayerRange
from din.spec.quantity import MIB, parse_memory
from din.spec.resources import InferenceNetwork, ShardGroup
from din.transport.description import Description
from din_operator.kinds import NETWORK, SECRET, is_ready, is_terminating, label, name_of, secret_data, uid_of
from din_operator.manifests.adapters import claim_name
from din_operator.manifests.sites import REQUIRED
from din_operator.names import COMPONENT_LABEL, GPU, RELEASE_LABEL
from din_operator.observe import new_identity
from din_operator.plan.cascade import larger_networks
from din_operator.plan.group import plan_group
from din_operator.plan.network import plan_network
from din_operator.plan.observed import Family, ObservedGroup, ObservedNetwork, Survey, Word
from din_operator.plan.rollout import needs_split
from din_operator.secret_reader import secrets_named_by
from din_operator.settings import RuntimeSettings

READY = [{"type": "Ready", "status": "True"}]
_VALUES = yaml.safe_load((Path(__file__).parents[2] / "charts/din/values.yaml").read_bytes())
SETTINGS = RuntimeSettings.model_validate(
    _VALUES["runtime"] | {"cpuImage": "cpu:1", "cudaImage": "cuda:1", "operatorNamespace": "din-system"}
)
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
    hidden_size=1024,
    heads=16,
    kv_heads=4,
    attention_bytes=0,
    copied_bytes=0,
)


def node(name, gib, gpus=0, labels=(), taints=(), devices=(), **spec):
    allocatable = {"cpu": "8", "memory": f"{gib}Gi", GPU: str(gpus), **dict(devices)}
    taints = [{"key": key, "effect": "NoSchedule"} for key in (*taints, *([GPU] if gpus else []))]
    return {
        "metadata": {"name": name, "labels": dict(labels)},
        "spec": {"taints": taints, **spec},
        "status": {"allocatable": allocatable, "conditions": READY},
    }


def secret(name, values, type="Opaque", labels=()):
    metadata = {"name": name, "labels": dict(labels)}
    return SECRET.header | {"metadata": metadata, "type": type, "data": secret_data(values)}


def preferred_node(pod):
    affinity = pod["spec"].get("affinity", {}).get("nodeAffinity", {})
    for term in affinity.get("preferredDuringSchedulingIgnoredDuringExecution", []):
        return term["preference"]["matchFields"][0]["values"][0]
    return None


def admits(node, pod):
    """Whether the pod's required affinity lets it run there."""
    facts = node["metadata"]["labels"] | {"metadata.name": name_of(node)}
    required = pod["spec"].get("affinity", {}).get("nodeAffinity", {}).get(REQUIRED)
    return not required or any(
        term
        and all(
            (facts.get(rule["key"]) in rule["values"]) == (rule["operator"] == "In")
            for rules in term.values()
            for rule in rules
        )
        for term in required["nodeSelectorTerms"]
    )


def option(pod, name):
    arguments = pod["spec"]["containers"][0]["args"]
    return next((each.partition("=")[2] for each in arguments if each.startswith(f"--{name}=")), None)


def model_of(pod):
    return pod["spec"]["containers"][0]["args"][-1]


def image_of(pod):
    return pod["spec"]["containers"][0]["image"]


def uids(bodies):
    return set(map(uid_of, bodies))


def _requests(pod):
    requests = pod["spec"]["containers"][0]["resources"]["requests"]
    return parse_memory(requests["memory"]), int(requests.get(GPU, 0))


class World:
    """One network, `chat`. A new pod is ready at once, if a node has room for it and `starts` agrees."""

    def __init__(self, *nodes, **spec):
        self.nodes = list(nodes) or [node("a", 16), node("b", 16), node("c", 16)]
        self.other_pods, self.other_networks = [], []
        self.settings = SETTINGS
        self.hub = {"org/model": PROFILE, "org/other": replace(PROFILE, fingerprint="other")}
        self.starts = lambda pod: True
        self.lingers = lambda pod: False  # whether a deleted pod stays Terminating
        self.stores = lambda secret: True  # whether the API server accepts it
        self.silent = set()  # the schedulers that do not answer
        self.lost = {}  # the leaders' word: since when, by pod
        self.said = {}  # further fields of their description
        self.said_by = {}  # the same, by pod
        self.wanted = {}  # by model: the copies that its leader asks for, by role
        self.leaders = {}  # by release
        self.news = []  # the Events beside those for Ready
        self.outages = 0  # rounds after which a request would have found no route
        self.now = datetime(2027, 1, 1, tzinfo=UTC)
        self.objects, self.writes, self._uids, self._versions = {}, [], count(), count()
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
        versions = {"generation": generation, "resourceVersion": str(next(self._versions))}
        self.objects[key] = old | body | {"metadata": old["metadata"] | body["metadata"] | versions}
        return self.objects[key]

    def edit(self, **changes):
        body = self.objects["InferenceNetwork", "chat"]
        self.put(body | {"spec": body["spec"] | changes})

    def allow(self, **changes):
        self.settings = self.settings.model_copy(
            update={"allow": self.settings.allow.model_copy(update=changes)}
        )

    def delete(self, body, grace=600):
        if body["kind"] == "Pod" and self.lingers(body):
            deadline = (self.now + timedelta(seconds=grace)).isoformat()
            body["metadata"] |= {"deletionTimestamp": deadline, "deletionGracePeriodSeconds": grace}
        else:
            del self.objects[body["kind"], name_of(body)]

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

    def in_role(self, role):
        return [pod for pod in self.executors if (option(pod, "role") or "decode") == role]

    @property
    def valkeys(self):
        return [pod for pod in self.all("Pod") if label(pod, COMPONENT_LABEL) == "valkey"]

    @property
    def schedulers(self):
        return [pod for pod in self.all("Pod") if label(pod, COMPONENT_LABEL) == "scheduler"]

    @property
    def measurers(self):
        return [pod for pod in self.all("Pod") if label(pod, COMPONENT_LABEL) == "measure"]

    @property
    def executor_uids(self):
        return uids(self.executors)

    def condition(self, type="Ready"):
        return self.network.status.condition(type)

    def reached_by(self, service="chat"):
        """The schedulers that a Service leads to."""
        spec = self.objects.get(("Service", service), {}).get("spec")
        return [
            pod
            for pod in self.schedulers
            if spec
            and spec["selector"].items() <= pod["metadata"]["labels"].items()
            and (spec["publishNotReadyAddresses"] or (is_ready(pod) and not is_terminating(pod)))
        ]

    def settle(self):
        """Returns what was written, as (verb, kind) pairs."""
        self.writes, self.outages = [], 0
        for _ in range(40):
            before = deepcopy((self.objects, self.leaders))
            self.pass_over_network()
            for group in self.all("ShardGroup"):
                self.pass_over_group(group)
            self.be_kubernetes()
            self.outages += not any(not self._gap(pod) for pod in self.reached_by())
            if (self.objects, self.leaders) == before:
                return self.writes
        raise AssertionError(f"it never settles: {self.writes[-10:]}")

    def pass_over_network(self):
        if network := self.network:
            seen = ObservedNetwork(
                network, self.family(), str(next(self._uids)), token_hex, partial(new_identity, network)
            )
            if needs_split(seen, self.settings):
                pods, networks = self.executors + self.other_pods, [network, *self.other_networks]
                seen = replace(seen, survey=Survey(self.nodes, pods, networks))
            plan = plan_network(seen, self.settings, self.now)
            self._carry_out(self.all("InferenceNetwork")[0], plan)
            return plan
        return None

    def pass_over_group(self, group):
        seen = ObservedGroup(ShardGroup.model_validate(group), self.family(), str(next(self._uids)))
        plan = plan_group(seen, self.settings, self.now)
        self._carry_out(group, plan)
        return plan

    def family(self):
        words = {
            name_of(pod): Word(self._describe(pod), self.lost)
            for pod in self.schedulers
            if "podIP" in pod.get("status", {}) and name_of(pod) not in self.silent
        }
        kinds = ("ShardGroup", "Pod", "Service", "PodDisruptionBudget", "NetworkPolicy")
        network = self.network
        others = {each.metadata.name: each for each in (*self.other_networks, network) if each}
        larger = larger_networks(network, others.get)
        named = secrets_named_by(network, larger) if network else ()
        secrets = {name_of(each): each for each in self.all("Secret") if name_of(each) in named}
        claim = self.objects.get(("PersistentVolumeClaim", network and claim_name(network)))
        return Family(network, *map(self.all, kinds), secrets, words, larger, claim)

    def _gap(self, scheduler):
        held = [
            LayerRange(*map(int, option(pod, "layers").split("-")))
            for pod in self.executors
            if label(pod, RELEASE_LABEL) == label(scheduler, RELEASE_LABEL)
            and is_ready(pod)
            and option(pod, "role") != "prefill"
            and name_of(pod) not in self.lost
        ]
        return first_gap(held, PROFILE.layer_count)

    def _describe(self, pod):
        profile, leads = self.hub.get(model_of(pod)), name_of(pod) in self.leaders.values()
        profile = profile and replace(profile, quantization=Quantization(option(pod, "quantize")))
        gap = self._gap(pod)
        fields = {
            "model": model_of(pod),
            "profile": profile if leads else None,
            "model_error": None if profile else f"{model_of(pod)} is not on the Hub",
            "standing_by": bool(profile) and not leads,
            "missing": gap and f"no executor serves layers {gap}",
            "executors": [],
            "wanted": self.wanted.get(model_of(pod), {}) if leads else {},
            "lost": dict.fromkeys(self.lost, "its health check failed"),
        }
        return Description(**fields | self.said_by.get(name_of(pod), self.said))

    def _carry_out(self, owner, plan):
        writes = plan.writes
        self.news += [verdict.message for verdict in plan.news]
        new = [body for body in writes.create if (body["kind"], name_of(body)) not in self.objects]
        for body in [*filter(self.stores, writes.store), *writes.apply, *new]:
            self.put(body)
        for body in writes.patch:
            if found := self.objects.get((body["kind"], name_of(body))):
                found["metadata"].setdefault("annotations", {}).update(body["metadata"]["annotations"])
        for body in writes.delete:
            self.delete(body)
        for body in writes.kill:
            self.delete(body, grace=1)
        done = {verb: getattr(writes, verb) for verb in ("store", "apply", "patch", "delete", "kill")}
        done["create"] = new
        self.writes += [(verb, body["kind"]) for verb, bodies in done.items() for body in bodies]
        if owner.get("status") != plan.status.to_json():
            owner["status"] = plan.status.to_json()
            self.writes.append(("status", owner["kind"]))

    def be_kubernetes(self):
        for body in list(self.objects.values()):
            owners = {owner["uid"] for owner in body["metadata"].get("ownerReferences", [])}
            if owners - uids(self.objects.values()) and not is_terminating(body):
                self.delete(body)
        for pod in self.executors:
            if "nodeName" not in pod["spec"]:
                self._bind(pod)
        for pod in self.schedulers + self.valkeys:
            pod["spec"].setdefault("nodeName", "control")
        for index, pod in enumerate(self.all("Pod")):
            if "nodeName" in pod["spec"] and "status" not in pod and self.starts(pod):
                container = pod["spec"]["containers"][0]["name"]
                running = {"name": container, "state": {"running": {"startedAt": self.now.isoformat()}}}
                pod["status"] = {
                    "phase": "Running",
                    "podIP": f"10.0.0.{index}",
                    "containerStatuses": [running],
                }
                if container in ("executor", "valkey"):
                    self._make_ready(pod)
        for pod in self.schedulers:
            release = label(pod, RELEASE_LABEL)
            is_vacant = ("Pod", self.leaders.get(release)) not in self.objects
            if (
                is_vacant
                and "status" in pod
                and model_of(pod) in self.hub
                and name_of(pod) not in self.silent
            ):
                self.leaders[release] = name_of(pod)
                self._make_ready(pod)

    def _make_ready(self, pod):
        pod["status"]["conditions"] = [READY[0] | {"lastTransitionTime": self.now.isoformat()}]

    def _bind(self, pod):
        pod.pop("status", None)
        for each in sorted(self.nodes, key=lambda each: name_of(each) != preferred_node(pod)):
            tenants = [other for other in self.executors if other["spec"].get("nodeName") == name_of(each)]
            memory, gpus = map(sum, zip(*map(_requests, [pod, *tenants]), strict=True))
            has = each["status"]["allocatable"]
            fits = memory <= parse_memory(has["memory"]) and gpus <= int(has.get(GPU, 0))
            if fits and admits(each, pod):
                pod["spec"]["nodeName"] = name_of(each)
                return
        refusal = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
        pod["status"] = {"conditions": [refusal | {"message": "Insufficient memory"}]}
