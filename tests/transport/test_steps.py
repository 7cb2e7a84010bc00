import math
import random
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from din.transport.din_pb2 import Frame, Hop, Step, TensorHeader
from din.transport.steps import ITEM_BYTES, PIECE_BYTES, BadFrame, Parcel, from_frames, to_frames

WIDTH = 4096
DTYPES = st.sampled_from([*ITEM_BYTES, "int64", ""])
SIZES = st.integers(-1, 9) | st.sampled_from([2049, 2**31 - 1, -(2**31)])


def parcel(size):
    header = TensorHeader(dtype="float16", shape=[size // 2], size=size) if size else None
    return Parcel(Step(id=size, activations=header), memoryview(random.Random(0).randbytes(size)))


def test_steps_of_any_size_arrive_whole_and_in_order():
    sent = [parcel(size) for size in (0, 2, PIECE_BYTES, PIECE_BYTES + 2, 0, 5 * PIECE_BYTES)]
    assert list(from_frames((frame for each in sent for frame in to_frames(each)), WIDTH)) == sent


def test_a_large_step_costs_one_copy():
    sent = parcel(32 * PIECE_BYTES)
    tracemalloc.start()
    [received] = from_frames(to_frames(sent), WIDTH)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert received == sent
    assert peak < 36 * PIECE_BYTES


@pytest.mark.parametrize(
    "frames",
    [
        [Frame(piece=b"x")],
        [Frame(step=parcel(4).step, piece=b"xx"), Frame(step=parcel(4).step, piece=b"xx")],
        [Frame(step=parcel(4).step, piece=b"too long")],
        [Frame(step=parcel(4).step, piece=b"xx")],
        [Frame(step=Step(activations=TensorHeader(size=2**40)))],
        [Frame(step=Step(activations=TensorHeader(dtype="float32", shape=[2**28], size=2**30)))],
    ],
)
def test_frames_that_do_not_add_up_are_refused(frames):
    with pytest.raises(BadFrame):
        list(from_frames(frames, WIDTH))


@st.composite
def steps(draw, width):
    """Mostly right, so that each flaw is met alone."""

    def mostly(right, wrong):
        return right if draw(st.integers(0, 5)) else draw(wrong)

    counts = draw(st.lists(mostly(st.integers(1, 3), st.just(SIZES)), min_size=1, max_size=3))
    shape = mostly([max(-1, min(sum(counts), 2**31 - 1)), width], st.lists(SIZES, max_size=4))
    dtype = mostly("bfloat16", DTYPES)
    size = mostly(abs(math.prod(shape)) * ITEM_BYTES.get(dtype, 8) % 2**64, st.integers(0, 2**64 - 1))
    header = mostly(TensorHeader(dtype=dtype, shape=shape, size=size), st.none())
    return Step(counts=counts, hops=[Hop()] * mostly(1, st.just(0)), activations=header)


@st.composite
def streams(draw, width):
    frames = []
    for step in draw(st.lists(steps(width), min_size=1, max_size=3)):
        payload = random.Random(len(frames)).randbytes(min(step.activations.size, 500))
        cut = draw(st.integers(0, len(payload)))
        frames += [
            Frame(step=step, piece=payload[:cut]),
            *([Frame(piece=payload[cut:])] * (cut < len(payload))),
        ]
    if not draw(st.integers(0, 3)):
        at = draw(st.integers(0, len(frames)))
        frames[at : at + draw(st.integers(0, 1))] = draw(
            st.lists(st.builds(Frame, piece=st.binary()), max_size=1)
        )
    return frames


@settings(max_examples=300)
@given(streams(width=4))
def test_any_frames_give_the_tensors_that_they_describe_or_a_refusal(frames):
    rest = b"".join(frame.piece for frame in frames)
    tracemalloc.start()
    try:
        for step, payload, _ in from_frames(frames, 4):
            header = step.activations
            assert (rest.startswith(payload), len(payload)) == (True, header.size)
            rest = rest[len(payload) :]
            if step.HasField("activations"):
                assert len(payload) == math.prod(header.shape) * ITEM_BYTES[header.dtype] > 0
                assert not step.hops or header.shape == [sum(step.counts), 4]
        assert not rest
    except BadFrame:
        pass
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 2**24
