"""A mixture of experts on packed weights."""

from collections import Counter
from typing import Any

from torch import Tensor, nn

from din.execution.kernels.base import Activation, Arithmetic, Product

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
        self._kernels = kernels = arithmetic.kernels
        self._gate_up = [kernels.pack(weight, None, arithmetic) for weight in experts.gate_up_proj]
        self._down = [kernels.pack(weight, None, arithmetic) for weight in experts.down_proj]
        self._gate: Product = lambda rows: kernels.rows(experts._apply_gate(kernels.tensor(rows)))
        if experts._apply_gate.__name__ == "_default_apply_gate" and experts.config.hidden_act == "silu":
            self._gate = lambda rows: kernels.gate(rows, Activation.SILU)
        del experts.gate_up_proj, experts.down_proj  # `_gate` may keep the original module alive

    def forward(self, hidden: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        chosen, order = top_k_index.flatten().sort(stable=True)
        rows, start = self._kernels.rows(hidden[order // top_k_index.shape[1]]), 0
        for expert, load in Counter(chosen.tolist()).items():
            own = rows[start : (start := start + load)]
            own[:] = self._down[expert](self._gate(self._gate_up[expert](own)))
        by_token = self._kernels.tensor(rows)[order.argsort()].view(*top_k_index.shape, -1)
        return (by_token * top_k_weights.unsqueeze(-1)).sum(dim=1).to(hidden.dtype)
