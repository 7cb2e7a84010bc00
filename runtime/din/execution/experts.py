"""A mixture of experts on packed weights."""

from typing import Any

import torch
from torch import Tensor, nn

from din.execution.kernels.base import Arithmetic
from din.execution.linear import PackedLinear

# How transformers describes the usual expert: gate and up side by side, then down, with no bias.
GATED_LAYOUT = {
    "has_gate": True,
    "is_concatenated": True,
    "is_transposed": False,
    "has_bias": False,
    "has_post_expert_norm": False,
}


def is_gated_experts(module: nn.Module) -> bool:
    return all(getattr(module, flag, None) is value for flag, value in GATED_LAYOUT.items())


class PackedExperts(nn.Module):
    def __init__(self, experts: Any, arithmetic: Arithmetic) -> None:
        super().__init__()
        self._gate_up = [PackedLinear(weight, None, arithmetic) for weight in experts.gate_up_proj]
        self._down = [PackedLinear(weight, None, arithmetic) for weight in experts.down_proj]
        self._gate = experts._apply_gate
        del experts.gate_up_proj, experts.down_proj  # `_gate` keeps the original module alive

    def forward(self, hidden: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        chosen = top_k_index.flatten()
        order = chosen.argsort(stable=True)
        used, loads = chosen[order].unique_consecutive(return_counts=True)
        inputs = hidden[order // top_k_index.shape[1]].split(loads.tolist())
        outputs = [
            self._down[expert](self._gate(self._gate_up[expert](rows)))
            for expert, rows in zip(used.tolist(), inputs, strict=True)
        ]
        by_token = torch.cat(outputs)[order.argsort()].view(*top_k_index.shape, -1)
        return (by_token * top_k_weights.unsqueeze(-1)).sum(dim=1).to(hidden.dtype)
