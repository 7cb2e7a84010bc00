"""What a network's pods have in common. It passes the `restricted` level."""

from collections.abc import Sequence

from din.logs import FORMAT_VARIABLE
from din.spec.model import ModelSpec
from din.transport.identity import FILES, IDENTITY_VARIABLE
from din_operator import names
from din_operator.kinds import Body
from din_operator.manifests.extra import Extra
from din_operator.own_secrets import OwnSecret
from din_operator.settings import RuntimeSettings

# Kubernetes would wait five minutes before it gives up on a pod whose node is silent or not ready. It
# obeys the first toleration that matches a taint, so these go before the user's.
_LEAVE_A_DEAD_NODE = [
    {
        "key": f"node.kubernetes.io/{state}",
        "operator": "Exists",
        "effect": "NoExecute",
        "tolerationSeconds": 5,
    }
    for state in ("not-ready", "unreachable")
]
# A pod that is asked to stop exits as soon as its requests have ended or moved, and at the latest after this.
DRAIN_SECONDS = 600
IMAGE_USER = 65532  # and group
# For a pod that writes to a volume.
OWNS_VOLUMES = {"fsGroup": IMAGE_USER, "fsGroupChangePolicy": "OnRootMismatch"}
# Only /tmp is writable, and the uid may be one that the image has no account for.
_HOME = {"HOME": "/tmp", "USER": "din", "HF_HOME": "/tmp/huggingface"}
_IDENTITY_FOLDER = "/etc/din/identity"


def literal(text: str) -> str:
    """Keeps the kubelet from expanding `$(NAME)` in a user's text."""
    return text.replace("$", "$$")


def secret_volume(name: str, secret: str, fields: Sequence[str] = ()) -> Body:
    """With these fields, or all. The kubelet keeps the files up to date."""
    items = {"items": [{"key": each, "path": each} for each in fields]} if fields else {}
    return {"name": name, "secret": {"secretName": secret, **items}}


def identity_extra(network: str) -> Extra:
    return Extra(
        options=[f"--probe-port={names.PROBE_PORT}"],  # the kubelet has no certificate
        env=[{"name": IDENTITY_VARIABLE, "value": _IDENTITY_FOLDER}],
        volumes={_IDENTITY_FOLDER: secret_volume("identity", OwnSecret.IDENTITY.name_for(network), FILES)},
    )


def token_variable(model: ModelSpec | None, name: str) -> list[Body]:
    secret = model and model.token_secret
    return [{"name": name, "valueFrom": {"secretKeyRef": secret.to_json()}}] if secret else []


def model_volume(model: ModelSpec | None, name: str) -> tuple[list[Body], list[Body]]:
    """The volume and its mount, if it has one."""
    if not (model and model.volume):
        return [], []
    claim = model.volume.persistent_volume_claim.to_json() | {"readOnly": True}
    folder = {"subPath": model.volume.sub_path} if model.volume.sub_path else {}
    mount = {"name": name, "mountPath": model.path, "readOnly": True, **folder}
    return [{"name": name, "persistentVolumeClaim": claim}], [mount]


def probes(ready_service: str) -> Body:
    """The unnamed gRPC service is healthy once the process listens, so a long load never kills it."""
    alive = {"grpc": {"port": names.PROBE_PORT}, "timeoutSeconds": 5}
    ready = alive | {"grpc": {"port": names.PROBE_PORT, "service": ready_service}}
    return {
        "startupProbe": alive | {"periodSeconds": 1, "failureThreshold": 300},
        "livenessProbe": alive | {"periodSeconds": 5, "failureThreshold": 6},
        "readinessProbe": ready | {"periodSeconds": 1, "failureThreshold": 3},
    }


def runtime_pod_spec(
    container: Body,
    options: Sequence[str],
    model: ModelSpec | None,
    volumes: dict[str, Body],
    tolerations: list[Body],
    settings: RuntimeSettings,
) -> Body:
    """Completes a container that is named after the `din` command which it runs.

    `volumes` are by the folder that each is mounted at.
    """
    usual = _HOME | {FORMAT_VARIABLE: settings.log_format}
    env = [{"name": name, "value": value} for name, value in usual.items()] + settings.env + container["env"]
    env += token_variable(model, "HF_TOKEN")

    volumes = {"/tmp": {"name": "tmp", "emptyDir": {}}} | volumes
    mounts: list[Body] = [{"name": volume["name"], "mountPath": path} for path, volume in volumes.items()]
    claims, claim_mounts = model_volume(model, "model")

    container = container | {
        "args": [container["name"], *options, *(["--", literal(model.source)] if model else [])],
        "env": list({variable["name"]: variable for variable in env}.values()),
        "volumeMounts": mounts + claim_mounts,
    }
    return restricted_pod_spec(container, [*volumes.values(), *claims], tolerations, settings) | {
        "terminationGracePeriodSeconds": DRAIN_SECONDS
    }


def restricted_pod_spec(
    container: Body, volumes: list[Body], tolerations: list[Body], settings: RuntimeSettings
) -> Body:
    container = container | {
        "imagePullPolicy": settings.image_pull_policy,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
        },
    }
    return {
        "containers": [container],
        "volumes": volumes,
        "tolerations": _LEAVE_A_DEAD_NODE + tolerations,
        "imagePullSecrets": settings.image_pull_secrets,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,  # a network named `din` would otherwise set DIN_PORT
        # As process 1 it would ignore a SIGTERM that came before its handler, and outstay all its grace.
        "shareProcessNamespace": True,
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
    }
