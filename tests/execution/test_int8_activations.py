import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from din.execution.parcels import unwrap, wrap_as_int8
from din.transport.din_pb2 import Hop, Step
from din.transport.steps import INT8_BLOCK, BadFrame, from_frames, to_frames


def across(activations, **changes):
    parcel = wrap_as_int8(Step(**{"hops": [Hop()], "counts": [len(activations)]} | changes), activations)
    return unwrap(*from_frames(to_frames(parcel, 100), activations.shape[1]))


@given(
    st.integers(1, 9),
    st.integers(1, 100),
    st.integers(-60, 100),
    st.sampled_from([torch.float32, torch.bfloat16]),
)
def test_each_value_is_within_half_a_step_of_its_own_block(tokens, width, exponent, dtype):
    activations = torch.randn(tokens, width, generator=torch.Generator().manual_seed(width)) * 2.0**exponent
    activations[:, 0] *= 1000
    activations = activations.to(dtype)
    errors = (across(activations) - activations).abs()
    for error, block in zip(
        errors.split(INT8_BLOCK, 1), activations.float().split(INT8_BLOCK, 1), strict=True
    ):
        assert (error <= block.abs().amax(1, keepdim=True) / 250).all()


def test_zeros_stay_zeros_and_an_overflow_stays_one():
    activations = torch.zeros(3, 40)
    activations[1, 3], activations[2, 39] = torch.inf, torch.nan
    arrived = across(activations)
    assert (arrived[0] == 0).all()
    assert arrived.isfinite().all(1).tolist() == [True, False, False]


def test_kv_is_never_rounded():
    with pytest.raises(BadFrame, match="between stages int8"):
        across(torch.ones(2, 32), hops=[])
