"""Between a step's tensor and the parcel that carries it."""

import torch
from torch import Tensor

from din.execution.transfers import to_host
from din.transport.din_pb2 import Step, TensorHeader
from din.transport.steps import ITEM_BYTES, Parcel

WIRE_DTYPES: dict[str, torch.dtype] = {name: getattr(torch, name) for name in ITEM_BYTES}


def wrap(step: Step, activations: Tensor) -> Parcel:
    payload = as_bytes(activations)
    dtype = str(activations.dtype).removeprefix("torch.")
    step.activations.CopyFrom(TensorHeader(dtype=dtype, shape=activations.shape, size=len(payload)))
    return Parcel(step, payload, None if activations.is_cpu else activations)


def unwrap(parcel: Parcel) -> Tensor:
    """The token ids, or the activations, whose header `checked_size` has passed."""
    step, header = parcel.step, parcel.step.activations
    if not step.HasField("activations"):
        return torch.tensor(list(step.token_ids), dtype=torch.int64)
    if isinstance(parcel.tensor, Tensor):
        return parcel.tensor
    return torch.frombuffer(parcel.payload, dtype=WIRE_DTYPES[header.dtype]).view(*header.shape)


def bytes_of(parcel: Parcel) -> memoryview:
    if not parcel.payload and isinstance(parcel.tensor, Tensor):
        return as_bytes(parcel.tensor)
    return parcel.payload


def as_bytes(tensor: Tensor) -> memoryview:
    return to_host(tensor).view(torch.uint8).numpy().data.cast("B")
