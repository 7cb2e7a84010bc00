"""Matrix products with weights packed for this processor.

`F.linear` repacks its weight on every call, and for 16-bit weights is several times too slow on most
CPUs. torch's packed operators are private, so this is the only file that names them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

import torch
from torch import Tensor, nn
from torch.nn import functional

from din.spec.choices import DType

Product = Callable[[Tensor], Tensor]

# Larger matrices are packed in blocks of rows, which bounds the float32 copy that fbgemm starts from.
BLOCK_ELEMENTS = 2**26


class Packing(Enum):
    ONEDNN = auto()
    FBGEMM = auto()  # float16 weights, float32 activations
    NONE = auto()


@dataclass(frozen=True)
class Arithmetic:
    device: torch.device
    storage: torch.dtype  # of the embedding and the KV cache
    packing: Packing

    @property
    def activations(self) -> torch.dtype:
        return torch.float32 if self.packing is Packing.FBGEMM else self.storage


def choose_arithmetic(dtype: DType, device: torch.device) -> Arithmetic:
    return Arithmetic(device, getattr(torch, dtype), _fastest_packing(dtype, device))


def _fastest_packing(dtype: DType, device: torch.device) -> Packing:
    if device.type != "cpu" or "fbgemm" not in torch.backends.quantized.supported_engines:
        return Packing.NONE
    # oneDNN also accepts bfloat16 on plain AVX-512, where it emulates it slowly.
    native = torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    if dtype == DType.FLOAT32 or (dtype == DType.BFLOAT16 and native):
        return Packing.ONEDNN
    return Packing.FBGEMM


def pack(weight: Tensor, bias: Tensor | None, arithmetic: Arithmetic) -> Product:
    """`x -> x @ weight.T + bias`, holding its own copy of both."""
    rows = max(1, BLOCK_ELEMENTS // weight.shape[1])
    if arithmetic.packing is Packing.NONE or len(weight) <= rows:
        return _pack_block(weight, bias, arithmetic)
    blocks = [
        _pack_block(weight[row : row + rows], None if bias is None else bias[row : row + rows], arithmetic)
        for row in range(0, len(weight), rows)
    ]
    return lambda x: torch.cat([block(x) for block in blocks], dim=-1)


def _pack_block(source: Tensor, source_bias: Tensor | None, arithmetic: Arithmetic) -> Product:
    place = (arithmetic.device, arithmetic.activations)
    bias = None if source_bias is None else source_bias.to(*place, copy=True)
    if arithmetic.packing is Packing.ONEDNN:
        blocked = torch.ops.mkldnn._reorder_linear_weight(source.to(*place).contiguous(), 128)
        onednn = torch.ops.mkldnn._linear_pointwise.default
        return lambda x: onednn(x, blocked, bias, "none", [], "")
    if arithmetic.packing is Packing.FBGEMM:
        packed = torch.ops.quantized.linear_prepack_fp16(source.to(*place).contiguous(), bias)
        fbgemm = torch.ops.quantized.linear_dynamic_fp16.default
        return lambda x: fbgemm(x, packed)
    weight = source.to(*place, copy=True)
    return lambda x: functional.linear(x, weight, bias)


def pack_together(linears: list[nn.Linear], arithmetic: Arithmetic) -> Product:
    """One product whose output is that of each linear, side by side."""
    weight = torch.cat([linear.weight for linear in linears])
    bias = None if linears[0].bias is None else torch.cat([linear.bias for linear in linears])
    return pack(weight, bias, arithmetic)


class PackedLinear(nn.Module):
    """Stands in for a linear module inside one of transformers' own."""

    def __init__(self, weight: Tensor, bias: Tensor | None, arithmetic: Arithmetic) -> None:
        super().__init__()
        self._product = pack(weight, bias, arithmetic)

    def forward(self, x: Tensor) -> Tensor:
        return self._product(x)
