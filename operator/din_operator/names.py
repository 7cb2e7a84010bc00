"""The names, labels and ports that tie a network's objects together.

A release is one `spec.model` in one `spec.dtype` and `spec.quantization`. Each has its own schedulers, and an
executor knows only its release's Service, so the weights of two never meet.
"""

import hashlib
import json

from din.spec.resources import NetworkSpec
from din.spec.schema import GROUP

MANAGER = "din-operator"
MANAGED_BY_LABEL = "app.kubernetes.io/managed-by"
COMPONENT_LABEL = "app.kubernetes.io/component"
NETWORK_LABEL = f"{GROUP}/network"
GROUP_LABEL = f"{GROUP}/shard-group"
RELEASE_LABEL = f"{GROUP}/release"
REPLICA_LABEL = f"{GROUP}/replica"  # shared by the pods whose ranks work together
PART_LABEL = f"{GROUP}/part"  # which of those it is, such as 0-of-2
SEVERAL_RANKS_LABEL = f"{GROUP}/several-ranks"  # on a pod that has more than one
NODE_KIND_LABEL = f"{GROUP}/node-kind"  # what a measuring pod stands for
SITE_LABEL = f"{GROUP}/site"
STORAGE_LABEL = f"{GROUP}/storage"  # shared by the schedulers that mount one claim
POD_LABEL = f"{GROUP}/pod"  # its own name, by which a Service can pick it out
USE_LABEL = f"{GROUP}/use"  # by which a Secret's owner offers it to networks
DIGEST_ANNOTATION = f"{GROUP}/digest"  # of what the object was made from
IMAGE_ANNOTATION = f"{GROUP}/image"
TRANSPORT_ANNOTATION = f"{GROUP}/transport"
SECRETS_ANNOTATION = f"{GROUP}/secrets"  # the versions of those that a pod mounts
TRUST_ANNOTATION = f"{GROUP}/trust"  # the version of the token that a pod was started with
TRUSTED_SITES_ANNOTATION = f"{GROUP}/trusted-sites"  # those that were trusted when a pod was made
ROTATE_ANNOTATION = f"{GROUP}/rotate-ca"  # users give it a new value to ask for a rotation
CHANGED_ANNOTATION = f"{GROUP}/changed-at"
CASCADE_URL_ANNOTATION = f"{GROUP}/cascade-url"  # the one URL to which a Secret's owner lets it be sent

HTTP_PORT = 8000
PROBE_PORT = 8081
METRICS_PORT = 9090
SCHEDULER_PORT = 50051
EXECUTOR_PORT = 50052
RENDEZVOUS_PORT = 50053
VALKEY_PORT = 6379
API_KEY_FIELD = "api-key"
GPU = "nvidia.com/gpu"
HOSTNAME_LABEL = "kubernetes.io/hostname"


def release_of(spec: NetworkSpec) -> str:
    return digest(spec.model.model_dump(mode="json", exclude_defaults=True), spec.dtype, spec.quantization)


def scheduler_name(network: str, release: str) -> str:
    """Of a release's gRPC Service, its Lease and its account. It has at most 63 characters."""
    return f"{network}-sched-{release}"


def rendezvous_name(network: str, group: str) -> str:
    """Of the Service in which a group's ranks look one another up. A group's own name may not suit one."""
    return f"{network}-ranks-{digest(group)}"


def pod_name(stem: str, nonce: str, index: int) -> str:
    """Never used twice, since a scheduler remembers lost executors by name. Short enough for a label."""
    return f"{stem[:57].rstrip('.-')}-{digest(nonce, index)[:5]}"


def key_secret_name(network: str) -> str:
    return f"{network}-api-key"


def link_policy_name(network: str) -> str:
    return f"{network}-cascade"


def valkey_name(network: str) -> str:
    """Of its Service and its policy. Without the digest, it is what a Valkey's own chart would choose."""
    return f"{network}-valkey-{digest(network)[:5]}"


def group_name(network: str, split_id: str, stage: int) -> str:
    """A new split gets new groups, so that a group's layers never change under its pods."""
    return f"{network}-{split_id}-{stage}"


def scheduler_labels(network: str, release: str) -> dict[str, str]:
    return {NETWORK_LABEL: network, COMPONENT_LABEL: "scheduler", RELEASE_LABEL: release}


def executor_labels(network: str) -> dict[str, str]:
    return {NETWORK_LABEL: network, COMPONENT_LABEL: "executor"}


def valkey_labels(network: str) -> dict[str, str]:
    return {NETWORK_LABEL: network, COMPONENT_LABEL: "valkey"}


def part_label(number: int, pods: int) -> str:
    return f"{number}-of-{pods}"


def one_pod_a_replica(group: str, pods_per_replica: int) -> str:
    """For an HPA, which takes the number of pods that match for the number of replicas."""
    return selector({GROUP_LABEL: group, PART_LABEL: part_label(0, pods_per_replica)})


def selector(labels: dict[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in labels.items())


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:8]
