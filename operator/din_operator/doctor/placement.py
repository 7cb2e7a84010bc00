"""What keeps a network's executors from finding nodes."""

from din.doctor.findings import Notes, Outcome, Unknown, known, ok, problem, some, warning
from din.doctor.models import profile_of
from din.errors import DinError
from din.spec.choices import Device, Role
from din.spec.resources import NetworkSpec
from din_operator import names
from din_operator.doctor.facts import Case
from din_operator.kinds import Body, label, name_of
from din_operator.manifests.placement import executor_tolerations
from din_operator.manifests.sites import site_of
from din_operator.plan.allowances import CONTROL_PLANE_TAINTS
from din_operator.plan.conditions import Reason
from din_operator.plan.roles import wanted_roles
from din_operator.plan.room import Applicant, allowed_devices, is_open, matches, untolerated
from din_operator.plan.split import make_split

# Set by GPU feature discovery, node feature discovery and the large clouds, with or without a device plugin.
_GPU_LABELS = (
    *("nvidia.com/gpu.present", "nvidia.com/gpu.product", "feature.node.kubernetes.io/pci-10de.present"),
    *(
        "cloud.google.com/gke-accelerator",
        "k8s.amazonaws.com/accelerator",
        "kubernetes.azure.com/accelerator",
    ),
)
_MAKE_ROOM = "Add nodes or free some, ask for fewer stages or replicas, or set spec.quantization to int8."


def node_selector(case: Case) -> Notes:
    nodes = [node for node in known(case.cluster.nodes) if is_open(node)]
    for field, spec in _roles(case):
        if not _selected(case, spec):
            wanted = some(f"{key}={value}" for key, value in spec.node_selector.items())
            yield problem(
                f"no node is ready and uncordoned{wanted and f', and has {wanted}'}",
                f"Correct {field}.nodeSelector, or label or uncordon a node.",
            )
    sites = case.network.spec.sites
    staffed = {site_of(node["metadata"].get("labels", {}), sites) for node in nodes}
    for site in (site for site in sites if site.name not in staffed):
        report = problem if site.name == case.network.spec.scheduler_site else warning
        yield report(
            f"no ready node is at the site {site.name}", "Correct its nodeSelector, or label a node."
        )


def device_plugin(case: Case) -> Notes:
    for field, spec in _roles(case):
        nodes = _selected(case, spec)
        idle = [name_of(node) for node in nodes if _looks_to_have_gpus(node) and not _offers(node, names.GPU)]
        with_gpus = [name_of(node) for node in nodes if _offers(node, names.GPU)]
        is_fatal = spec.device is Device.CUDA and nodes and not with_gpus
        if is_fatal or (idle and spec.device is not Device.CPU):
            yield (problem if is_fatal else warning)(
                f"{some(idle)} should have GPUs, but offer no {names.GPU}"
                if idle
                else f"no node offers {names.GPU}",
                f"Install NVIDIA's device plugin and see that its pods run, or set {field}.device to cpu.",
            )
        elif with_gpus and spec.device is not Device.CPU:
            yield ok(f"GPUs are offered by {some(with_gpus)}")
        for resource in spec.extended_resources:
            if nodes and not any(_offers(node, resource) for node in nodes):
                advice = f"Install its device plugin, or take it out of {field}.extendedResources."
                yield problem(f"no node offers {resource}", advice)


def taints(case: Case) -> Notes:
    for field, spec in _roles(case):
        obstacles = {
            name_of(node): untolerated(node, executor_tolerations(spec, devices[0]))
            for node in _selected(case, spec)
            if (devices := _devices_on(node, spec))
        }
        if not obstacles:
            continue
        shut = {name: found for name, found in obstacles.items() if found}
        # The control plane is shut on purpose.
        wasted = {name: found for name, found in shut.items() if not any(map(_is_control_planes, found))}
        shown = wasted or shut
        listed = some(f"{name} ({some(taint['key'] for taint in found)})" for name, found in shown.items())
        if len(shut) < len(obstacles) and not (wasted and _lacks_room(case)):
            others = f"; taints keep them from {listed}" if wasted else ""
            yield ok(f"{len(obstacles) - len(shut)} node(s) accept its executors{others}")
            continue
        key = next(iter(shown.values()))[0]["key"]
        consent = "" if wasted else ", and have the chart's runtime.allow.controlPlane set"
        yield (problem if len(shut) == len(obstacles) else warning)(
            f"untolerated taints keep its executors from {listed}",
            f"To use such a node, add {{key: {key}, operator: Exists}} to {field}.tolerations{consent}.",
        )


def memory(case: Case) -> Notes:
    """Once the operator has judged, its word counts: a split that runs is not made again."""
    network, verdict = case.network, case.verdict()
    if verdict and verdict.reason == Reason.CANNOT_SPLIT:
        yield problem(verdict.message, _MAKE_ROOM)
    if verdict or not (roles := wanted_roles(network.spec)):
        return
    survey, profile = case.cluster.survey, profile_of(case.models[network.spec.model.source])
    for role in roles:
        try:
            split = make_split(Applicant(network, role), profile, survey, network.status.speeds)
        except DinError as error:
            yield problem(f"spec.prefill: {error}" if role is Role.PREFILL else str(error), _MAKE_ROOM)
            return
        network = network.model_copy(update={"status": network.status.with_split(role, split)})
        used = some(sorted({node for stage in split.stages for node in stage.nodes}))
        if any(stage.displaces for stage in split.stages):
            advice = "Add room, or expect requests to wait while each new stage loads."
            yield warning(f"{role} fits on {used} only once the present executors have stopped", advice)
        else:
            yield ok(f"{role} fits in {len(split.stages)} stage(s), on {used}")


def _lacks_room(case: Case) -> bool:
    if verdict := case.verdict():
        return verdict.reason in (Reason.CANNOT_SPLIT, Reason.UNSCHEDULABLE)
    try:
        return any(note.outcome is not Outcome.OK for note in memory(case))
    except Unknown:  # the check of memory says so
        return False


def _roles(case: Case) -> list[tuple[str, NetworkSpec]]:
    """With where each is written."""
    spec = case.network.spec
    fields = {Role.DECODE: "spec", Role.PREFILL: "spec.prefill"}
    return [(fields[role], spec.for_role(role)) for role in wanted_roles(spec)]


def _selected(case: Case, spec: NetworkSpec) -> list[Body]:
    return [node for node in known(case.cluster.nodes) if is_open(node) and matches(node, spec.node_selector)]


def _devices_on(node: Body, spec: NetworkSpec) -> list[Device]:
    return [each for each in allowed_devices(spec) if each is Device.CPU or _offers(node, names.GPU)]


def _offers(node: Body, resource: str) -> bool:
    return str(node["status"]["allocatable"].get(resource, 0)) != "0"


def _looks_to_have_gpus(node: Body) -> bool:
    is_tainted = any(taint["key"] == names.GPU for taint in node["spec"].get("taints", []))
    return is_tainted or any(label(node, key) not in ("", "false") for key in _GPU_LABELS)


def _is_control_planes(taint: Body) -> bool:
    return taint["key"] in CONTROL_PLANE_TAINTS
