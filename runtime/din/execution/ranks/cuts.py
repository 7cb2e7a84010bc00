"""Which part of each of a module's tensors a rank holds.

A projection that widens is cut by its outputs, and the one that follows it by its inputs. Nothing then
passes between the two, and the ranks' results add up to the whole.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from din.planner.ranks import Rank

# By the number of equal segments that lie side by side in the output.
WIDENING = {"gate_proj": 1, "up_proj": 1, "gate_up_proj": 2, "fc1": 1, "c_fc": 1}
NARROWING = {"o_proj", "dense", "down_proj", "fc2", "c_proj"}
ATTENTION_INPUTS = {"q_proj": "q", "k_proj": "k", "v_proj": "v", "qkv_proj": "qkv", "c_attn": "qkv"}


class Cut(NamedTuple):
    dim: int
    ranges: tuple[range, ...]  # none for a bias that another rank adds

    def take(self, tensor: Tensor) -> Tensor:
        if not self.ranges:
            return torch.zeros_like(tensor)
        parts = [tensor.narrow(self.dim, each.start, len(each)) for each in self.ranges]
        return torch.cat(parts, self.dim) if parts[1:] else parts[0]


# By a tensor's name within its module. One that has no cut is held whole.
Cuts = dict[str, Cut]


class Segment(NamedTuple):
    width: int
    held: range


def cut_feed_forward(mlp: nn.Module, rank: Rank) -> Cuts:
    """Also a mixture, where each expert is cut alike and the router is copied."""
    cuts = {}
    for name, tensor in mlp.named_parameters():
        projection, outputs, inputs = _describe(mlp, name)
        if segments := WIDENING.get(projection):
            width = tensor.shape[outputs] // segments
            cuts[name] = _side_by_side(outputs, [Segment(width, rank.share(width))] * segments)
        elif projection in NARROWING:
            cuts |= _cut_inputs(name, inputs, rank.share(tensor.shape[inputs]), rank)
    return cuts


def cut_attention(attention: nn.Module, rank: Rank, queries: Segment, keys: Segment) -> Cuts:
    cuts = {}
    for name, _ in attention.named_parameters():
        projection, outputs, inputs = _describe(attention, name)
        if parts := ATTENTION_INPUTS.get(projection):
            cuts[name] = _side_by_side(outputs, [queries if part == "q" else keys for part in parts])
        elif projection in NARROWING:
            cuts |= _cut_inputs(name, inputs, queries.held, rank)
    return cuts


def cut_vocabulary(table: nn.Module, rank: Rank) -> Cuts:
    """An embedding or a head, which both have a row for each token."""
    return {name: Cut(0, (rank.share(len(tensor)),)) for name, tensor in table.named_parameters()}


def _describe(root: nn.Module, name: str) -> tuple[str, int, int]:
    """The projection that a tensor belongs to, and the dimensions of its outputs and its inputs."""
    owner, _, leaf = name.rpartition(".")
    projection = owner.rpartition(".")[2]
    if leaf == "bias":
        return projection, 0, 0
    if leaf != "weight":  # experts, stacked in the first dimension
        return leaf, 1, 2
    return (projection, 1, 0) if isinstance(root.get_submodule(owner), Conv1D) else (projection, 0, 1)


def _side_by_side(dim: int, segments: list[Segment]) -> Cut:
    ranges, start = [], 0
    for width, held in segments:
        ranges.append(range(start + held.start, start + held.stop))
        start += width
    return Cut(dim, tuple(ranges))


def _cut_inputs(name: str, dim: int, held: range, rank: Rank) -> Cuts:
    if not name.endswith("bias"):
        return {name: Cut(dim, (held,))}
    return {name: Cut(0, ())} if rank.number else {}
