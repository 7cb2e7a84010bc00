"""The names, labels and ports that tie a network's objects together."""

import hashlib
import json

from din.spec.resources import SCHEDULER_SUFFIX
from din.spec.schema import GROUP

MANAGER = "din-operator"
MANAGED_BY_LABEL = "app.kubernetes.io/managed-by"
COMPONENT_LABEL = "app.kubernetes.io/component"
NETWORK_LABEL = f"{GROUP}/network"
GROUP_LABEL = f"{GROUP}/shard-group"
DIGEST_ANNOTATION = f"{GROUP}/digest"  # of what the object was made from

HTTP_PORT = 8000
SCHEDULER_PORT = 50051
EXECUTOR_PORT = 50052
API_KEY_FIELD = "api-key"
GPU = "nvidia.com/gpu"


def scheduler_name(network: str) -> str:
    return network + SCHEDULER_SUFFIX


def key_secret_name(network: str) -> str:
    return f"{network}-api-key"


def group_name(network: str, split_id: str, stage: int) -> str:
    """A new split gets new groups, so that a group's layers never change under its pods."""
    return f"{network}-{split_id}-{stage}"


def scheduler_labels(network: str) -> dict[str, str]:
    return {NETWORK_LABEL: network, COMPONENT_LABEL: "scheduler"}


def executor_labels(network: str) -> dict[str, str]:
    return {NETWORK_LABEL: network, COMPONENT_LABEL: "executor"}


def selector(labels: dict[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in labels.items())


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:8]
