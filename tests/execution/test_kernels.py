"""Both backends against products, attention, norms and gates written the plain way."""

import os
import random
import subprocess
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from din.execution.batch import Batch
from din.execution.kernels import cpu, elements
from din.execution.kernels.base import Activation, Arithmetic, Attention, Norm
from din.execution.kernels.cpu import CpuKernels
from din.execution.kernels.panels import pack_panels
from din.execution.kernels.portable import PortableKernels
from din.execution.quantized import to_int8
from din.transport.steps import pages_for
from tests.support.stages import CPU

PAGES = 40
BACKENDS = pytest.mark.parametrize("backend", [CpuKernels, PortableKernels])
DTYPES = pytest.mark.parametrize(
    ("dtype", "storage"),
    [(torch.float32, torch.float32), (torch.bfloat16, torch.bfloat16), (torch.float32, torch.float16)],
    ids=["float32", "bfloat16", "float16"],
)
TOLERANCE = {torch.float32: 2e-5, torch.bfloat16: 4e-2, torch.float16: 5e-3}

attentions = st.builds(
    lambda kv_heads, sharing, dim, window, cap: Attention(
        kv_heads * sharing, kv_heads, dim, dim**-0.5, window, cap
    ),
    kv_heads=st.integers(1, 3),
    sharing=st.integers(1, 5),
    dim=st.sampled_from([2, 16, 40, 64, 96]),
    window=st.sampled_from([0, 1, 5, 32, 45]),
    cap=st.sampled_from([0.0, 1.5]),
)


def plain_attention(qkv, attention):
    heads = qkv.float().view(len(qkv), -1, attention.head_dim).transpose(0, 1)
    query, key, value = heads.split([attention.heads, attention.kv_heads, attention.kv_heads])
    key, value = (part.repeat_interleave(attention.heads // attention.kv_heads, 0) for part in (key, value))
    scores = query @ key.mT * attention.scale
    if attention.softcap:
        scores = attention.softcap * torch.tanh(scores / attention.softcap)
    visible = torch.ones(len(qkv), len(qkv)).tril().triu(1 - (attention.window or len(qkv)))
    return (scores.masked_fill(visible == 0, -torch.inf).softmax(-1) @ value).transpose(0, 1).flatten(1)


def paged_attention(backend, sequences, attention, storage, rng):
    """Feeds the sequences in random chunks, on scattered pages that start out full of NaN."""

    def attend(batch, qkv):
        return backend.tensor(backend(batch).attend(backend.rows(qkv), attention, cache, None))

    arithmetic = Arithmetic(CPU, storage, sequences[0].dtype, backend)
    cache = backend.allocate(PAGES, attention.kv_heads, attention.head_dim, arithmetic)
    poison = Batch([0], [PAGES * 32], range(PAGES), PAGES, 9999)
    attend(poison, sequences[0].new_full((poison.size, sequences[0].shape[1]), torch.nan))
    free = rng.sample(range(PAGES), PAGES)
    tables = [[free.pop() for _ in range(pages_for(len(each)))] for each in sequences]
    done, outputs = [0] * len(sequences), [[] for _ in sequences]
    while live := [i for i, each in enumerate(sequences) if done[i] < len(each)]:
        counts = [min(rng.choice([1, 1, 3, 50]), len(sequences[i]) - done[i]) for i in live]
        members = list(zip(live, counts, strict=True))
        pages = [page for i, count in members for page in tables[i][: pages_for(done[i] + count)]]
        batch = Batch([done[i] for i in live], counts, pages, PAGES, 9999)
        qkv = torch.cat([sequences[i][done[i] : done[i] + count] for i, count in members])
        for i, rows in zip(live, attend(batch, qkv).split(counts), strict=True):
            outputs[i].append(rows)
            done[i] += len(rows)
    return [torch.cat(parts) for parts in outputs]


def random_sequences(lengths, attention, dtype):
    torch.manual_seed(0)
    width = (attention.heads + 2 * attention.kv_heads) * attention.head_dim
    return [torch.randn(length, width).to(dtype) for length in lengths]


@BACKENDS
@DTYPES
@settings(max_examples=15)
@given(attentions, st.lists(st.integers(1, 140), min_size=1, max_size=4), st.integers(0, 99))
def test_attention(backend, dtype, storage, attention, lengths, seed):
    sequences = random_sequences(lengths, attention, dtype)
    outputs = paged_attention(backend, sequences, attention, storage, random.Random(seed))
    for qkv, output in zip(sequences, outputs, strict=True):
        torch.testing.assert_close(
            output.float(), plain_attention(qkv, attention), atol=TOLERANCE[storage], rtol=0
        )


@settings(max_examples=15)
@given(attentions)
def test_attention_on_the_cpu_is_the_same_to_the_bit_however_it_is_batched(attention):
    """A stage that is rebuilt in large chunks must get the KV that it had from decoding."""
    sequences = random_sequences([200, 70], attention, torch.float32)
    one, other = (
        paged_attention(CpuKernels, sequences, attention, torch.float32, random.Random(s)) for s in (1, 2)
    )
    assert all(map(torch.equal, one, other))


@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize("backend", [CpuKernels, PortableKernels])
def test_kv_is_read_as_attention_stored_it_and_can_be_written_to_any_backend(backend, paired, monkeypatch):
    monkeypatch.setattr(cpu, "can_pair", lambda *_: paired)
    monkeypatch.setattr(cpu.cpu_attention, "attend", lambda *_: None)  # pairs need AVX-512 there
    attention, arithmetic = Attention(3, 3, 16, 1.0), Arithmetic(CPU, torch.bfloat16, torch.bfloat16, backend)
    [qkv], batch = random_sequences([71], attention, torch.bfloat16), Batch([0], [71], [5, 2, 7], PAGES, 99)
    cache = backend.allocate(PAGES, 3, 16, arithmetic)
    backend(batch).attend(backend.rows(qkv), attention, cache, None)
    kv = qkv.view(71, 3, 3, 16)[:, 1:]
    assert torch.equal(backend.read_cache(cache, batch.slots), kv)
    backend.write_cache(cache, batch.slots[3:] + 32 * 9 + 1, kv[3:])
    assert torch.equal(backend.read_cache(cache, batch.slots[3:] + 32 * 9 + 1), kv[3:])


def product(weight, bias, x, storage, quantized=False):
    packed = CpuKernels.pack(weight, bias, Arithmetic(CPU, storage, x.dtype, CpuKernels, quantized))
    return CpuKernels.tensor(packed(CpuKernels.rows(x)))


@DTYPES
@settings(max_examples=40)
@given(st.integers(1, 30), st.integers(1, 100), st.integers(1, 140), st.booleans(), st.booleans())
def test_products(dtype, storage, rows, depth, width, has_bias, transposed):
    torch.manual_seed(0)
    weight = (torch.randn(depth, width).T if transposed else torch.randn(width, depth)).to(storage).float()
    x, bias = torch.randn(rows, depth).to(dtype), torch.randn(width).to(dtype).float() if has_bias else None
    result = product(weight, bias, x, storage)
    plain = functional.linear(x.float(), weight, bias)
    torch.testing.assert_close(result.float(), plain, atol=TOLERANCE[dtype], rtol=TOLERANCE[dtype] / 4)
    if not cpu.HAS_AMX:  # the same to the bit in any batch
        assert torch.equal(product(weight, bias, x[-1:], storage), result[-1:])


@pytest.mark.parametrize("pruned", [False, True])
@pytest.mark.parametrize("rows", [1, 4, 30])
def test_every_bfloat16_weight_comes_back_exactly(rows, pruned):
    """However far it lies from the others of its row."""
    torch.manual_seed(0)
    weight = (torch.randn(75, 240) * torch.logspace(-20, 20, 75)[:, None]).bfloat16()
    weight[torch.rand(weight.shape) < 0.0005] *= 2**-17
    weight[3], weight[40, 7], weight[74, 239] = 0, 0, -weight[74].abs().max() * 2**-20
    weight = weight.triu() if pruned else weight
    arithmetic = Arithmetic(CPU, torch.bfloat16, torch.bfloat16, CpuKernels)
    packed, ones = CpuKernels.pack(weight, None, arithmetic), torch.eye(240).bfloat16()
    result = torch.cat([CpuKernels.tensor(packed(CpuKernels.rows(part))) for part in ones.split(rows)])
    assert torch.equal(result.T, weight)
    if elements.HAS_AVX2:
        plain_size = 4 if elements.HAS_PAIRS else 2
        assert pack_panels(weight, None, arithmetic).panels.itemsize == (plain_size if pruned else 3)


@DTYPES
@settings(max_examples=20)
@given(st.integers(1, 30), st.integers(1, 50), st.integers(1, 140))
def test_int8_products(dtype, storage, rows, half_depth, width):
    torch.manual_seed(0)
    weight, bias = torch.randn(width, 2 * half_depth) * torch.rand(width, 1), torch.randn(width)
    weight[0], x = 0, torch.randn(rows, 2 * half_depth).to(dtype)
    codes, scales = to_int8(weight)
    assert ((codes * scales[:, None] - weight).abs() <= 0.501 * scales[:, None]).all()
    result, plain = product(weight, bias, x, storage, True), x.float() @ codes.float().T * scales + bias
    tolerance = max(TOLERANCE[dtype], 2e-3)  # activations may be rounded to int16
    torch.testing.assert_close(result.float(), plain, atol=tolerance, rtol=TOLERANCE[dtype] / 4)
    assert torch.equal(product(weight, bias, x[-1:], storage, True), result[-1:])


def test_int8_products_of_extreme_rows():
    depth = 30_000
    weight, x = torch.ones(1, depth), torch.ones(6, depth)  # the largest sum that a depth allows
    x[1], x[2], x[3, 0], x[4, 7], x[5, 7] = 0, -1e20, 3000, torch.nan, torch.inf
    result = product(weight, None, x, torch.float32, True)[:, 0]
    torch.testing.assert_close(result[:4], x[:4].sum(dim=1), atol=0, rtol=0.01)
    assert not result[4:].isfinite().any()


@pytest.mark.skipif(not torch.cpu._is_avx512_bf16_supported(), reason="needs oneDNN's bfloat16")
def test_the_products_that_intels_matrix_unit_gets(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(cpu, "HAS_AMX", True)
    weight, bias, x = (torch.randn(shape).bfloat16() for shape in [(70, 48), (70,), (9, 48)])
    plain = functional.linear(x.float(), weight.float(), bias.float())
    torch.testing.assert_close(product(weight, bias, x, torch.bfloat16).float(), plain, atol=0.04, rtol=0.01)


@BACKENDS
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("width", [1, 37, 256])
def test_norms_and_gates(backend, dtype, width):
    torch.manual_seed(0)
    hidden, update = torch.randn(2, 5, width).to(dtype)
    weight, total = torch.randn(width), hidden + update
    backend.add(backend.rows(hidden), backend.rows(update))
    assert torch.equal(hidden, total)
    normalised = backend.tensor(backend.norm(backend.rows(hidden), Norm(backend.rows(weight), 1e-5)))
    torch.testing.assert_close(
        normalised, functional.rms_norm(total.float(), [width], weight, 1e-5).to(dtype)
    )

    gate_up = (torch.randn(5, 2 * width) * torch.tensor([0.01, 1, 3, 30, 1e4])[:, None]).to(dtype)
    gate, up = gate_up.float().chunk(2, dim=1)
    plain = {
        Activation.SILU: functional.silu(gate),
        Activation.GELU_TANH: functional.gelu(gate, approximate="tanh"),
    }
    for activation, activated in plain.items():
        result = backend.tensor(backend.gate(backend.rows(gate_up), activation)).float()
        torch.testing.assert_close(result, activated * up, atol=TOLERANCE[dtype], rtol=TOLERANCE[dtype])


@pytest.mark.parametrize(
    ("starts", "counts", "pages"),
    [
        ([], [], []),
        ([0], [1, 1], [0]),
        ([-1], [2], [0]),
        ([0], [0], []),
        ([99], [2], range(4)),
        ([0], [33], [0]),
        ([0], [1], [8]),
        ([0], [1], [-1]),
    ],
)
def test_a_batch_that_would_reach_outside_the_cache_is_refused(starts, counts, pages):
    with pytest.raises(ValueError, match="a step"):
        Batch(starts, counts, pages, page_limit=8, context=100)


@pytest.mark.skipif("+avx512f" not in elements.FEATURES, reason="only AVX-512 machines need be told")
def test_the_kernels_compiled_for_avx2(tmp_path):
    environment = os.environ | {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+f16c"}
    environment["NUMBA_CACHE_DIR"] = str(tmp_path)
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        __file__,
        "-k",
        "bfloat16 and not Portable",
    ]
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout
