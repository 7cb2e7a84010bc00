"""A link's activations in a process group of just its two ends, so that a lost peer costs only its links."""

import threading
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from din.execution.parcels import WIRE_DTYPES, unwrap
from din.execution.process_groups import new_group
from din.execution.stores import SharedStore
from din.planner.ranks import Rank
from din.transport.din_pb2 import Step
from din.transport.steps import BadFrame, Parcel, checked_size

SENDER, RECEIVER = 0, 1
# A transfer starts only when its step has been announced, so this bounds the transfer alone.
TRANSFER_TIMEOUT = timedelta(seconds=60)
# torch keeps the ranks of the groups that it made itself here, and P2POp looks them up.
_KNOWN_RANKS = dist.distributed_c10d._world.pg_group_ranks
_known_ranks_lock = threading.Lock()


class CollectiveLink:
    def __init__(self, host: str, device: torch.device, invitation: str = "") -> None:
        """The sender makes the invitation, and the receiver is given it."""
        self._end = RECEIVER if invitation else SENDER
        self._shared = SharedStore(host, invitation)
        self.invitation = self._shared.address
        self._host, self._device = host, device
        self._group: Any = None

    def send(self, parcel: Parcel) -> None:
        self._meet()
        on_host = self._device.type == "cpu"
        self._transfer(dist.isend, unwrap(parcel._replace(tensor=None) if on_host else parcel))

    def receive(self, step: Step, width: int) -> Parcel:
        if not checked_size(step, width) or step.activations.dtype not in WIRE_DTYPES:
            raise BadFrame("a step on a collective link has no activations, or rounded ones")
        self._meet()
        header = step.activations
        activations = torch.empty(*header.shape, dtype=WIRE_DTYPES[header.dtype], device=self._device)
        self._transfer(dist.irecv, activations)
        return Parcel(step, memoryview(b""), activations)

    def _meet(self) -> None:
        """NCCL needs a different GPU at each end. Any other pair goes through host memory."""
        if self._group is not None:
            return
        with self._shared:
            store, on_gpu = self._shared.store, self._device.type == "cuda"
            own = str(torch.cuda.get_device_properties(self._device).uuid) if on_gpu else ""
            store.set(f"gpu{self._end}", own)
            if not on_gpu or store.get(f"gpu{1 - self._end}").decode() in ("", own):
                self._device = torch.device("cpu")
            self._group = new_group(store, Rank(self._end, 2), self._host, self._device, TRANSFER_TIMEOUT)
            # NCCL connects on first use.
            operation = dist.isend if self._end == SENDER else dist.irecv
            self._transfer(operation, torch.zeros(1, device=self._device))

    def _transfer(self, operation: Any, tensor: torch.Tensor) -> None:
        with _known_ranks_lock:  # only for a moment, or the group would never be freed
            _KNOWN_RANKS[self._group] = {SENDER: SENDER, RECEIVER: RECEIVER}
            transfer = dist.P2POp(operation, tensor, group=self._group, group_peer=1 - self._end)
            del _KNOWN_RANKS[self._group]
        if tensor.is_cpu:
            dist.batch_isend_irecv([transfer])[0].wait()
            return
        # On a stream of its own, or the layers would queue up behind a peer that may be lost.
        stream = torch.cuda.Stream(self._device)
        stream.wait_stream(torch.cuda.current_stream(self._device))  # which may still be using this memory
        with torch.cuda.stream(stream):
            dist.batch_isend_irecv([transfer])[0].wait()
        stream.synchronize()
