"""Chooses a network's device and puts the cluster's nodes to the planner as machines.

A split is kept in the status and named by a digest of what the user asked for. Free memory, the number
of replicas and the operator's release are not in that digest, so none of them ever moves a layer.
"""

from din.errors import DinError
from din.planner.profile import ModelProfile
from din.planner.split import Machine, plan_stages
from din.spec.choices import Device
from din.spec.quantity import parse_memory
from din.spec.resources import InferenceNetwork, NetworkSpec
from din.spec.status import PlannedStage, Split
from din_operator.manifests.executor import executor_resources, memory_quantity
from din_operator.names import GPU, digest
from din_operator.plan.observed import Survey
from din_operator.plan.room import UNLABELLED_GPU_MEMORY, Room, rooms


def split_id(spec: NetworkSpec, fingerprint: str) -> str:
    # Defaults are left out so that a release which adds a field changes no digest.
    asked = spec.model_dump(mode="json", exclude_defaults=True, exclude={"model", "dtype", "replicas"})
    return digest(asked, fingerprint)


def make_split(network: InferenceNetwork, profile: ModelProfile, survey: Survey) -> Split:
    """Raises DinError, with the numbers, if there is none."""
    if network.spec.device is not Device.AUTO:
        return _split_on(network.spec.device, network, profile, survey)
    try:
        return _split_on(Device.CUDA, network, profile, survey)
    except DinError:
        return _split_on(Device.CPU, network, profile, survey)


def _split_on(device: Device, network: InferenceNetwork, profile: ModelProfile, survey: Survey) -> Split:
    spec = network.spec
    nodes = rooms(network, device, survey)
    if not nodes:
        raise DinError(
            "no node is ready, matches spec.nodeSelector and has only taints that spec.tolerations accept"
        )

    # A GPU, or a set amount of memory, is a seat for one executor. Otherwise the planner shares out nodes.
    seated = device is Device.CUDA or spec.memory is not None
    requests = executor_resources(spec, device, spec.memory)["requests"]
    seats = _seats(nodes, requests, device, spec, most=profile.layer_count * spec.replicas)
    if len(seats) < (needed := min(spec.stages or 1, profile.layer_count) * spec.replicas):
        raise DinError(_too_few_seats(needed, len(seats), requests))
    machines = (
        seats
        if seated
        else [Machine(room.node, int(room.free["memory"])) for room in nodes if room.fits(requests)]
    )

    stages = [
        PlannedStage(
            layer_start=stage.layers.start,
            layer_end=stage.layers.end,
            memory=spec.memory if seated else memory_quantity(stage.memory),
            nodes=[machine.partition("#")[0] for machine in stage.machines],
        )
        for stage in plan_stages(profile, machines, spec.stages, spec.replicas)
    ]
    return Split(
        id=split_id(spec, profile.fingerprint), fingerprint=profile.fingerprint, device=device, stages=stages
    )


def _seats(
    nodes: list[Room], requests: dict[str, str], device: Device, spec: NetworkSpec, most: int
) -> list[Machine]:
    """Every node's first seat comes before any node's second, which spreads the stages."""
    allowed = parse_memory(spec.memory) if spec.memory else None
    seats = []
    for room in sorted(nodes, key=lambda room: -room.free["memory"]):
        limits = [allowed, room.gpu_memory if device is Device.CUDA else None]
        memory = min((limit for limit in limits if limit is not None), default=UNLABELLED_GPU_MEMORY)
        seats += [
            (turn, Machine(f"{room.node}#{turn}", memory)) for turn in range(min(room.fits(requests), most))
        ]
    return [machine for _, machine in sorted(seats, key=lambda seat: seat[0])]


def _too_few_seats(needed: int, found: int, requests: dict[str, str]) -> str:
    each = ", ".join(f"{key}: {amount}" for key, amount in requests.items() if amount)
    advice = "add GPUs, or set spec.device to cpu" if GPU in requests else "add nodes, or ask for less"
    return f"{needed} executor(s) each request {each}, but the nodes have room for {found}; {advice}"
