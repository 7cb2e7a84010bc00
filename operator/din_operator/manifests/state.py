"""What a network's store of KV blocks needs: its Secret, and the Valkey that the operator may run."""

from din.spec.quantity import MIB, memory_quantity, parse_memory
from din.spec.resources import InferenceNetwork, NetworkSpec
from din.spec.state import PASSWORD_VARIABLE, SECRET_VARIABLE, StateSettings, Valkey
from din_operator import names
from din_operator.kinds import POD, SERVICE, Body, secret_value
from din_operator.manifests.child import child, own_secret
from din_operator.manifests.runtime_pod import IMAGE_USER, restricted_pod_spec, secret_volume
from din_operator.manifests.sites import beside_the_scheduler
from din_operator.own_secrets import OwnSecret, Secrets
from din_operator.settings import RuntimeSettings

_SECRET_FIELD, _PASSWORD_FIELD, _CONFIG_FILE = "secret", "valkey-password", "valkey.conf"
_CONFIG_FOLDER = "/etc/valkey"


def state_secret(network: InferenceNetwork, secret: str, password: str) -> Body:
    """Valkey reads its password from a file, so that no command line shows it."""
    values = {_SECRET_FIELD: secret, _PASSWORD_FIELD: password, _CONFIG_FILE: f"requirepass {password}\n"}
    files = {key: value.encode() for key, value in values.items()}
    return own_secret(network, OwnSecret.STATE, files, immutable=True)


def runs_own_valkey(spec: NetworkSpec) -> bool:
    return spec.state.valkey is not None and spec.state.valkey.address is None


def state_for_scheduler(network: InferenceNetwork) -> StateSettings:
    if not runs_own_valkey(network.spec):
        return network.spec.state
    host = f"{names.valkey_name(network.metadata.name)}.{network.metadata.namespace}.svc"
    return network.spec.state.model_copy(update={"valkey": Valkey(address=f"{host}:{names.VALKEY_PORT}")})


def state_variables(network: InferenceNetwork) -> list[Body]:
    """For schedulers, which pass them on to their executors."""
    own, valkey = OwnSecret.STATE.name_for(network.metadata.name), network.spec.state.valkey
    sources = {SECRET_VARIABLE: {"name": own, "key": _SECRET_FIELD}}
    if runs_own_valkey(network.spec):
        sources[PASSWORD_VARIABLE] = {"name": own, "key": _PASSWORD_FIELD}
    elif valkey and valkey.password_secret:
        sources[PASSWORD_VARIABLE] = valkey.password_secret.to_json()
    return [{"name": name, "valueFrom": {"secretKeyRef": source}} for name, source in sources.items()]


def credentials_version(network: InferenceNetwork, secrets: Secrets) -> str:
    """A process reads them only as it starts, and a Valkey and its clients must agree on them.

    The network's random secret is among them, so the digest does not help to guess a password.
    """
    used = (each["valueFrom"]["secretKeyRef"] for each in state_variables(network))
    values = [secret_value(secrets.get(each["name"], {}), each["key"]).hex() for each in used]
    return names.digest(values) if network.spec.state.valkey else ""


def valkey_service(network: InferenceNetwork) -> Body:
    name = network.metadata.name
    labels, ports = names.valkey_labels(name), [{"name": "valkey", "port": names.VALKEY_PORT}]
    return child(network, SERVICE, names.valkey_name(name), labels, spec={"selector": labels, "ports": ports})


def valkey_pod(network: InferenceNetwork, name: str, secrets: Secrets, settings: RuntimeSettings) -> Body:
    # Clients keep their blocks within `size`. The rest is for keys, records and connections.
    most = parse_memory(network.spec.state.size) * 5 // 4 + 16 * MIB
    memory = memory_quantity(most * 5 // 4 + 64 * MIB)  # and for what the allocator wastes
    options = {"maxmemory": str(most), "maxmemory-policy": "volatile-lru", "save": "", "appendonly": "no"}
    container = {
        "name": "valkey",
        "image": settings.valkey_image,
        "command": ["valkey-server", f"{_CONFIG_FOLDER}/{_CONFIG_FILE}"],
        "args": [word for option, value in options.items() for word in (f"--{option}", value)],
        "ports": [{"name": "valkey", "containerPort": names.VALKEY_PORT}],
        "resources": {"requests": {"cpu": "100m", "memory": memory}, "limits": {"memory": memory}},
        "volumeMounts": [{"name": "config", "mountPath": _CONFIG_FOLDER}],
        "readinessProbe": {"tcpSocket": {"port": "valkey"}, "periodSeconds": 2},
        # Without the password it is refused, which shows as well that the server is not hung.
        "livenessProbe": {"exec": {"command": ["valkey-cli", "ping"]}, "timeoutSeconds": 5},
    }
    config = secret_volume("config", OwnSecret.STATE.name_for(network.metadata.name), [_CONFIG_FILE])
    tolerations = [toleration.to_json() for toleration in network.spec.tolerations]
    spec = restricted_pod_spec(container, [config], tolerations, settings)
    spec["securityContext"] |= {"runAsUser": IMAGE_USER, "runAsGroup": IMAGE_USER}  # its image begins as root
    if affinity := beside_the_scheduler(network.spec):
        spec["affinity"] = affinity
    pod = child(network, POD, name, names.valkey_labels(network.metadata.name), spec=spec)
    digest = names.digest(spec, credentials_version(network, secrets))
    pod["metadata"]["annotations"] = {names.DIGEST_ANNOTATION: digest}
    return pod
