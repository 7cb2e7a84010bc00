"""What a seat can hold of a model, and how long it takes over it."""

import copy
from collections.abc import Iterable
from typing import NamedTuple

from din.planner.machines import TYPICAL_TOKENS, Speed
from din.planner.profile import ModelProfile
from din.spec.choices import Device
from din.spec.layers import LayerRange

# From the end of one stage's work to the start of the next one's, on a local network.
HOP_SECONDS = 1e-3
# One all-reduce, within a machine and across machines. Ranks have no CUDA graphs, so a GPU's time is
# mostly that of launching half a layer's kernels from Python.
ALL_REDUCE_SECONDS = {Device.CPU: (1e-5, 1e-3), Device.CUDA: (1.5e-4, 3e-4)}
# The head runs on every decoded token and on hardly any of a prompt's.
HEAD_SHARE = 0.5


class Role(NamedTuple):
    first: bool  # it holds the embedding
    last: bool  # it holds the head


MIDDLE, FIRST, LAST, ONLY = ROLES = (
    Role(False, False),
    Role(True, False),
    Role(False, True),
    Role(True, True),
)


class Holder:
    """`share` is the profile of one of its ranks. `kv_tokens` is the room that it must leave."""

    def __init__(
        self, share: ModelProfile, memory: int, kv_tokens: int, speed: Speed, all_reduce_seconds: float = 0
    ) -> None:
        self.share = share
        self.memory = memory
        self._kv_tokens = kv_tokens
        self._speed = speed
        self._sync_seconds = 2 * all_reduce_seconds
        # The search takes every layer for the largest. Layers differ only in a few mixtures of experts.
        self.layer_seconds = self._layer_seconds(share.largest_layer, TYPICAL_TOKENS)
        self.head_seconds = HEAD_SHARE * share.head_bytes * speed.seconds_per_byte()
        self.room = {role: share.layers_within(memory, kv_tokens, *role) for role in ROLES}
        self.roles = frozenset(ROLES)

    def only_as(self, roles: Iterable[Role]) -> "Holder":
        """To the searches, it then has no room in any other."""
        if (allowed := self.roles.intersection(roles)) == self.roles:
            return self
        limited = copy.copy(self)
        limited.roles, limited.room = allowed, {role: self.room[role] * (role in allowed) for role in ROLES}
        return limited

    def fits(self, layers: LayerRange) -> bool:
        return self.share.memory_needed(layers, self._kv_tokens) <= self.memory

    def seconds(
        self, layers: LayerRange, tokens: int = TYPICAL_TOKENS, head_share: float = HEAD_SHARE
    ) -> float:
        """For one step."""
        sizes = self.share.layer_bytes[layers.start : layers.end + 1]
        head = head_share * self.share.head_bytes * (layers.end == self.share.layer_count - 1)
        in_layers = len(sizes) * self._layer_seconds(sum(sizes) / len(sizes), tokens)
        return in_layers + head * self._speed.seconds_per_byte(tokens)

    def _layer_seconds(self, size: float, tokens: int) -> float:
        return size * self.share.active_share * self._speed.seconds_per_byte(tokens) + self._sync_seconds
