"""Products with the checkpoint's own weights, by the kernel and without it."""

import random

import pytest
import torch

from din.execution.kernels import cpu_stored
from din.execution.kernels.tiles import TILE_COLUMNS
from din.execution.tuning import frozen


@pytest.mark.usefixtures("_compiled_kernels")
@pytest.mark.parametrize("seed", range(8))
def test_both_products_are_those_of_the_widened_matrix(seed, monkeypatch):
    chance, breaths = random.Random(seed), []
    torch.manual_seed(seed)
    monkeypatch.setattr(frozen, "SLAB_VALUES", chance.choice([1000, 9000, 2**20]))
    inputs, *sizes = (TILE_COLUMNS * chance.randint(1, 14) for _ in range(chance.randint(2, 3)))
    sizes[-1] += (is_ragged := seed == 7)
    # A checkpoint's tensors begin anywhere.
    parts = [torch.randn(size * inputs + 1).bfloat16()[1:].view(size, inputs) for size in sizes]
    bench = frozen.Bench(torch.device("cpu"), torch.float32, lambda: breaths.append(1), bool, has_kernel=True)
    matrix, wide = frozen.Matrix(parts, bench), torch.cat(parts).double()
    assert not (is_ragged and matrix._arrays)
    for rows in (1, chance.randint(2, 40), cpu_stored.MOST_ROWS + seed % 2):
        for is_forward, right in ((True, wide.T), (False, wide)):
            breaths.clear()
            x = torch.randn(len(right), rows).T
            found = matrix.multiply(x, is_forward)
            torch.testing.assert_close(found, (x.double() @ right).float(), rtol=0, atol=2e-4)
            assert len(breaths) == len(matrix._slabs)
