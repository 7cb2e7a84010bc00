"""What keeps `din serve` or `din join` from working on a machine."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from din.doctor.findings import Notes, Unknown, known, ok, problem, warning
from din.doctor.links import judge_links
from din.doctor.models import Opened, Unusable, judge_models, profile_of
from din.errors import DinError
from din.planner.one_machine import plan_locally
from din.planner.roles import role_specs
from din.spec.choices import Device, Role
from din.spec.layers import LayerRange
from din.spec.machines import MachineSpec
from din.spec.quantity import format_memory, parse_memory
from din.spec.resources import NetworkSpec
from din.spec.sites import LinkStatus


@dataclass(frozen=True)
class Folder:
    path: Path
    free: int | None  # None if it cannot be written
    lacking: int = 0  # bytes of the model's weight files that are not there


@dataclass(frozen=True)
class Peer:
    """The network that this machine is to join."""

    address: str
    refusal: Unusable | Unknown | None = None
    link: LinkStatus | Unknown | None = None


@dataclass(frozen=True)
class Machine:
    here: MachineSpec
    cores: int
    has_nvidia_device: bool
    torch_has_cuda: bool
    kernel_cache: Path | None
    hub_cache: Folder
    identity_error: str | None = None
    port: int | None = None  # None if nothing is to listen
    port_error: str | None = None
    spec: NetworkSpec | None = None
    models: Mapping[str, Opened] = field(default_factory=dict)
    peer: Peer | None = None


def gpu(machine: Machine) -> Notes:
    devices = {own.device for own in role_specs(machine.spec).values()} if machine.spec else {Device.AUTO}
    report = problem if Device.CUDA in devices else warning
    if devices == {Device.CPU}:
        return
    if gpus := machine.here.gpus:
        yield ok(f"{gpus.count}, each with {format_memory(parse_memory(gpus.memory))} to use")
    elif machine.has_nvidia_device and not machine.torch_has_cuda:
        yield report("there is an NVIDIA GPU, but this torch has no CUDA", "Install torch's CUDA build.")
    elif machine.has_nvidia_device:
        yield report(
            "there is an NVIDIA GPU, but torch cannot use it",
            "See that `nvidia-smi` works, that the driver is new enough, and CUDA_VISIBLE_DEVICES.",
        )
    elif Device.CUDA in devices:
        yield problem("the device is cuda, but there is no GPU", "Set the device to auto or cpu.")
    else:
        yield ok(f"none, so executors compute on {machine.cores} core(s)")


def kernels(machine: Machine) -> Notes:
    if machine.kernel_cache:
        yield ok(f"compiled ones are kept in {machine.kernel_cache}")
    else:
        yield warning(
            "there is nowhere to keep the CPU kernels, so every executor compiles them as it starts",
            "Set NUMBA_CACHE_DIR to a folder of your own.",
        )


def identity(machine: Machine) -> Notes:
    if machine.identity_error:
        yield warning(machine.identity_error, "Until then, processes that are started apart cannot meet.")


def port(machine: Machine) -> Notes:
    if machine.port_error:
        yield warning(machine.port_error, "Give `din serve` another --port. If DIN runs there, try --url.")
    elif machine.port:
        yield ok(f"{machine.port} is free")


def peer(machine: Machine) -> Notes:
    if machine.peer is None:
        return
    if refusal := known(machine.peer.refusal):
        yield problem(refusal.why, refusal.advice)
    else:
        yield ok(f"the network at {machine.peer.address} would let this machine join")


def links(machine: Machine) -> Notes:
    if machine.peer and (link := known(machine.peer.link)):
        yield from judge_links([link])


def model(machine: Machine) -> Notes:
    yield from judge_models(machine.models)


def memory(machine: Machine) -> Notes:
    here, spec = machine.here, machine.spec
    free = parse_memory(here.memory)
    if spec is None:
        yield ok(f"executors may use {format_memory(free)}")
        return
    profile = profile_of(machine.models[spec.model.source])
    if machine.peer:  # the other machines hold the rest
        middle = profile.layer_count // 2
        needed = profile.memory_needed(LayerRange(middle, middle), profile.min_kv_tokens)
        room = parse_memory(here.gpus.memory) if here.gpus else free
        figures = f"one layer needs {format_memory(needed)}, and there is {format_memory(room)}"
        yield (
            ok(figures)
            if needed <= room
            else problem(figures, "Stop other programs, or join another machine.")
        )
        return
    try:
        plans = plan_locally(spec, profile, here, profile.default_kv_tokens)
    except DinError as error:
        yield problem(str(error), "Free some memory, use --quantize int8, or add machines with --machines.")
    else:
        yield ok(f"the model fits, in {len(plans[Role.DECODE])} stage(s)")


def disk(machine: Machine) -> Notes:
    cache, spec = machine.hub_cache, machine.spec
    if spec and Path(spec.model.source).expanduser().is_dir():
        return
    advice = "Set HF_HOME to a folder of your own that has room."
    if cache.free is None:
        yield warning(f"{cache.path} cannot be written, so no model can be downloaded", advice)
        return
    if spec:
        profile_of(machine.models[spec.model.source])  # unchecked, unless the model can be had
    figures = f"{cache.path} has {format_memory(cache.free)} free"
    if cache.lacking <= cache.free:
        yield ok(figures)
    else:  # a machine that joins fetches only its own layers
        report = warning if machine.peer else problem
        yield report(f"{figures}, and {format_memory(cache.lacking)} is yet to be downloaded", advice)


CHECKS = (gpu, kernels, identity, port, peer, links, model, memory, disk)
