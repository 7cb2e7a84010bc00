"""Gathers the facts about this machine."""

import os
import shutil
import socket
from collections.abc import Callable
from pathlib import Path

import torch
from huggingface_hub import constants, get_token

from din import machine
from din.doctor.machine import Folder, Machine, Peer
from din.doctor.models import Hub, Opener, models_of
from din.doctor.opening import download_bytes
from din.errors import DinError
from din.execution.hardware import find_gpus
from din.execution.kernel_cache import kernel_cache
from din.planner.profile import ModelProfile
from din.spec.choices import Device
from din.spec.machines import MachineSpec
from din.spec.model import ModelSpec
from din.spec.quantity import memory_quantity
from din.spec.resources import NetworkSpec
from din.transport.channels import LOOPBACK, bind
from din.transport.identity import IDENTITY_VARIABLE, own_source
from din.transport.tokens import own_token, users_secret_file


def look_at_machine(
    spec: NetworkSpec | None, peer: Peer | None, port: int, opener: Opener, seconds: float
) -> Machine:
    memory, hub = memory_quantity(machine.usable_memory()), Hub(None, get_token())
    listens = bool(port and not peer)
    models = [] if spec is None else [spec.model] if peer else models_of(spec)
    opened = {model.source: opener(model, spec, hub) for model in models if spec}
    wanted = spec.model if spec and isinstance(opened[spec.model.source], ModelProfile) else None
    return Machine(
        here=MachineSpec(name=socket.gethostname(), memory=memory, gpus=find_gpus(Device.AUTO)),
        cores=machine.core_quota(),
        has_nvidia_device=Path("/dev/nvidiactl").exists(),
        torch_has_cuda=torch.backends.cuda.is_built(),
        kernel_cache=kernel_cache(),
        hub_cache=_hub_cache(wanted, seconds),
        identity_error=_error_of(_use_identity),
        port=port if listens else None,
        port_error=_error_of(lambda: bind(LOOPBACK, port).close()) if listens else None,
        spec=spec,
        models=opened,
        peer=peer,
    )


def _use_identity() -> None:
    """A user's secret is made on first use, which this is not to be."""
    file = users_secret_file()
    if (
        os.environ.get(IDENTITY_VARIABLE)
        or own_token()
        or not machine.is_writable(file.parent)
        or file.exists()
    ):
        own_source().current()


def _error_of(attempt: Callable[[], None]) -> str | None:
    try:
        attempt()
    except DinError as error:
        return str(error)
    return None


def _hub_cache(model: ModelSpec | None, seconds: float) -> Folder:
    path = Path(constants.HF_HUB_CACHE)
    if not machine.is_writable(path):
        return Folder(path, None)
    free = shutil.disk_usage(machine.nearest_existing(path)).free
    if model is None or Path(model.source).expanduser().is_dir():
        return Folder(path, free)
    own = path / f"models--{model.source.replace('/', '--')}"
    # Blocks, since a weight file has holes where nothing has been fetched.
    held = sum(512 * file.lstat().st_blocks for file in own.rglob("*"))
    return Folder(path, free, max(0, download_bytes(model, seconds) - held))
