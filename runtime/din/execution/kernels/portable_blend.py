"""Adapters in plain torch: two products for each projection and adapter, neither of which asks the host."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from din.execution.batch import Integers
from din.execution.kernels.base import Arithmetic, Blend, LowRank
from din.execution.transfers import to_device

Updates = Sequence[Sequence[LowRank]]


class PortableBlend(Blend):
    def __init__(self, adapters: Sequence[Updates], owners: Integers, device: torch.device) -> None:
        # From an adapter's first row to its last, and which rows in between are another's.
        self._spans: list[tuple[Updates, slice, Tensor | None]] = []
        for number, updates in enumerate(adapters):
            own = np.flatnonzero(owners == number)
            others = owners[rows := slice(int(own[0]), int(own[-1]) + 1), None] != number
            mask = to_device(torch.from_numpy(others), device) if others.any() else None
            self._spans.append((updates, rows, mask))

    @staticmethod
    def place(factor: Tensor, arithmetic: Arithmetic) -> Tensor:
        return to_device(factor.to(arithmetic.activations).contiguous(), arithmetic.device)

    @staticmethod
    def index(updates: Updates) -> Updates:
        return updates

    def add(self, product: int, out: Tensor, x: Tensor) -> None:
        for updates, rows, others in self._spans:
            for a, b, column in updates[product]:
                narrow = torch.nn.functional.linear(x[rows], a)
                if others is not None:
                    narrow.masked_fill_(others, 0)
                out[rows, column : column + b.shape[1]].addmm_(narrow, b)
