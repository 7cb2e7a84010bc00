"""What a backend provides."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import torch
from torch import Tensor

from din.execution.batch import Batch, Integers

# Activations, [tokens, width] and contiguous, in whatever type the backend handles most cheaply.
Rows = Any
Product = Callable[[Rows], Rows]
# Passes each row through the expert whose number stands beside it. The numbers ascend.
Experts = Callable[[Rows, Tensor], Rows]
# Cosines and sines for each token. They may be narrower than a head, whose rest is not rotated.
Rotation = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Arithmetic:
    device: torch.device
    storage: torch.dtype  # of the weights and the KV cache
    activations: torch.dtype
    kernels: type["Kernels"]
    quantized: bool = False  # matrices are int8, whatever `storage` is


class Activation(IntEnum):
    SILU = 0
    GELU_TANH = 1


_GELU = 2 * math.sqrt(2 / math.pi)
# The a and b of `x * sigmoid(a * x + b * x**3)`.
SIGMOID_TERMS = {Activation.SILU: (1.0, 0.0), Activation.GELU_TANH: (_GELU, _GELU * 0.044715)}


@dataclass(frozen=True)
class Norm:
    """A root-mean-square norm."""

    weight: Rows  # one row of float32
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


class LowRank(NamedTuple):
    """What an adapter adds to a product's output, from `column` on: `x @ a.T @ b`."""

    a: Tensor  # [rank, inputs]
    b: Tensor  # [rank, outputs]
    column: int


class Blend(ABC):
    """The adapters of one step. Products are known by their number in the stage."""

    @abstractmethod
    def __init__(self, adapters: Sequence[Any], owners: Integers, device: torch.device) -> None:
        """`owners` has each row's place in `adapters`, or -1 for the plain model."""

    @staticmethod
    @abstractmethod
    def place(factor: Tensor, arithmetic: Arithmetic) -> Tensor:
        """A copy of a float32 `a` or `b`, as this backend wants it."""

    @staticmethod
    @abstractmethod
    def index(updates: Sequence[Sequence[LowRank]]) -> Any:
        """An adapter, from its updates to each product. The caller keeps those alive."""

    @abstractmethod
    def add(self, product: int, out: Rows, x: Rows) -> None:
        """In place, to the product's output for `x`."""


class Kernels(ABC):
    """Made anew for each step, so that what depends only on the batch is worked out once for all layers."""

    step_tokens: int  # the step size that suits the device
    blend: type[Blend]
    replayable = False  # whether a CUDA graph can record them

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self._seen: dict[int, tuple[Tensor, Rows]] = {}

    def kept_rows(self, tensor: Tensor) -> Rows:
        """As `rows`, for a tensor that layer after layer is given."""
        if (seen := self._seen.get(id(tensor))) is None:
            seen = self._seen[id(tensor)] = (tensor, self.rows(tensor))
        return seen[1]

    @staticmethod
    @abstractmethod
    def rows(tensor: Tensor) -> Rows:
        """Flattens all but the last dimension. Shares the memory of a contiguous tensor."""

    @staticmethod
    @abstractmethod
    def tensor(rows: Rows) -> Tensor: ...

    @staticmethod
    @abstractmethod
    def pack(weight: Tensor, bias: Tensor | None, arithmetic: Arithmetic) -> Product:
        """`x -> x @ weight.T + bias`, holding its own copy of both."""

    @classmethod
    def pack_experts(
        cls, gate_up: Iterable[Tensor], gate: Product, down: Iterable[Tensor], arithmetic: Arithmetic
    ) -> Experts:
        """From two matrices for each expert, each valid until the next. The input may be overwritten."""
        firsts, seconds = ([cls.pack(each, None, arithmetic) for each in stack] for stack in (gate_up, down))

        def experts(rows: Rows, chosen: Tensor) -> Rows:
            start = 0
            for expert, load in Counter(chosen.tolist()).items():
                own = rows[start : (start := start + load)]
                own[:] = seconds[expert](gate(firsts[expert](own)))
            return rows

        return experts

    @staticmethod
    @abstractmethod
    def allocate(pages: int, kv_heads: int, head_dim: int, arithmetic: Arithmetic) -> Any:
        """One layer's KV cache, in the layout that `attend` wants."""

    @staticmethod
    @abstractmethod
    def read_cache(cache: Any, slots: Integers) -> Tensor:
        """A copy, in the layout that all backends share: [tokens, keys and values, KV heads, head_dim]."""

    @staticmethod
    @abstractmethod
    def write_cache(cache: Any, slots: Integers, kv: Tensor) -> None: ...

    @staticmethod
    @abstractmethod
    def add(hidden: Rows, update: Rows) -> None:
        """In place."""

    @staticmethod
    @abstractmethod
    def norm(hidden: Rows, norm: Norm) -> Rows: ...

    @classmethod
    def add_and_norm(cls, hidden: Rows, update: Rows, norm: Norm) -> Rows:
        cls.add(hidden, update)
        return cls.norm(hidden, norm)

    @staticmethod
    @abstractmethod
    def gate(gate_up: Rows, activation: Activation) -> Rows:
        """The activation of the left half, times the right half."""

    @abstractmethod
    def attend(self, qkv: Rows, attention: Attention, cache: Any, rotation: Rotation | None) -> Rows:
        """Normalises and rotates queries and keys, stores keys and values, and attends over the pages."""
