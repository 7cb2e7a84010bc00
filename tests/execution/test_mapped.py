import sys

import psutil
import pytest
import torch
from safetensors.torch import save_file

from din.errors import DinError
from din.execution import mapped
from din.execution.header import read_header
from din.execution.kernels.base import Arithmetic
from din.execution.kernels.cpu import CpuKernels
from tests.support.stages import CPU


def stored(path, tensor):
    save_file({"weight": tensor}, path)
    return mapped.view(path, read_header(path)["weight"])


@pytest.mark.skipif(sys.platform != "linux", reason="reads the memory map")
def test_a_copy_leaves_none_of_the_file_resident(tmp_path):
    def resident():
        return sum(each.rss for each in psutil.Process().memory_maps() if each.path == str(path))

    path, weight = tmp_path / "file", torch.rand(1500, 1000)
    view = stored(path, weight)
    assert torch.equal(view, weight)
    assert resident() >= weight.nbytes
    copy = mapped.copy_of([view[:700], view[700:]], CPU, torch.float16)
    assert resident() == 0
    assert torch.equal(copy, weight.half())
    assert torch.equal(view, weight)


@pytest.mark.parametrize("storage", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    "cut", [lambda w: w, lambda w: w.T, lambda w: w[:, 3:43]], ids=["all", "T", "columns"]
)
def test_a_matrix_packs_the_same_in_slabs_of_any_size(tmp_path, monkeypatch, storage, cut):
    weight = cut(stored(tmp_path / "file", torch.randn(257, 130)))
    x = torch.randn(3, weight.shape[1], dtype=torch.bfloat16 if storage == torch.bfloat16 else torch.float32)

    def product():
        packed = CpuKernels.pack(weight, None, Arithmetic(CPU, storage, x.dtype, CpuKernels))
        return CpuKernels.tensor(packed(CpuKernels.rows(x)))

    wanted = product()
    monkeypatch.setattr(mapped, "SLAB_BYTES", 1)
    assert torch.equal(product(), wanted)


def test_quantized_weights_are_refused(tmp_path):
    with pytest.raises(DinError, match="weights of the type I8"):
        stored(tmp_path / "file", torch.zeros(4, dtype=torch.int8))
