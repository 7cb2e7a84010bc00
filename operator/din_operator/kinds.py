"""The kinds of object that the operator handles, and how to read what all objects have."""

from base64 import b64decode, b64encode
from datetime import datetime
from typing import Any, NamedTuple

from din.spec.schema import API_VERSION

Body = dict[str, Any]  # an object, or part of one, as the API server's JSON has it


class Kind(NamedTuple):
    api_version: str
    name: str

    @classmethod
    def of(cls, body: Body) -> Kind:
        return cls(body["apiVersion"], body["kind"])

    @property
    def plural(self) -> str:
        return f"{self.name.lower()}s".replace("cys", "cies")

    @property
    def header(self) -> Body:
        return {"apiVersion": self.api_version, "kind": self.name}


NETWORK = Kind(API_VERSION, "InferenceNetwork")
GROUP = Kind(API_VERSION, "ShardGroup")
ACCOUNT = Kind("v1", "ServiceAccount")
BUDGET = Kind("policy/v1", "PodDisruptionBudget")
CLAIM = Kind("v1", "PersistentVolumeClaim")
EVENT = Kind("v1", "Event")
LEASE = Kind("coordination.k8s.io/v1", "Lease")
NODE = Kind("v1", "Node")
POD = Kind("v1", "Pod")
POLICY = Kind("networking.k8s.io/v1", "NetworkPolicy")
ROLE = Kind("rbac.authorization.k8s.io/v1", "Role")
ROLE_BINDING = Kind(ROLE.api_version, "RoleBinding")
SECRET = Kind("v1", "Secret")
SERVICE = Kind("v1", "Service")


def name_of(body: Body) -> str:
    return str(body["metadata"]["name"])


def uid_of(body: Body) -> str:
    return str(body["metadata"]["uid"])


def label(body: Body, key: str) -> str:
    return str(body["metadata"].get("labels", {}).get(key, ""))


def annotation(body: Body, key: str) -> str:
    return str(body["metadata"].get("annotations", {}).get(key, ""))


def condition(body: Body, type: str) -> Body:
    """Empty if the object has no such condition."""
    return next((each for each in body.get("status", {}).get("conditions", []) if each["type"] == type), {})


def is_ready(body: Body) -> bool:
    return condition(body, "Ready").get("status") == "True"


def is_terminating(body: Body) -> bool:
    return "deletionTimestamp" in body["metadata"]


def controller_uid(body: Body) -> str | None:
    owners = body["metadata"].get("ownerReferences", [])
    return next((owner["uid"] for owner in owners if owner.get("controller")), None)


def secret_value(secret: Body, key: str) -> bytes:
    return b64decode(secret.get("data", {}).get(key) or "")


def secret_data(values: dict[str, bytes]) -> dict[str, str]:
    return {key: b64encode(value).decode() for key, value in values.items()}


def timestamp(time: datetime) -> str:
    return f"{time:%Y-%m-%dT%H:%M:%SZ}"


def seconds_since(time: str, now: datetime) -> float:
    return (now - datetime.fromisoformat(time)).total_seconds()
