import random
import tracemalloc

import pytest

from din.transport.din_pb2 import Frame, Step, TensorHeader
from din.transport.steps import PIECE_BYTES, Parcel, from_frames, to_frames


def parcel(size):
    return Parcel(
        Step(id=size, activations=TensorHeader(size=size)), memoryview(random.Random(0).randbytes(size))
    )


def test_steps_of_any_size_arrive_whole_and_in_order():
    sent = [parcel(size) for size in (0, 1, PIECE_BYTES, PIECE_BYTES + 1, 0, 5 * PIECE_BYTES)]
    assert list(from_frames(frame for each in sent for frame in to_frames(each))) == sent


def test_a_large_step_costs_one_copy():
    sent = parcel(32 * PIECE_BYTES)
    tracemalloc.start()
    [received] = from_frames(to_frames(sent))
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
        [Frame(step=Step(activations=TensorHeader(size=2**40)))],
    ],
)
def test_frames_that_do_not_add_up_are_refused(frames):
    with pytest.raises(ValueError):
        list(from_frames(frames))
