"""What training takes of memory, against what is free at the moment. Serving's own needs come first."""

import sys

import torch

from din import machine
from din.errors import DinError
from din.execution.model import Model
from din.spec.layers import LayerRange
from din.spec.quantity import MIB, format_memory

VALUE_BYTES = 4
LOGITS_BYTES = 32 * MIB  # the head is computed for as many rows at a time as fill this
LOGITS_COPIES = 4  # the logits, their softmax, and the gradient of each
GRAPHS_SHARE = 1 / 4  # of what is free; other stages may share the machine, and the KV cache may grow


class Room:
    def __init__(
        self, source: Model, layers: LayerRange, device: torch.device, limit: int | None = None
    ) -> None:
        """On a CPU, `limit` is what was set aside for training, however much more is free."""
        self._limit = limit or sys.maxsize
        self._device, self._layers, profile = device, layers, source.profile
        config = source.architecture.config
        sizes = ("intermediate_size", "shared_expert_intermediate_size", "moe_intermediate_size")
        dense, shared, expert = (getattr(config, name, None) or 0 for name in sizes)
        chosen = getattr(config, "num_experts_per_tok", None) or 0
        inner = max(dense, shared + chosen * (expert or dense), 4 * profile.hidden_size * (not dense))
        width = max(profile.hidden_size, source.architecture.heads * source.architecture.head_dim)
        # For one token: what autograd keeps of a layer, and a layer's input.
        self._graph_bytes = VALUE_BYTES * (6 * inner + (16 + 3 * chosen) * width)
        self._input_bytes = VALUE_BYTES * profile.hidden_size
        # For a pair of tokens: capped scores are computed whole, and a window needs a mask.
        is_capped = bool(getattr(config, "attn_logit_softcapping", None))
        has_window = any(map(source.architecture.window, layers.indices))
        self._pair_bytes = VALUE_BYTES * (4 * profile.heads * is_capped + 2 * has_window)
        self._head_bytes = LOGITS_COPIES * LOGITS_BYTES * (layers.end == profile.layer_count - 1)
        self._reserved = profile.working_bytes
        self.logit_rows = max(1, LOGITS_BYTES // (VALUE_BYTES * profile.vocabulary))
        self._for_copies = self._spare() // 2

    def can_keep(self, size: int) -> bool:
        """Counts a GPU's copy of a frozen matrix, if there is room for it."""
        if fits := size <= self._for_copies:
            self._for_copies -= size
        return fits

    def can_keep_graphs(self, tokens: int) -> bool:
        """Otherwise each layer is computed again for its backward."""
        size = len(self._layers.indices) * self._layer_bytes(tokens) + self._head_bytes
        return size < GRAPHS_SHARE * self._spare()

    def least_for(self, tokens: int) -> int:
        """With only each layer's input kept."""
        inputs = (len(self._layers.indices) + 2) * tokens * self._input_bytes
        return inputs + max(2 * self._layer_bytes(tokens), self._head_bytes)

    def has(self, size: int) -> bool:
        if size > self._spare():
            machine.return_freed_memory()
        return size <= self._spare()

    def require(self, size: int, purpose: str, remedy: str) -> None:
        if not self.has(size):
            raise DinError(
                f"{purpose} needs {format_memory(size)}, but only {format_memory(self._spare())} are free "
                f"beside serving; {remedy}, or give the executor more memory"
            )

    def _layer_bytes(self, tokens: int) -> int:
        return tokens * (self._graph_bytes + tokens * self._pair_bytes)

    def _spare(self) -> int:
        if self._device.type == "cpu":
            return max(0, min(self._limit, machine.spare_memory() - self._reserved))
        cached = torch.cuda.memory_reserved(self._device) - torch.cuda.memory_allocated(self._device)
        return max(0, int(torch.cuda.mem_get_info(self._device)[0]) + cached - self._reserved)
