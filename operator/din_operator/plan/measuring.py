"""Finds out how fast each kind of node is, before a split among unlike nodes is made.

One pod for each kind runs `din measure`. The results are kept in the network's status for its later splits.
"""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from pydantic import ValidationError

from din.spec.choices import Device, Role
from din.spec.machines import MachineSpec
from din.spec.status import NodeSpeed
from din_operator import names
from din_operator.kinds import Body, is_terminating, label, seconds_since
from din_operator.manifests.measurer import measurer_pod, measurer_requests
from din_operator.plan.changes import Writes
from din_operator.plan.observed import ObservedNetwork, Survey
from din_operator.plan.pod_health import has_ended, last_words, why_not_ready
from din_operator.plan.room import Applicant, Room, rooms
from din_operator.settings import RuntimeSettings

# It takes some seconds, once the node has the image.
PATIENCE_SECONDS = 120


class Errand(NamedTuple):
    kind: str
    node: str
    device: Device
    role: Role


def take_stock(
    seen: ObservedNetwork, applicant: Applicant, survey: Survey, now: datetime
) -> tuple[list[NodeSpeed], list[Errand]]:
    """The speeds that are known by now, and the measurements that a split must still wait for."""
    speeds, offered = list(seen.network.status.speeds), rooms(applicant, survey, without=())
    usable = [
        (device, room)
        for device, each in offered.items()
        for room in each
        if device is Device.CPU or room.free[names.GPU]
    ]
    if len({room.kind for _, room in usable}) < 2:
        return speeds, []

    errands: dict[str, Errand] = {}
    for device, room in sorted(usable, key=_best_to_measure):
        if room.fits(measurer_requests(device)):
            errands.setdefault(room.kind, Errand(room.kind, room.node, device, applicant.role))
    for kind, pod in _pods(seen).items():
        if kind in errands and kind not in (each.kind for each in speeds) and _is_over(pod, now):
            speeds.append(_result(pod, errands[kind]))
    known = {each.kind for each in speeds}
    return speeds, [errand for kind, errand in errands.items() if kind not in known]


def plan_measurers(seen: ObservedNetwork, errands: Sequence[Errand], settings: RuntimeSettings) -> Writes:
    pods, wanted = _pods(seen), {errand.kind for errand in errands}
    return Writes(
        create=[measurer_pod(seen.network, *each, settings) for each in errands if each.kind not in pods],
        kill=[pod for kind, pod in pods.items() if kind not in wanted and not is_terminating(pod)],
    )


def _best_to_measure(offer: tuple[Device, Room]) -> tuple[bool, float]:
    """With a GPU, one pod measures both. The idlest node is disturbed least, and disturbs least."""
    device, room = offer
    return device is Device.CPU, -float(room.free["cpu"])


def _pods(seen: ObservedNetwork) -> dict[str, Body]:
    return {kind: pod for pod in seen.family.pods if (kind := label(pod, names.NODE_KIND_LABEL))}


def _is_over(pod: Body, now: datetime) -> bool:
    is_late = seconds_since(pod["metadata"]["creationTimestamp"], now) >= PATIENCE_SECONDS
    return is_late or has_ended(pod) or why_not_ready(pod, now).reason.is_fault


def _result(pod: Body, errand: Errand) -> NodeSpeed:
    with suppress(ValidationError):
        said = MachineSpec.model_validate_json(last_words(pod).removeprefix("- "))
        return NodeSpeed(
            kind=errand.kind, node=said.name, cpu=said.speed, gpu=said.gpus.speed if said.gpus else None
        )
    return NodeSpeed(kind=errand.kind, node=errand.node)
