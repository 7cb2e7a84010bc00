"""A mixture of experts on packed weights."""

from typing import Any

from torch import Tensor, nn

from din.execution.kernels.base import Activation, Arithmetic, Rows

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
        usual = experts._apply_gate.__name__ == "_default_apply_gate" and experts.config.hidden_act == "silu"

        def gate(rows: Rows) -> Rows:
            if usual:
                return kernels.gate(rows, Activation.SILU)
            return kernels.rows(experts._apply_gate(kernels.tensor(rows)))

        self._experts = kernels.pack_experts(experts.gate_up_proj, gate, experts.down_proj, arithmetic)
        del experts.gate_up_proj, experts.down_proj  # `gate` may keep the original module alive

    def forward(self, hidden: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        chosen, order = top_k_index.flatten().sort(stable=True)
        rows = self._experts(self._kernels.rows(hidden[order // top_k_index.shape[1]]), chosen)
        by_token = self._kernels.tensor(rows)[order.argsort()].view(*top_k_index.shape, -1)
        return (by_token * top_k_weights.unsqueeze(-1)).sum(dim=1).to(hidden.dtype)
