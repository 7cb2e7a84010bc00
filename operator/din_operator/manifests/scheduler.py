"""A scheduler's pod, and the Lease that it must hold to lead."""

from dataclasses import dataclass, field

from din.spec.model import ModelSpec
from din.spec.quantity import MIB, memory_quantity, parse_memory
from din.spec.resources import RELIEVED_ANNOTATION, InferenceNetwork
from din.spec.status import ResolvedModel
from din.transport.channels import LEADER_SERVICE
from din_operator import names
from din_operator.kinds import ACCOUNT, LEASE, POD, ROLE, ROLE_BINDING, SERVICE, Body, Kind, name_of, uid_of
from din_operator.manifests.adapters import adapters_extra, with_storage
from din_operator.manifests.cascade import cascade_extra
from din_operator.manifests.child import child
from din_operator.manifests.draft import draft_for_scheduler, with_draft
from din_operator.manifests.extra import Extra
from din_operator.manifests.runtime_pod import (
    DRAIN_SECONDS,
    identity_extra,
    literal,
    probes,
    runtime_pod_spec,
    secret_volume,
)
from din_operator.manifests.sites import beside_the_scheduler, trust_extra, trust_version
from din_operator.manifests.state import credentials_version, state_for_scheduler, state_variables
from din_operator.own_secrets import Secrets
from din_operator.settings import RuntimeSettings

# A leader that is asked to stop goes on taking requests until it is relieved, for at most this long.
# The rest of its grace is for those that are then open.
LINGER_SECONDS = DRAIN_SECONDS // 2
TURNING_SECONDS = 10  # more, for every node's proxy to turn to its successor
_OWN_MEMORY = 700 * MIB  # beside the embedded store
_KEYS_FOLDER, _TLS_FOLDER = "/etc/din/keys", "/etc/din/tls"
_TLS_VOLUME = "tls"


@dataclass(frozen=True)
class Scheduler:
    """The schedulers of one release."""

    network: InferenceNetwork
    settings: RuntimeSettings
    opened: ResolvedModel | None  # None for the spec's model, before any scheduler has opened it
    service: Body  # their gRPC Service, which owns their account
    image: str
    secrets: Secrets = field(repr=False)
    claim: Body | None  # of `spec.storage`

    @property
    def release(self) -> str:
        return self.opened.spec_digest if self.opened else names.release_of(self.network.spec)

    @property
    def digest(self) -> str:
        """Pods are replaced when this changes. A new Service brings a new account, and so new tokens."""
        credentials = credentials_version(self.network, self.secrets)
        credentials += trust_version(self.network.metadata.name, self.secrets)
        return names.digest(_pod_spec(self, []), uid_of(self.service), credentials)

    @property
    def source(self) -> ModelSpec:
        return self.opened.source if self.opened else self.network.spec.model


def scheduler_pod(scheduler: Scheduler, name: str) -> Body:
    # Later schedulers open the commit that the first one found, wherever the branch has moved since.
    opened = scheduler.opened
    revision = opened.revision if opened else scheduler.source.revision
    weights = opened or scheduler.network.spec
    options = [f"--dtype={weights.dtype}", f"--quantize={weights.quantization}"]
    options += [f"--revision={literal(revision)}"] if revision else []
    labels = names.scheduler_labels(scheduler.network.metadata.name, scheduler.release)
    extra = _extra(scheduler)
    labels |= extra.labels | {names.POD_LABEL: name}
    pod = child(scheduler.network, POD, name, labels, spec=_pod_spec(scheduler, options))
    pod["metadata"]["annotations"] = extra.annotations | {
        names.DIGEST_ANNOTATION: scheduler.digest,
        names.IMAGE_ANNOTATION: scheduler.image,
        names.TRANSPORT_ANNOTATION: scheduler.network.spec.transport,
    }
    return pod


def serves_https(pod: Body) -> bool:
    return any(volume["name"] == _TLS_VOLUME for volume in pod["spec"]["volumes"])


def _extra(scheduler: Scheduler) -> Extra:
    network = scheduler.network
    return (
        identity_extra(network.metadata.name)
        + _front_extra(network)
        + Extra(env=state_variables(network))
        + trust_extra(network)
        + cascade_extra(network, scheduler.secrets)
        + adapters_extra(network, scheduler.release)
    )


def _front_extra(network: InferenceNetwork) -> Extra:
    """The API keys, and the certificate for HTTPS."""
    options = [f"--keys={_KEYS_FOLDER}"]
    volumes = {_KEYS_FOLDER: secret_volume("keys", names.key_secret_name(network.metadata.name))}
    if tls := network.spec.tls_secret:
        options += [f"--tls-certificate={_TLS_FOLDER}/tls.crt", f"--tls-key={_TLS_FOLDER}/tls.key"]
        volumes[_TLS_FOLDER] = secret_volume(_TLS_VOLUME, tls.name, ("tls.crt", "tls.key"))
    return Extra(options=options, volumes=volumes)


def _pod_spec(scheduler: Scheduler, model_options: list[str]) -> Body:
    name, spec, lease = scheduler.network.metadata.name, scheduler.network.spec, name_of(scheduler.service)
    told = spec.model_copy(
        update={"state": state_for_scheduler(scheduler.network), "draft": draft_for_scheduler(spec)}
    )
    extra = _extra(scheduler)
    memory = _OWN_MEMORY + (0 if spec.state.valkey else parse_memory(spec.state.size))
    options = [
        f"--name={name}",
        "--host=0.0.0.0",
        f"--port={names.HTTP_PORT}",
        "--grpc-host=0.0.0.0",
        f"--grpc-port={names.SCHEDULER_PORT}",
        f"--settings={literal(told.scheduler_json())}",
        f"--lease={lease}",
        *extra.options,
        *model_options,
    ]
    ports = {"http": names.HTTP_PORT, "grpc": names.SCHEDULER_PORT}
    if scheduler.settings.metrics_from:
        ports["metrics"] = names.METRICS_PORT
        options.append(f"--metrics-port={names.METRICS_PORT}")
    linger = f"python -m din.scheduling.linger {lease} {LINGER_SECONDS}; sleep {TURNING_SECONDS}"
    container = {
        "name": "scheduler",
        "image": scheduler.image,
        "env": extra.env,
        "ports": [{"name": each, "containerPort": number} for each, number in ports.items()],
        "resources": {"requests": {"cpu": "100m", "memory": memory_quantity(memory)}},
        "lifecycle": {"preStop": {"exec": {"command": ["sh", "-c", linger]}}},
        # Only the leader is ready, so the Services follow a failover even while the operator is down.
        **probes(ready_service=LEADER_SERVICE),
    }
    apart = {
        "topologyKey": names.HOSTNAME_LABEL,
        "labelSelector": {"matchLabels": names.scheduler_labels(name, scheduler.release)},
    }
    preferences = [{"weight": 100, "podAffinityTerm": apart}]
    tolerations = [toleration.to_json() for toleration in spec.tolerations]
    pod = runtime_pod_spec(
        container, options, scheduler.source, extra.volumes, tolerations, scheduler.settings
    )
    pod = with_draft(pod, told.draft) | {
        "serviceAccountName": lease,
        "automountServiceAccountToken": True,
        "affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferences}}
        | beside_the_scheduler(spec),
    }
    return with_storage(pod, scheduler.network, scheduler.claim)


def relief(network: InferenceNetwork, release: str, leader: Body) -> Body:
    """A patch to its Lease, which is all that a scheduler can read."""
    identity = network.metadata
    address = {"name": names.scheduler_name(identity.name, release), "namespace": identity.namespace}
    return LEASE.header | {"metadata": address | {"annotations": {RELIEVED_ANNOTATION: name_of(leader)}}}


def lease_and_account(scheduler: Scheduler) -> list[Body]:
    """An account that can use this one Lease and nothing else.

    All four go with the Service, so the operator needs no right to list or delete their kinds.
    """
    name = name_of(scheduler.service)
    owner = SERVICE.header | {"name": name, "uid": uid_of(scheduler.service)}

    def owned(kind: Kind, **fields: object) -> Body:
        body: Body = child(scheduler.network, kind, name) | fields
        body["metadata"]["ownerReferences"] = [owner]
        return body

    rule = {
        "apiGroups": ["coordination.k8s.io"],
        "resources": [LEASE.plural],
        "resourceNames": [name],
        "verbs": ["get", "update"],
    }
    return [
        owned(LEASE),
        owned(ACCOUNT),
        owned(ROLE, rules=[rule]),
        owned(
            ROLE_BINDING,
            roleRef={"apiGroup": "rbac.authorization.k8s.io", "kind": ROLE.name, "name": name},
            subjects=[{"kind": ACCOUNT.name, "name": name}],
        ),
    ]
