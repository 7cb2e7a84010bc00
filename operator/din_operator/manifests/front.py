"""How a network is reached: its Services and its API key."""

from typing import NamedTuple

from din.spec.resources import InferenceNetwork
from din_operator import names
from din_operator.kinds import SECRET, SERVICE, Body
from din_operator.manifests.child import child


class Backends(NamedTuple):
    """Which of a release's schedulers a Service leads to. By default the ready one."""

    release: str
    pod: str | None = None
    even_unready: bool = False


def http_service(network: InferenceNetwork, backends: Backends) -> Body:
    return _service(network, network.metadata.name, "http", names.HTTP_PORT, backends)


def base_url(network: InferenceNetwork, has_tls: bool) -> str:
    scheme, identity = "https" if has_tls else "http", network.metadata
    return f"{scheme}://{identity.name}.{identity.namespace}.svc:{names.HTTP_PORT}/v1"


def grpc_service(network: InferenceNetwork, backends: Backends) -> Body:
    """gRPC has a Service of its own, so that exposing the API exposes nothing else."""
    name = names.scheduler_name(network.metadata.name, backends.release)
    return _service(network, name, "grpc", names.SCHEDULER_PORT, backends)


def _service(network: InferenceNetwork, name: str, protocol: str, port: int, backends: Backends) -> Body:
    selector = names.scheduler_labels(network.metadata.name, backends.release)
    spec = {
        "selector": selector | ({names.POD_LABEL: backends.pod} if backends.pod else {}),
        "publishNotReadyAddresses": backends.even_unready,
        "ports": [{"name": protocol, "port": port, "targetPort": protocol}],
    }
    return child(network, SERVICE, name, {names.RELEASE_LABEL: backends.release}, spec=spec)


def key_secret(network: InferenceNetwork, key: str) -> Body:
    name = names.key_secret_name(network.metadata.name)
    return child(network, SECRET, name, stringData={names.API_KEY_FIELD: key})
