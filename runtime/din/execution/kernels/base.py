"""What a backend provides. Activations are contiguous, with one row for each token."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import torch
from torch import Tensor

from din.execution.batch import Batch

# Cosines and sines for each token. They may be narrower than a head, whose rest is not rotated.
Rotation = tuple[Tensor, Tensor]


class Activation(IntEnum):
    SILU = 0
    GELU_TANH = 1


@dataclass(frozen=True, eq=False)
class Norm:
    """A root-mean-square norm."""

    weight: Tensor  # float32
    eps: float


@dataclass(frozen=True)
class Attention:
    heads: int
    kv_heads: int
    head_dim: int
    scale: float
    window: int = 0  # 0 for no limit
    softcap: float = 0.0  # 0 for none
    query_norm: Norm | None = None
    key_norm: Norm | None = None


class Kernels(ABC):
    """Made anew for each step, so that what depends only on the batch is worked out once for all layers.

    A result may be overwritten by the next call of the same method.
    """

    step_tokens: int  # the step size that suits the device

    def __init__(self, batch: Batch) -> None:
        self.batch = batch

    @staticmethod
    @abstractmethod
    def allocate(pages: int, kv_heads: int, head_dim: int, dtype: torch.dtype, device: torch.device) -> Any:
        """One layer's KV cache, in the layout that `attend` wants."""

    @abstractmethod
    def norm(self, hidden: Tensor, norm: Norm, add: Tensor | None = None) -> Tensor:
        """Normalises `hidden`, after adding `add` to it in place."""

    @abstractmethod
    def gate(self, gate_up: Tensor, activation: Activation) -> Tensor:
        """The activation of the left half, times the right half."""

    @abstractmethod
    def attend(self, qkv: Tensor, attention: Attention, cache: Any, rotation: Rotation | None) -> Tensor:
        """Normalises and rotates queries and keys, stores keys and values, and attends over the pages."""
