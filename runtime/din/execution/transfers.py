"""Copies between the host and a GPU, through pinned buffers.

torch pools these buffers. It hands one out again only when nothing refers to it and its copies have ended,
so a sender may read a buffer for as long as it likes.
"""

import torch
from torch import Tensor


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Does not wait for the GPU."""
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def to_host(tensor: Tensor) -> Tensor:
    """Waits until the tensor has been computed, after which any thread or stream may read either copy."""
    if tensor.is_cpu:
        return tensor
    return torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True).copy_(tensor)
