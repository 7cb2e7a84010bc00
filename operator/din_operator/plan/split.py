"""Chooses a network's device and puts the cluster's nodes to the planner as machines.

A split is kept in the status and named by a digest of what the user asked for. Free memory, the number
of replicas and the operator's release are not in that digest, so none of them ever moves a layer.
"""

from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from functools import reduce

from din.errors import DinError
from din.planner.profile import ModelProfile
from din.planner.split import Machine, plan_stages
from din.spec.choices import Device
from din.spec.quantity import parse_memory
from din.spec.resources import ExecutorSettings, InferenceNetwork, NetworkSpec
from din.spec.status import PlannedStage, Split
from din_operator.kinds import Body
from din_operator.manifests.executor import executor_resources, memory_quantity
from din_operator.names import GPU, digest, release_of
from din_operator.plan.observed import Survey
from din_operator.plan.room import UNLABELLED_GPU_MEMORY, Room, present_groups, rooms
from din_operator.plan.stages import group_names


def split_id(spec: NetworkSpec, fingerprint: str) -> str:
    # Defaults are left out so that a release which adds a field changes no digest.
    shaping = {"stages", "device", *ExecutorSettings.model_fields}
    asked = spec.model_dump(mode="json", exclude_defaults=True, include=shaping)
    return digest(asked, release_of(spec), fingerprint)


def make_split(network: InferenceNetwork, profile: ModelProfile, survey: Survey) -> Split:
    """Raises DinError, with the numbers, if there is none.

    The split outlasts the rollout, so one that fits beside the old executors is taken only if it is as good.
    """
    old = present_groups(network, survey)
    best = _best_split(network, profile, survey, without=old)
    if not old:
        return best
    with suppress(DinError):
        beside = _best_split(network, profile, survey, without=())
        if beside.device is best.device and len(beside.stages) == len(best.stages):
            return beside
    return _with_displacements(network, best, survey)


def _with_displacements(network: InferenceNetwork, split: Split, survey: Survey) -> Split:
    """Gives each stage in turn the room of as few old groups as it needs, and of those that serve last."""
    status = network.status
    serving = group_names(network, status.outgoing.split if status.outgoing else status.split)
    nodes_of = present_groups(network, survey)
    gone = [name for name in group_names(network, split) if name in nodes_of]  # these stay, as the new ones
    tenants: list[tuple[str, Body]] = []
    stages = []

    def is_overfull(node: str) -> bool:
        (room,) = (room for room in rooms(network, split.device, survey, gone) if room.node == node)
        return reduce(Room.less, (requests for where, requests in tenants if where == node), room).is_overfull

    for stage in split.stages:
        requests = executor_resources(network.spec, split.device, stage.memory)["requests"]
        tenants += [(node, requests) for node in stage.nodes]
        before = len(gone)
        for group in sorted(nodes_of, key=lambda group: group in serving):
            if group not in gone and any(map(is_overfull, nodes_of[group] & {*stage.nodes})):
                gone.append(group)
        stages.append(stage.model_copy(update={"displaces": gone[before:]}))
    return split.model_copy(update={"stages": stages})


def _best_split(
    network: InferenceNetwork, profile: ModelProfile, survey: Survey, without: Collection[str]
) -> Split:
    devices = [network.spec.device]
    if network.spec.device is Device.AUTO:
        has_gpus = any(node["status"]["allocatable"].get(GPU, "0") != "0" for node in survey.nodes)
        devices = [Device.CUDA, Device.CPU] if has_gpus else [Device.CPU]
    errors = []
    for device in devices:
        try:
            return _split_on(device, network.spec, profile, rooms(network, device, survey, without))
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
