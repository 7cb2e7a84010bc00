"""The projections that an adapter may change: those inside a layer, other than stacked experts."""

from typing import NamedTuple

from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from din.execution.architecture import Architecture
from din.execution.ranks.cuts import Cut


class Target(NamedTuple):
    layer: int
    within: str  # its path in that layer
    inputs: int
    outputs: int
    is_transposed: bool  # its weight is [inputs, outputs], as GPT-2's are

    def share(self, a: Tensor, b: Tensor, cut: Cut | None) -> tuple[Tensor, Tensor]:
        """A rank's part of PEFT's two factors, given the cut of the projection's weight."""
        if cut is None:
            return a, b
        if cut.dim == self.is_transposed:
            return a, Cut(0, cut.ranges).take(b)
        return Cut(1, cut.ranges).take(a), b

    def held_outputs(self, cut: Cut | None) -> int:
        return sum(map(len, cut.ranges)) if cut and cut.dim == self.is_transposed else self.outputs


def find_targets(architecture: Architecture) -> dict[str, Target]:
    """By their path in the model, in the order of the layers."""
    targets = {}
    for index, layer in enumerate(architecture.layers):
        for within, module in architecture.model.get_submodule(layer).named_modules():
            if isinstance(module, Conv1D):
                targets[f"{layer}.{within}"] = Target(index, within, module.nx, module.nf, True)
            elif type(module) is nn.Linear:
                sizes = module.in_features, module.out_features
                targets[f"{layer}.{within}"] = Target(index, within, *sizes, False)
    return targets
