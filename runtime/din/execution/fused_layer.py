"""A decoder layer in four matrix products and a few kernels, for the architectures that it knows."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from din.execution.attention import LayerContext
from din.execution.kernels.base import Activation, Arithmetic, Attention, Norm, Product, Rotation
from din.execution.linear import Socket, pack_together
from din.execution.packing import pack_module
from din.execution.ranks.share import Share

# Recognised by class, never by shape: a look-alike may compute something else.
FAMILIES = ("Llama", "Mistral", "Qwen2", "Qwen3", "Qwen3Moe", "Phi3", "Gemma3")
KNOWN_LAYERS = {f"{family}DecoderLayer" for family in FAMILIES}
KNOWN_NORMS = {f"{family}RMSNorm" for family in FAMILIES}
ACTIVATIONS = {"silu": Activation.SILU, "gelu_pytorch_tanh": Activation.GELU_TANH}


def _activation(layer: Any) -> Activation | None:
    config = layer.self_attn.config
    return ACTIVATIONS.get(getattr(config, "hidden_activation", None) or config.hidden_act)


def can_fuse(layer: nn.Module) -> bool:
    return type(layer).__name__ in KNOWN_LAYERS and _activation(layer) is not None


class FusedLayer:
    def __init__(self, layer: Any, window: int, arithmetic: Arithmetic, share: Share) -> None:
        gemma = type(layer).__name__.startswith("Gemma")
        attention = layer.self_attn

        def norm(owner: Any, name: str) -> Norm:
            return _read_norm(getattr(owner, name), arithmetic)

        def pack(owner: str, *names: str) -> Socket:
            paths = tuple(f"{owner}.{name}" for name in names if hasattr(getattr(layer, owner), name))
            self.sockets[paths] = Socket(pack_together(list(map(layer.get_submodule, paths)), arithmetic))
            return self.sockets[paths]

        self.sockets: dict[tuple[str, ...], Socket] = {}  # by the projections that lie side by side in each
        has_head_norms = hasattr(attention, "q_norm")
        self._attention = Attention(
            len(share.heads),
            len(share.kv_heads),
            attention.head_dim,
            attention.scaling,
            window,
            query_norm=norm(attention, "q_norm") if has_head_norms else None,
            key_norm=norm(attention, "k_norm") if has_head_norms else None,
        )
        self._qkv = pack("self_attn", "qkv_proj", "q_proj", "k_proj", "v_proj")
        output = pack("self_attn", "o_proj")
        self._output = share.summed(lambda x: output.product(x))
        self._feed_forward = share.summed(_feed_forward(layer, pack, arithmetic))
        self._before_attention = norm(layer, "input_layernorm")
        self._before_mlp = norm(layer, "pre_feedforward_layernorm" if gemma else "post_attention_layernorm")
        self._after_attention = norm(layer, "post_attention_layernorm") if gemma else None
        self._after_mlp = norm(layer, "post_feedforward_layernorm") if gemma else None

    def __call__(
        self, hidden: Tensor, *, din: LayerContext, position_embeddings: Rotation, **_: Any
    ) -> Tensor:
        """Updates `hidden` in place."""
        kernels = din.kernels
        rows = kernels.kept_rows(hidden)
        qkv = self._qkv.product(kernels.norm(rows, self._before_attention))
        update = self._output(kernels.attend(qkv, self._attention, din.cache, position_embeddings))
        update = kernels.norm(update, self._after_attention) if self._after_attention else update
        update = self._feed_forward(kernels.add_and_norm(rows, update, self._before_mlp))
        kernels.add(rows, kernels.norm(update, self._after_mlp) if self._after_mlp else update)
        return hidden


class FusedNorm(nn.Module):
    """The norm before the head."""

    def __init__(self, norm: nn.Module, arithmetic: Arithmetic) -> None:
        super().__init__()
        self._kernels, self._norm = arithmetic.kernels, _read_norm(norm, arithmetic)

    def forward(self, hidden: Tensor) -> Tensor:
        return self._kernels.tensor(self._kernels.norm(self._kernels.rows(hidden), self._norm))[None]


def _read_norm(norm: Any, arithmetic: Arithmetic) -> Norm:
    weight = norm.weight.to(arithmetic.device, torch.float32, copy=True)
    if type(norm).__name__.startswith("Gemma"):
        return Norm(arithmetic.kernels.rows(weight + 1), norm.eps)
    return Norm(arithmetic.kernels.rows(weight), norm.variance_epsilon)


def _feed_forward(layer: Any, pack: Callable[..., Socket], arithmetic: Arithmetic) -> Product:
    kernels = arithmetic.kernels
    if hasattr(layer.mlp, "experts"):
        mixture = pack_module(layer.mlp, arithmetic)
        return lambda x: kernels.rows(mixture(kernels.tensor(x)[None]))
    gate_up = pack("mlp", "gate_up_proj", "gate_proj", "up_proj")
    down, activation = pack("mlp", "down_proj"), _activation(layer)
    assert activation is not None
    return lambda x: down.product(kernels.gate(gate_up.product(x), activation))
