"""torch.distributed groups that stand alone. A failure in the usual, global one would spoil them all."""

import os
import socket
from datetime import timedelta
from typing import Any

import psutil
import torch
import torch.distributed as dist

from din.errors import DinError
from din.planner.ranks import Rank

library: Any = dist  # its type stubs lack most of what a group of our own needs


def new_group(store: Any, rank: Rank, host: str, device: torch.device, timeout: timedelta) -> Any:
    """NCCL for GPUs and Gloo for CPUs. Both use the interface that has `host`, and would else guess one."""
    if device.type == "cuda":
        os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={interface_of(host)}")
        # A failed group is closed. By default it would end the process, with all its other links.
        os.environ.setdefault("TORCH_NCCL_ASYNC_ERROR_HANDLING", "2")
        kind, options = dist.ProcessGroup.BackendType.NCCL, library.ProcessGroupNCCL.Options()
        options._timeout = timeout
        backend = library.ProcessGroupNCCL(store, *rank, options)
    else:
        kind, options = dist.ProcessGroup.BackendType.GLOO, library.ProcessGroupGloo._Options()
        options._devices = [library.ProcessGroupGloo.create_device(hostname=host)]
        options._timeout, options._threads = timeout, 1
        backend = library.ProcessGroupGloo(store, *rank, options)
    group = library.ProcessGroup(store, *rank)
    group._set_default_backend(kind)
    group._register_backend(device, kind, backend)
    return group


def interface_of(host: str) -> str:
    addresses = {found[4][0] for found in socket.getaddrinfo(host, None)}
    for name, own in psutil.net_if_addrs().items():
        if any(each.address in addresses for each in own):
            return str(name)
    raise DinError(f"no network interface here has the address {host}")
