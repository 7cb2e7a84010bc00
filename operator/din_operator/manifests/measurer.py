"""A pod that runs `din measure` on one node and ends."""

from din.spec.choices import Device, Role
from din.spec.resources import InferenceNetwork
from din_operator import names
from din_operator.kinds import POD, Body
from din_operator.manifests.child import child
from din_operator.manifests.executor import executor_variables
from din_operator.manifests.placement import by_name, executor_tolerations
from din_operator.manifests.runtime_pod import runtime_pod_spec
from din_operator.manifests.sites import required_nodes
from din_operator.settings import RuntimeSettings


def measurer_requests(device: Device) -> Body:
    return {"cpu": "250m"} | (
        {"memory": "2Gi", names.GPU: "1"} if device is Device.CUDA else {"memory": "1Gi"}
    )


def measurer_pod(
    network: InferenceNetwork, kind: str, node: str, device: Device, role: Role, settings: RuntimeSettings
) -> Body:
    """It leaves its result in its status, so the operator needs no right to read logs."""
    spec = network.spec.for_role(role)
    limits = {names.GPU: "1"} if device is Device.CUDA else {}
    container = {
        "name": "measure",
        "image": spec.image or settings.image_for(device),
        "env": executor_variables(spec),
        "resources": {"requests": measurer_requests(device), "limits": limits},
    }
    options = [f"--name={node}", f"--device={device}", "--output=/dev/termination-log"]
    options += [f"--threads={spec.cpu}"] if spec.cpu else []
    pod = runtime_pod_spec(container, options, None, {}, executor_tolerations(spec, device), settings) | {
        "restartPolicy": "Never",
        "affinity": {"nodeAffinity": required_nodes([by_name("In", [node])])},
    }
    labels = {names.COMPONENT_LABEL: "measure", names.NODE_KIND_LABEL: kind}
    return child(network, POD, f"{network.metadata.name}-measure-{kind}", labels, spec=pod)
