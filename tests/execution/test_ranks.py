"""Ranks that each hold a share of the weights compute what the whole does."""

import time

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from din.errors import DinError
from din.execution.architecture import MODEL_TYPES
from din.execution.kernels import cpu_exchange
from din.execution.kernels.cpu import CpuKernels
from din.execution.linear import choose_arithmetic
from din.execution.model import open_model
from din.execution.packing import pack_module
from din.execution.parcels import unwrap, wrap
from din.execution.ranks.cuts import cut_feed_forward
from din.planner.ranks import Rank
from din.scheduling.batcher import Batcher
from din.scheduling.pages import PagePool
from din.scheduling.replica import Replica
from din.scheduling.request import Request
from din.spec.choices import DType
from din.spec.layers import LayerRange
from din.transport.din_pb2 import Step
from din.transport.steps import from_frames, to_frames
from tests.support.models import ARCHITECTURES, load_reference, make_checkpoint, random_prompt
from tests.support.stages import CPU, all_logits, load_stage, on_ranks

PROMPT = random_prompt(45)


def assert_ranks_equal_transformers(folder, count):
    model = open_model(str(folder), None, DType.FLOAT32)

    def logits(rank, add_up):
        return all_logits([load_stage(model, each, None, rank, add_up) for each in [(0, 1), (2, 3)]], PROMPT)

    first, *others = on_ranks(count, logits)
    with torch.no_grad():
        reference = load_reference(folder)(torch.tensor([PROMPT])).logits[0]
    torch.testing.assert_close(first, reference, atol=1e-3, rtol=0)
    assert all(torch.equal(first, other) for other in others)


@pytest.mark.parametrize("kind", sorted(MODEL_TYPES))
def test_every_architecture_on_two_ranks(checkpoint, kind):
    assert_ranks_equal_transformers(checkpoint(kind), 2)


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_ranks_that_divide_neither_the_heads_nor_the_kv_heads(checkpoint, kind):
    assert_ranks_equal_transformers(checkpoint(kind), 5 if kind == "gpt2" else 3)


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("llama", {"hidden_size": 60, "num_attention_heads": 15, "num_key_value_heads": 5, "head_dim": 4}),
        ("llama", {"attention_bias": True, "mlp_bias": True, "intermediate_size": 530}),
        ("phi3", {"hidden_act": "relu"}),
        ("cohere", {"use_qk_norm": True}),
    ],
    ids=["15 heads", "biases", "unfused", "a norm across heads"],
)
def test_variants(tmp_path, kind, changes):
    assert_ranks_equal_transformers(make_checkpoint(tmp_path, kind, **changes), 2)


@pytest.mark.parametrize("kind", ["llama", "qwen3_moe", "gpt2", "olmo2"])
def test_a_rank_takes_its_share_of_the_checkpoint_and_the_profile_knows_how_much(checkpoint, kind):
    model, taken = open_model(str(checkpoint(kind)), None, DType.FLOAT32), []
    whole, read = LayerRange(0, 3), model.weights._read
    model.weights._read = lambda *asked: taken.append(tensor := read(*asked)) or tensor
    load_stage(model, rank=Rank(1, 2), add_up=lambda rows: None)
    size = sum(tensor.nbytes for tensor in taken)
    assert size == pytest.approx(model.profile.for_ranks(2).weight_bytes(whole), rel=0.03)
    assert size < (0.7 if kind == "olmo2" else 0.55) * model.profile.weight_bytes(whole)


def test_more_ranks_than_heads(checkpoint):
    with pytest.raises(DinError, match=r"7 ranks .* only 6 attention heads"):
        open_model(str(checkpoint())).profile.for_ranks(7)


@given(kv_heads=st.integers(1, 9), sharing=st.integers(1, 8), data=st.data())
def test_every_head_has_one_rank_which_also_has_its_kv_head(kv_heads, sharing, data):
    count = data.draw(st.integers(1, kv_heads * sharing))
    shares = [Rank(number, count).heads(kv_heads * sharing, kv_heads) for number in range(count)]
    assert [head for heads, _ in shares for head in heads] == list(range(kv_heads * sharing))
    for heads, kv in shares:
        assert [head // sharing for head in heads] == [
            each for each in kv for _ in range(len(heads) // len(kv))
        ]


@given(count=st.integers(1, 64), width=st.integers(64, 300_000))
def test_shares_cover_a_width_once_and_about_evenly(count, width):
    shares = [Rank(number, count).share(width) for number in range(count)]
    assert [share.start for share in shares] + [width] == [0] + [share.stop for share in shares]
    assert 0 < min(map(len, shares)) <= max(map(len, shares)) <= 1.15 * width / count + 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_shared_memory_adds_up_rows_of_any_size_though_a_rank_is_late(dtype):
    widths = [1, 257, cpu_exchange.SLOT_BYTES + 3, 5]
    parts = [torch.randn(3, 1, width, generator=torch.manual_seed(width)).to(dtype) for width in widths]

    def add_each(rank, add_up):
        sums = [part[rank.number].clone() for part in parts]
        for index, each in enumerate(sums):
            time.sleep(0.1 * (index == rank.number))
            add_up(CpuKernels.rows(each))
        return sums

    wanted = [(part[0].float() + part[1].float() + part[2].float()).to(dtype) for part in parts]
    for sums in on_ranks(3, add_each):
        assert all(map(torch.equal, sums, wanted))


class TwoLayers(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.fc1, self.fc2 = nn.Linear(20, 67), nn.Linear(67, 9)
        self.requires_grad_(False)

    def forward(self, x):
        return self.fc2(self.fc1(x).relu())


def test_a_plain_mlp_under_each_kind_of_parallelism():
    arithmetic, x = choose_arithmetic(DType.FLOAT32, CPU), torch.randn(7, 20, generator=torch.manual_seed(1))
    modules, wanted = [TwoLayers() for _ in range(4)], TwoLayers()(x)

    def tensor_parallel(rank, add_up):
        mlp = modules[rank.number]
        for name, cut in cut_feed_forward(mlp, rank).items():
            mlp.get_parameter(name).data = cut.take(mlp.get_parameter(name))
        add_up(np.asarray(part := pack_module(mlp, arithmetic)(x)))
        return part

    packed = pack_module(modules[3], arithmetic)
    batcher, data_parallel = Batcher(1), torch.empty_like(wanted)
    copies = {
        Replica(n, n, LayerRange(0, 0), 64, PagePool(99)): pack_module(TwoLayers(), arithmetic) for n in "ab"
    }
    for replica in copies:
        batcher.add_replica(replica)
    for row in range(len(x)):
        batcher.add(Request([row], max_length=2))
    one, other = batcher.schedule()
    for step in (one, other):
        rows = list(step.encode(term=0).token_ids)
        data_parallel[rows] = copies.pop(*step.path.replicas)(x[rows])
    relayed = [
        unwrap(*from_frames(to_frames(wrap(Step(), packed.fc1(micro).relu())), width=0))
        for micro in x.split(2)
    ]
    pipelined = torch.cat([packed.fc2(hidden) for hidden in relayed])
    for result in (*on_ranks(3, tensor_parallel), data_parallel, pipelined):
        torch.testing.assert_close(result, wanted)
