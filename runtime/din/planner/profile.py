"""What the planner and the scheduler know of a model."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

from din.errors import DinError
from din.planner.ranks import Rank
from din.spec.choices import DType, Quantization
from din.spec.layers import LayerRange
from din.spec.quantity import MIB

# The interpreter with torch, transformers and Numba, at its peak while kernels compile.
RUNTIME_BYTES = 640 * MIB
# An executor with less KV than this would refuse ordinary prompts.
MIN_KV_TOKENS = 2048
# A split that leaves room for this much KV is preferred to a faster one that does not.
ROOMY_KV_TOKENS = 8192
# Memory is claimed for this much KV, or for one whole context if that is longer.
DEFAULT_KV_TOKENS = 32768
# All adapters together may take this share of the layers' weights, or this much if that is more.
ADAPTER_SHARE, LEAST_ADAPTER_BYTES = 0.1, 512 * MIB


@dataclass(frozen=True)
class ModelProfile:
    fingerprint: str  # differs when the weights, the config, the dtype or the quantization differ
    revision: str | None  # the Hub commit; None for a folder
    dtype: DType  # never AUTO
    context: int
    vocabulary: int
    layer_bytes: tuple[int, ...]
    embedding_bytes: int
    head_bytes: int
    kv_bytes_per_layer: int  # for one token
    boundary_bytes: int  # one token's activations, which a stage keeps for the next one's recovery
    working_bytes: int  # a step's activations, or the copies made while a module loads
    hidden_size: int
    heads: int
    kv_heads: int
    attention_bytes: int  # the part of a layer that ranks share by heads; 0 if each needs all the heads
    copied_bytes: int  # the part of a layer that every rank holds whole
    active_share: float = 1.0  # of a layer's weights, those that one token uses
    quantization: Quantization = Quantization.NONE

    @property
    def weight_type(self) -> str:
        return self.dtype if self.quantization is Quantization.NONE else self.quantization

    @property
    def layer_count(self) -> int:
        return len(self.layer_bytes)

    @property
    def min_kv_tokens(self) -> int:
        return min(self.context, MIN_KV_TOKENS)

    @property
    def kv_floors(self) -> tuple[int, int]:
        """The KV room, in tokens, that a split should leave, and that it must."""
        return min(self.context, ROOMY_KV_TOKENS), self.min_kv_tokens

    @property
    def default_kv_tokens(self) -> int:
        return max(DEFAULT_KV_TOKENS, self.context)

    @property
    def adapter_room(self) -> int:
        return max(LEAST_ADAPTER_BYTES, int(ADAPTER_SHARE * sum(self.layer_bytes)))

    @cached_property
    def largest_layer(self) -> int:
        return max(self.layer_bytes)

    def for_ranks(self, ranks: int) -> "ModelProfile":
        """What the rank with the largest share holds, when a stage has this many."""
        if ranks == 1:
            return self
        if ranks > self.heads:
            raise DinError(
                f"{ranks} ranks were asked for, but the model has only {self.heads} attention heads"
            )
        shares = [Rank(number, ranks).heads(self.heads, self.kv_heads) for number in range(ranks)]
        heads, kv_heads = (max(map(len, kind)) for kind in zip(*shares, strict=True))
        attention = self.attention_bytes * (heads + kv_heads) / (self.heads + self.kv_heads)
        uneven = self.attention_bytes + self.copied_bytes
        cached_heads = kv_heads if self.attention_bytes else self.kv_heads
        return replace(
            self,
            layer_bytes=tuple(
                math.ceil(attention + self.copied_bytes + (size - uneven) / ranks)
                for size in self.layer_bytes
            ),
            embedding_bytes=math.ceil(self.embedding_bytes / ranks),
            head_bytes=math.ceil(self.head_bytes / ranks),
            kv_bytes_per_layer=self.kv_bytes_per_layer // self.kv_heads * cached_heads,
        )

    def weight_bytes(self, layers: LayerRange) -> int:
        embedding = self.embedding_bytes if layers.start == 0 else 0
        head = self.head_bytes if layers.end == self.layer_count - 1 else 0
        return embedding + sum(self.layer_bytes[layers.start : layers.end + 1]) + head

    def memory_needed(self, layers: LayerRange, kv_tokens: int) -> int:
        """All that an executor uses to hold these layers with a cache of this many tokens."""
        cache = kv_tokens * self._token_bytes(layers)
        return RUNTIME_BYTES + self.working_bytes + self.weight_bytes(layers) + cache

    def kv_tokens_within(self, layers: LayerRange, memory: int) -> int:
        return (memory - self.memory_needed(layers, 0)) // self._token_bytes(layers)

    def layers_within(self, memory: int, kv_tokens: int, first: bool, last: bool) -> int:
        """How many layers surely fit, in a stage that is or is not the first and the last."""
        ends = first * self.embedding_bytes + (self.head_bytes if last else kv_tokens * self.boundary_bytes)
        room = memory - RUNTIME_BYTES - self.working_bytes - ends
        return max(0, room // (self.largest_layer + kv_tokens * self.kv_bytes_per_layer))

    def _token_bytes(self, layers: LayerRange) -> int:
        kept = self.boundary_bytes if layers.end < self.layer_count - 1 else 0
        return self.kv_bytes_per_layer * len(layers.indices) + kept
