"""A network's front: the scheduler's Deployment, its two Services and the API key."""

from din.spec.resilience import Resilience
from din.spec.resources import InferenceNetwork
from din_operator import names
from din_operator.kinds import DEPLOYMENT, SECRET, SERVICE, Body
from din_operator.manifests.child import child, common_labels
from din_operator.manifests.runtime_pod import literal, probes, runtime_pod_spec, secret_variable
from din_operator.settings import RuntimeSettings


def scheduler_template(network: InferenceNetwork, settings: RuntimeSettings) -> Body:
    """Its digest tells a pod that runs the present spec from one that is about to be replaced."""
    name, spec = network.metadata.name, network.spec
    resilience = spec.model_dump_json(
        include=set(Resilience.model_fields), by_alias=True, exclude_defaults=True
    )
    options = [
        f"--name={name}",
        f"--dtype={spec.dtype}",
        "--host=0.0.0.0",
        f"--port={names.HTTP_PORT}",
        "--grpc-host=0.0.0.0",
        f"--grpc-port={names.SCHEDULER_PORT}",
        f"--resilience={resilience}",
    ]
    if spec.model.revision:
        options.append(f"--revision={literal(spec.model.revision)}")
    container = {
        "name": "scheduler",
        "image": settings.cpu_image,
        "env": [secret_variable("DIN_API_KEY", names.key_secret_name(name), names.API_KEY_FIELD)],
        "ports": [
            {"name": "http", "containerPort": names.HTTP_PORT},
            {"name": "grpc", "containerPort": names.SCHEDULER_PORT},
        ],
        "resources": {"requests": {"cpu": "100m", "memory": "700Mi"}},
        # Ready once it listens: executors must reach it before it can serve, and callers get a 503
        # that says why.
        **probes(names.SCHEDULER_PORT),
    }
    tolerations = [toleration.to_json() for toleration in spec.tolerations]
    pod = runtime_pod_spec(container, options, spec.model, tolerations, settings)
    metadata = {
        "labels": common_labels(network) | names.scheduler_labels(name),
        "annotations": {names.DIGEST_ANNOTATION: names.digest(pod)},
    }
    return {"metadata": metadata, "spec": pod}


def scheduler_deployment(network: InferenceNetwork, settings: RuntimeSettings) -> Body:
    name = network.metadata.name
    spec = {
        "replicas": 1,
        "revisionHistoryLimit": 1,
        "selector": {"matchLabels": names.scheduler_labels(name)},
        # Two schedulers would divide the executors between them. Recreate would wait for ever on a
        # pod whose node is dead.
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}},
        "template": scheduler_template(network, settings),
    }
    return child(network, DEPLOYMENT, names.scheduler_name(name), spec=spec)


def services(network: InferenceNetwork) -> list[Body]:
    """gRPC has a Service of its own, so that exposing the API exposes nothing else."""
    name = network.metadata.name

    def service(service_name: str, protocol: str, port: int) -> Body:
        ports = [{"name": protocol, "port": port, "targetPort": protocol}]
        return child(
            network, SERVICE, service_name, spec={"selector": names.scheduler_labels(name), "ports": ports}
        )

    return [
        service(name, "http", names.HTTP_PORT),
        service(names.scheduler_name(name), "grpc", names.SCHEDULER_PORT),
    ]


def key_secret(network: InferenceNetwork, key: str) -> Body:
    name = names.key_secret_name(network.metadata.name)
    return child(network, SECRET, name, stringData={names.API_KEY_FIELD: key})
