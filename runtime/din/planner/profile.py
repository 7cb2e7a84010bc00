"""What the planner and the scheduler know of a model."""

from dataclasses import dataclass

from din.spec.choices import DType
from din.spec.layers import LayerRange
from din.spec.quantity import MIB

# The interpreter with torch, transformers and Numba, at its peak while kernels compile.
RUNTIME_BYTES = 640 * MIB
# An executor with less KV than this would refuse ordinary prompts.
MIN_KV_TOKENS = 2048


@dataclass(frozen=True)
class ModelProfile:
    fingerprint: str  # differs when the weights, the config or the dtype differ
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

    @property
    def layer_count(self) -> int:
        return len(self.layer_bytes)

    @property
    def min_kv_tokens(self) -> int:
        return min(self.context, MIN_KV_TOKENS)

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

    def _token_bytes(self, layers: LayerRange) -> int:
        kept = self.boundary_bytes if layers.end < self.layer_count - 1 else 0
        return self.kv_bytes_per_layer * len(layers.indices) + kept
