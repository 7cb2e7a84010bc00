"""Linear modules on packed weights, and the arithmetic that they are packed for.

`F.linear` repacks its weight on every call, and on 16-bit weights is several times too slow on most CPUs.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from din.execution.kernels import compile_kernels, kernels_for
from din.execution.kernels.base import Arithmetic, Product
from din.execution.mapped import joined
from din.spec.choices import DType, Quantization


def choose_arithmetic(
    dtype: DType, device: torch.device, quantization: Quantization = Quantization.NONE
) -> Arithmetic:
    storage = getattr(torch, dtype)
    # A CPU widens float16 to multiply it, so wider activations cost nothing, and they cannot overflow.
    widened = device.type == "cpu" and dtype == DType.FLOAT16
    activations = torch.float32 if widened else storage
    return Arithmetic(device, storage, activations, kernels_for(device), quantization is Quantization.INT8)


def compile_for_every_dtype() -> None:
    """Fills Numba's cache, which is valid only on this type of processor."""
    for dtype in (DType.FLOAT32, DType.BFLOAT16, DType.FLOAT16):
        for quantization in Quantization:
            compile_kernels(choose_arithmetic(dtype, torch.device("cpu"), quantization))


def pack_together(linears: list[nn.Linear], arithmetic: Arithmetic) -> Product:
    """One product whose output is that of each linear, side by side."""
    weight = joined([linear.weight for linear in linears])
    bias = None if linears[0].bias is None else torch.cat([linear.bias for linear in linears])
    return arithmetic.kernels.pack(weight, bias, arithmetic)


@dataclass(slots=True)
class Socket:
    """Adapters put a product of their own here for a step, so that other steps need no test for them."""

    product: Product


class PackedLinear(nn.Module):
    """Stands in for a linear module inside one of transformers' own."""

    def __init__(self, weight: Tensor, bias: Tensor | None, arithmetic: Arithmetic) -> None:
        super().__init__()
        self._arithmetic = arithmetic
        self.socket = Socket(arithmetic.kernels.pack(weight, bias, arithmetic))

    def forward(self, x: Tensor) -> Tensor:
        kernels = self._arithmetic.kernels
        assert x.dtype == self._arithmetic.activations  # the kernels would read it as what it is not
        return kernels.tensor(self.socket.product(kernels.rows(x))).view(*x.shape[:-1], -1)
