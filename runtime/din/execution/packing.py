"""Readies one of transformers' modules to run as it is, with packed weights in place of plain ones."""

from torch import Tensor, nn
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from din.execution.experts import PackedExperts, is_gated_experts
from din.execution.kernels.base import Arithmetic
from din.execution.linear import PackedLinear
from din.execution.mapped import copy_of
from din.execution.quantized import Int8Embedding


def pack_module(module: nn.Module, arithmetic: Arithmetic) -> nn.Module:
    """The result holds its own copy of every tensor, so the checkpoint's files can be closed."""
    if type(module) is nn.Linear:
        return PackedLinear(module.weight, module.bias, arithmetic)
    if isinstance(module, Conv1D):  # GPT-2's linear, stored transposed
        return PackedLinear(module.weight.T, module.bias, arithmetic)
    if isinstance(module, NewGELUActivation):  # the same function, in one operation and not eight
        return nn.GELU(approximate="tanh")
    if is_gated_experts(module):
        return PackedExperts(module, arithmetic)
    if isinstance(module, nn.Embedding) and arithmetic.quantized:
        return Int8Embedding(module, arithmetic)

    dtype = arithmetic.activations
    if isinstance(module, nn.Embedding):
        dtype = arithmetic.storage
        module.register_forward_hook(lambda _module, _ids, rows: rows.to(arithmetic.activations))
    for name, parameter in module.named_parameters(recurse=False):
        own = copy_of([parameter.flatten()], arithmetic.device, dtype).view(parameter.shape)
        setattr(module, name, nn.Parameter(own, False))
    for name, buffer in module.named_buffers(recurse=False):
        moved: Tensor = buffer.to(arithmetic.device, copy=True)
        setattr(module, name, moved)
    for name, child in module.named_children():
        setattr(module, name, pack_module(child, arithmetic))
    return module
