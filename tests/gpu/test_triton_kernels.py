"""The Triton kernels against the portable ones."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from din.execution.batch import Batch
from din.execution.kernels.base import Activation, Attention, Norm
from din.execution.kernels.portable import PortableKernels
from din.transport.steps import PAGE_TOKENS, pages_for
from tests.support.gpu import DEVICE, ON_GPU, cuda_arithmetic, needs_gpu, needs_triton

cuda = pytest.importorskip("din.execution.kernels.cuda")
pytestmark = needs_triton

TOLERANCE = {torch.float32: 3e-5, torch.float16: 5e-3, torch.bfloat16: 4e-2}
# The interpreter multiplies the bits of bfloat16 as if they were integers.
DTYPES = [torch.float32, torch.float16, pytest.param(torch.bfloat16, marks=needs_gpu)]


@pytest.fixture(autouse=True, scope="module")
def _few_programs():
    with pytest.MonkeyPatch.context() as patch:
        if not ON_GPU:  # the interpreter takes milliseconds for each
            patch.setattr(cuda, "WANTED_PROGRAMS", 5)
        yield


def assert_close(result, wanted, dtype):
    tolerance = TOLERANCE[dtype]
    torch.testing.assert_close(result.cpu().float(), wanted, atol=tolerance, rtol=tolerance, equal_nan=True)


def check_attention(attention, sequences, dtype, rotated=0, normed=False):
    """Sequences are (start, count). Their pages are scattered, and all that they have not written is NaN."""
    torch.manual_seed(0)
    dim, pages = attention.head_dim, sum(pages_for(start + count) for start, count in sequences)
    batch = Batch(*zip(*sequences, strict=True), torch.randperm(pages + 2)[:pages].tolist(), pages + 2, 2**20)
    cache = torch.full(((pages + 2) * PAGE_TOKENS, 2 * attention.kv_heads, dim), torch.nan, dtype=dtype)
    for table, start in zip(batch.table_starts, batch.starts, strict=True):
        slots = batch.slots_at(table, torch.arange(start).numpy())
        cache[slots] = torch.randn(start, *cache.shape[1:]).to(dtype)
    qkv = torch.randn(batch.size, (attention.heads + 2 * attention.kv_heads) * dim).to(dtype)
    angles, weights = 6 * torch.rand(1, batch.size, rotated), 1 + 0.2 * torch.randn(2, 1, dim)
    rotation = angles.cos().to(dtype), angles.sin().to(dtype)

    def attend(kernels, device, dtype):
        query_norm, key_norm = (
            Norm(weight.to(device, copy=True), 0.1) if normed else None for weight in weights
        )
        own = cache.to(device, dtype, copy=True)
        return own, kernels(batch).attend(
            qkv.to(device, dtype),
            replace(attention, query_norm=query_norm, key_norm=key_norm),
            own,
            tuple(part.to(device, dtype) for part in rotation) if rotated else None,
        )

    wanted = attend(PortableKernels, "cpu", torch.float32)
    assert wanted[1].isfinite().all()
    for result, reference in zip(attend(cuda.CudaKernels, DEVICE, dtype), wanted, strict=True):
        assert_close(result, reference, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_step_that_mixes_a_prompt_with_decoding(dtype):
    check_attention(Attention(4, 2, 24, 0.2), [(130, 1), (29, 7), (0, 1)], dtype, rotated=24, normed=True)


@pytest.mark.parametrize(
    ("attention", "sequences"),
    [
        (Attention(2, 1, 16, 0.25), [(700, 1)]),
        (Attention(2, 1, 16, 0.25, window=150), [(700, 1)]),
        (Attention(1, 1, 16, 0.25, window=3), [(70, 65)]),
        (Attention(18, 1, 8, 0.3, softcap=1.5), [(40, 1), (3, 5)]),
        (Attention(3, 1, 256, 0.06, window=20), [(33, 1), (20, 13)]),
    ],
    ids=[
        "split keys",
        "split window",
        "a block that some queries cannot see",
        "18 heads a key",
        "wide heads",
    ],
)
def test_attention(attention, sequences):
    check_attention(attention, sequences, torch.float32)


@settings(max_examples=8)
@given(
    kv_heads=st.integers(1, 2),
    sharing=st.integers(1, 5),
    dim=st.sampled_from([4, 16, 40, 96]),
    window=st.sampled_from([0, 1, 32, 45]),
    softcap=st.sampled_from([0.0, 1.5]),
    sequences=st.lists(st.tuples(st.integers(0, 140), st.sampled_from([1, 2, 9])), min_size=1, max_size=3),
    rotated=st.sampled_from([0, 0.5, 1]),
    normed=st.booleans(),
)
def test_any_attention(kv_heads, sharing, dim, window, softcap, sequences, rotated, normed):
    attention = Attention(kv_heads * sharing, kv_heads, dim, dim**-0.5, window, softcap)
    check_attention(attention, sequences, torch.float32, int(rotated * dim), normed)


@needs_gpu
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "attention",
    [Attention(32, 8, 128, 0.09), Attention(8, 4, 256, 0.06, 1024, 50.0), Attention(32, 32, 96, 0.1, 2047)],
    ids=["llama", "gemma", "phi"],
)
def test_attention_at_the_sizes_of_real_models(attention, dtype):
    check_attention(attention, [(7000, 1)], dtype, rotated=attention.head_dim)
    check_attention(attention, [(2500, 300), *((37 * n, 1) for n in range(40))], dtype, attention.head_dim)


@needs_gpu
def test_a_cache_of_more_elements_than_32_bits_can_count():
    attention, pages = Attention(8, 8, 128, 0.09), 2**15 + 1
    cache = cuda.CudaKernels.allocate(pages, 8, 128, cuda_arithmetic(torch.bfloat16))
    qkv = torch.randn(5, 24 * 128, device=DEVICE, dtype=torch.bfloat16)
    first, last = (
        cuda.CudaKernels(Batch([0], [5], [page], pages, 5)).attend(qkv, attention, cache, None)
        for page in (0, pages - 1)
    )
    assert torch.equal(first, last)
    assert torch.equal(cache[:5], cache[-PAGE_TOKENS:][:5])


@pytest.mark.filterwarnings("ignore:overflow encountered in exp")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("width", [1, 37, 1100])
def test_norms_and_gates(dtype, width):
    torch.manual_seed(0)
    hidden = (torch.randn(3, 2 * width) * torch.tensor([0.01, 1, 50])[:, None]).to(dtype)
    weight = torch.randn(1, 2 * width)
    normalised = cuda.CudaKernels.norm(hidden.to(DEVICE), Norm(weight.to(DEVICE), 1e-5))
    assert_close(normalised, PortableKernels.norm(hidden.float(), Norm(weight, 1e-5)), dtype)
    for activation in Activation:
        gated = cuda.CudaKernels.gate(hidden.to(DEVICE), activation)
        assert_close(gated, PortableKernels.gate(hidden.float(), activation), dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_adding_to_the_residual(dtype):
    torch.manual_seed(0)
    (hidden, update), weight = torch.randn(2, 3, 37).to(dtype), torch.randn(1, 37)
    own, wanted = hidden.to(DEVICE, copy=True), hidden + update
    normalised = cuda.CudaKernels.add_and_norm(own, update.to(DEVICE), Norm(weight.to(DEVICE), 1e-5))
    assert_close(normalised, PortableKernels.norm(wanted.float(), Norm(weight, 1e-5)), dtype)
    cuda.CudaKernels.add(own, update.to(DEVICE))
    assert torch.equal(own.cpu(), wanted + update)


def on_card_and_plain(dtype, quantized):
    arithmetic = replace(cuda_arithmetic(dtype), quantized=quantized)
    return arithmetic, replace(arithmetic, device=torch.device("cpu"), activations=torch.float32)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("quantized", [False, True])
@pytest.mark.parametrize(("rows", "depth", "width"), [(1, 530, 33), (17, 8, 5), (70, 40, 65), (300, 24, 9)])
def test_products(dtype, quantized, rows, depth, width):
    torch.manual_seed(0)
    weight, x = (torch.randn(width, depth) / depth**0.5).to(dtype), torch.randn(rows, depth).to(dtype)
    bias, (arithmetic, plain) = torch.randn(width), on_card_and_plain(dtype, quantized)
    result = cuda.CudaKernels.pack(weight, bias, arithmetic)(x.to(DEVICE))
    assert_close(result, PortableKernels.pack(weight, bias, plain)(x.float()), dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("quantized", [False, True])
@pytest.mark.parametrize("loads", [(0, 1, 0, 0, 1), (17, 0, 16, 1), (0, 0, 200), (3,)])
def test_experts(dtype, quantized, loads):
    torch.manual_seed(0)
    first, second = (torch.randn(len(loads), *shape).div(6).to(dtype) for shape in [(24, 40), (40, 24)])
    chosen, x = torch.repeat_interleave(torch.tensor(loads)), torch.randn(sum(loads), 40).to(dtype)
    arithmetic, plain = on_card_and_plain(dtype, quantized)
    experts = cuda.CudaKernels.pack_experts(first, torch.tanh, second, arithmetic)
    wanted = PortableKernels.pack_experts(first, torch.tanh, second, plain)(x.float().clone(), chosen)
    assert_close(experts(x.to(DEVICE), chosen.to(DEVICE)), wanted, dtype)
