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
    port = {"name": _scheme(network), "port": names.HTTP_PORT, "targetPort": "http"}  # meshes go by the name
    return _service(network, network.metadata.name, port, backends)


def base_url(network: InferenceNetwork) -> str:
    host = f"{network.metadata.name}.{network.metadata.namespace}.svc"
    return f"{_scheme(network)}://{host}:{names.HTTP_PORT}/v1"


def _scheme(network: InferenceNetwork) -> str:
    return "https" if network.spec.tls_secret else "http"


def grpc_service(network: InferenceNetwork, backends: Backends) -> Body:
    """gRPC has a Service of its own, so that exposing the API exposes nothing else."""
    name = names.scheduler_name(network.metadata.name, backends.release)
    return _service(
        network, name, {"name": "grpc", "port": names.SCHEDULER_PORT, "targetPort": "grpc"}, backends
    )


def _service(network: InferenceNetwork, name: str, port: Body, backends: Backends) -> Body:
    selector = names.scheduler_labels(network.metadata.name, backends.release)
    spec = {
        "selector": selector | ({names.POD_LABEL: backends.pod} if backends.pod else {}),
        "publishNotReadyAddresses": backends.even_unready,
        "ports": [port],
    }
    return child(network, SERVICE, name, {names.RELEASE_LABEL: backends.release}, spec=spec)


def key_secret(network: InferenceNetwork, key: str) -> Body:
    name = names.key_secret_name(network.metadata.name)
    return child(network, SECRET, name, stringData={names.API_KEY_FIELD: key})
