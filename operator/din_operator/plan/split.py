"""Chooses a network's device and puts the cluster's nodes to the planner as machines.

A split is kept in the status and named by a digest of what the user asked for. Free memory, the number
of replicas and the operator's release are not in that digest, so none of them ever moves a layer.
"""

from collections import Counter

from din.errors import DinError
from din.planner.profile import ModelProfile
from din.planner.split import Machine, plan_stages
from din.spec.choices import Device
from din.spec.quantity import parse_memory
from din.spec.resources import ExecutorSettings, InferenceNetwork, NetworkSpec
from din.spec.status import PlannedStage, Split
from din_operator.manifests.executor import executor_resources, memory_quantity
from din_operator.names import GPU, digest
from din_operator.plan.observed import Survey
from din_operator.plan.room import UNLABELLED_GPU_MEMORY, Room, rooms


def split_id(spec: NetworkSpec, fingerprint: str) -> str:
    # Defaults are left out so that a release which adds a field changes no digest.
    shaping = {"stages", "device", *ExecutorSettings.model_fields}
    asked = spec.model_dump(mode="json", exclude_defaults=True, include=shaping)
    return digest(asked, fingerprint)


def make_split(network: InferenceNetwork, profile: ModelProfile, survey: Survey) -> Split:
    """Raises DinError, with the numbers, if there is none."""
    devices = [network.spec.device]
    if network.spec.device is Device.AUTO:
        has_gpus = any(node["status"]["allocatable"].get(GPU, "0") != "0" for node in survey.nodes)
        devices = [Device.CUDA, Device.CPU] if has_gpus else [Device.CPU]
    errors = []
    for device in devices:
        try:
            return _split_on(device, network.spec, profile, rooms(network, device, survey))
        except DinError as error:
            errors.append(f"on {device}, {error}" if len(devices) > 1 else str(error))
    raise DinError("; ".join(errors))


def _split_on(device: Device, spec: NetworkSpec, profile: ModelProfile, nodes: list[Room]) -> Split:
    # With more stages than layers, the planner's complaint is the one to hear.
    too_many = (spec.stages or 1) > profile.layer_count
    machines = [] if too_many else _machines(device, spec, nodes, most=profile.layer_count * spec.replicas)
    stages = [
        PlannedStage(
            layer_start=stage.layers.start,
            layer_end=stage.layers.end,
            memory=spec.memory if spec.memory or device is Device.CUDA else memory_quantity(stage.memory),
            nodes=[machine.partition("#")[0] for machine in stage.machines],
        )
        for stage in plan_stages(profile, machines, spec.stages, spec.replicas)
    ]
    fingerprint = profile.fingerprint
    return Split(id=split_id(spec, fingerprint), fingerprint=fingerprint, device=device, stages=stages)


def _machines(device: Device, spec: NetworkSpec, nodes: list[Room], most: int) -> list[Machine]:
    """Whole nodes, or where a request settles how many executors a node takes, one machine for each."""
    if not nodes:
        raise DinError(
            "no node is ready, matches spec.nodeSelector and has only taints that spec.tolerations accept"
        )
    requests = executor_resources(spec, device, spec.memory)["requests"]
    nodes = sorted(nodes, key=lambda room: -room.memory)
    # Every node's first seat comes before any node's second, which spreads the stages.
    seats = sorted(
        ((turn, room) for room in nodes for turn in range(min(room.fits(requests), most))),
        key=lambda seat: seat[0],
    )
    needed = (spec.stages or 1) * spec.replicas
    if len(seats) < needed:
        each = ", ".join(f"{key}: {amount}" for key, amount in requests.items() if amount)
        advice = "add GPUs, or use fewer" if device is Device.CUDA else "add nodes, or ask for less"
        raise DinError(
            f"{needed} executor(s) each request {each}, but the nodes have room for {len(seats)}; {advice}"
        )

    if spec.memory or device is Device.CUDA:
        return [Machine(f"{room.node}#{turn}", _seat_memory(device, spec, room)) for turn, room in seats]
    whole = [Machine(room.node, room.memory) for turn, room in seats if turn == 0]
    if needed <= len(whole) or spec.cpu is None:
        return whole
    # The planner would share nodes by their memory alone, and could overfill their cores.
    tenants = Counter(room.node for _, room in seats[:needed])
    return [
        Machine(f"{room.node}#{turn}", room.memory // tenants[room.node]) for turn, room in seats[:needed]
    ]


def _seat_memory(device: Device, spec: NetworkSpec, room: Room) -> int:
    limits = [parse_memory(spec.memory)] if spec.memory else []
    if device is Device.CUDA and room.gpu_memory:
        limits.append(room.gpu_memory)
    return min(limits, default=UNLABELLED_GPU_MEMORY)
