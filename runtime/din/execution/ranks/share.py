"""One rank's share of a model: what it loads, and where its results are added to the others'."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from din.execution.architecture import Architecture
from din.execution.kernels.base import Arithmetic, Product, Rows
from din.execution.ranks.cuts import Cuts, Segment, cut_attention, cut_feed_forward, cut_vocabulary
from din.planner.ranks import SOLE_RANK, Rank

# An all-reduce: every rank calls it, and in each the rows become the sum of all.
AddUp = Callable[[Rows], None]


class Share:
    """With a sole rank it cuts and changes nothing."""

    def __init__(
        self, architecture: Architecture, arithmetic: Arithmetic, rank: Rank, add_up: AddUp | None
    ) -> None:
        self._architecture = architecture
        self._kernels = arithmetic.kernels
        self._rank = rank
        self._add_up = add_up
        attending = rank if architecture.has_separate_heads else SOLE_RANK
        self.heads, self.kv_heads = attending.heads(architecture.heads, architecture.kv_heads)
        self._activations = arithmetic.activations
        earlier = (Rank(number, rank.of) for number in range(rank.number))
        self._has_a_copy = any(  # of KV heads that an earlier rank has too
            attending is SOLE_RANK
            or each.heads(architecture.heads, architecture.kv_heads)[1] == self.kv_heads
            for each in earlier
        )

    def cuts(self, path: str) -> Cuts:
        parts = self._architecture
        module = parts.model.get_submodule(path)
        if self._add_up is None:
            return {}
        if path not in parts.layers:
            return cut_vocabulary(module, self._rank) if isinstance(module, nn.Embedding | nn.Linear) else {}
        cuts = {f"mlp.{name}": cut for name, cut in cut_feed_forward(module.mlp, self._rank).items()}
        if parts.has_separate_heads:
            queries, keys = (
                self._columns(parts.heads, self.heads),
                self._columns(parts.kv_heads, self.kv_heads),
            )
            by_heads = cut_attention(module.get_submodule(parts.attention_path), self._rank, queries, keys)
            cuts |= {f"{parts.attention_path}.{name}": cut for name, cut in by_heads.items()}
        return cuts

    def summed(self, product: Product) -> Product:
        if (add_up := self._add_up) is None:
            return product

        def whole(x: Rows) -> Rows:
            add_up(part := product(x))
            return part

        return whole

    def join(self, path: str, packed: Any) -> nn.Module:
        """Makes one of transformers' modules, which holds a share, give the result of the whole."""
        parts = self._architecture
        original, module = parts.model.get_submodule(path), packed
        if self._add_up is None:
            pass
        elif path in parts.layers:
            packed.mlp.register_forward_hook(lambda _module, _input, part: self.sum(part))
            if parts.has_separate_heads:
                self._join_attention(packed.get_submodule(parts.attention_path))
        elif isinstance(original, nn.Embedding):
            packed.padding_idx = None  # it may lie outside the share, and only training uses it
            module = _SharedEmbedding(packed, self._rank.share(original.num_embeddings), self)
        elif isinstance(original, nn.Linear):
            module = _SharedHead(packed, self._rank.share(original.out_features), original.out_features, self)
        joined: nn.Module = module
        return joined

    def sum(self, part: Tensor) -> Tensor:
        assert self._add_up is not None
        self._add_up(rows := self._kernels.rows(part))
        return self._kernels.tensor(rows).view(part.shape)

    def whole_kv(self, part: Tensor) -> Tensor:
        """Every rank calls it. Adding zeros changes no number."""
        if self._add_up is None:
            return part
        whole = part.new_zeros(
            (len(part), 2, self._architecture.kv_heads, part.shape[-1]), dtype=self._activations
        )
        if not self._has_a_copy:
            self.own_kv(whole).copy_(part)
        return self.sum(whole).to(part.dtype)

    def own_kv(self, whole: Tensor) -> Tensor:
        return whole[:, :, self.kv_heads.start : self.kv_heads.stop]

    def _join_attention(self, attention: Any) -> None:
        attention.register_forward_hook(lambda _module, _input, output: (self.sum(output[0]), *output[1:]))
        # Most infer their number of heads from the projections. GPT-2 and Phi-3 look it up.
        attention.split_size = len(self.heads) * self._architecture.head_dim
        attention.num_key_value_heads = len(self.kv_heads)
        attention.config = copy.copy(attention.config)
        attention.config.num_attention_heads = len(self.heads)

    def _columns(self, heads: int, held: range) -> Segment:
        size = self._architecture.head_dim
        return Segment(heads * size, range(held.start * size, held.stop * size))


class _SharedEmbedding(nn.Module):
    def __init__(self, part: nn.Module, held: range, share: Share) -> None:
        super().__init__()
        self._part, self._held, self._share = part, held, share

    def forward(self, ids: Tensor) -> Tensor:
        within = ids - self._held.start
        nearest = within.clamp(0, len(self._held) - 1)
        return self._share.sum(torch.where((nearest == within)[..., None], self._part(nearest), 0))


class _SharedHead(nn.Module):
    def __init__(self, part: nn.Module, held: range, vocabulary: int, share: Share) -> None:
        super().__init__()
        self._part, self._margins, self._share = part, (held.start, vocabulary - held.stop), share

    def forward(self, hidden: Tensor) -> Tensor:
        return self._share.sum(nn.functional.pad(self._part(hidden), self._margins))
