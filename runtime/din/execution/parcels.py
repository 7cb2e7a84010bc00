"""Between a step's tensor and the parcel that carries it."""

import torch
from torch import Tensor

from din.execution.transfers import to_host
from din.transport.din_pb2 import Step, TensorHeader
from din.transport.steps import INT8, INT8_BLOCK, ITEM_BYTES, Parcel

WIRE_DTYPES: dict[str, torch.dtype] = {name: getattr(torch, name) for name in ITEM_BYTES}


def wrap(step: Step, activations: Tensor) -> Parcel:
    payload = as_bytes(activations)
    dtype = str(activations.dtype).removeprefix("torch.")
    step.activations.CopyFrom(TensorHeader(dtype=dtype, shape=activations.shape, size=len(payload)))
    return Parcel(step, payload, None if activations.is_cpu else activations)


def wrap_as_int8(step: Step, activations: Tensor) -> Parcel:
    """A block that is not finite stays so."""
    padded = torch.nn.functional.pad(activations.float(), (0, -activations.shape[1] % INT8_BLOCK))
    blocks = padded.view(-1, INT8_BLOCK)
    # 126 leaves room for a scale that was rounded down.
    scales = (blocks.abs().amax(dim=1, keepdim=True) / 126).clamp_(min=1e-30).bfloat16()
    values = (blocks / scales).round_().to(torch.int8)
    payload = as_bytes(torch.cat([scales.view(torch.int8).flatten(), values.flatten()]))
    step.activations.CopyFrom(TensorHeader(dtype=INT8, shape=activations.shape, size=len(payload)))
    return Parcel(step, payload)


def _from_int8(payload: memoryview, tokens: int, width: int) -> Tensor:
    blocks = tokens * -(-width // INT8_BLOCK)
    scales = torch.frombuffer(payload, dtype=torch.bfloat16, count=blocks)
    values = torch.frombuffer(payload, dtype=torch.int8, offset=scales.nbytes).view(blocks, INT8_BLOCK)
    return (values * scales.float()[:, None]).view(tokens, -1)[:, :width].contiguous()


def unwrap(parcel: Parcel) -> Tensor:
    """The token ids, or the activations, whose header `checked_size` has passed."""
    step, header = parcel.step, parcel.step.activations
    if not step.HasField("activations"):
        return torch.tensor(list(step.token_ids), dtype=torch.int64)
    if isinstance(parcel.tensor, Tensor):
        return parcel.tensor
    if header.dtype == INT8:
        return _from_int8(parcel.payload, *header.shape)
    return torch.frombuffer(parcel.payload, dtype=WIRE_DTYPES[header.dtype]).view(*header.shape)


def bytes_of(parcel: Parcel) -> memoryview:
    if not parcel.payload and isinstance(parcel.tensor, Tensor):
        return as_bytes(parcel.tensor)
    return parcel.payload


def as_bytes(tensor: Tensor) -> memoryview:
    return to_host(tensor).view(torch.uint8).numpy().data.cast("B")
