"""Steering and scoring, and draws that do not fit their step."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from din.execution.batch import BadInput, Batch
from din.execution.drawing import draw_tokens, drawn_rows
from din.execution.steering import unpack_bits
from din.scheduling.steering import Penalties, Steering
from din.transport import din_pb2
from din.transport.din_pb2 import Draw
from din.transport.steps import INVALID_TOKEN

VOCABULARY = 21
tokens = st.integers(0, VOCABULARY - 1)
words = st.lists(st.integers(-1, VOCABULARY), max_size=3).map(lambda ids: np.array(ids, "<i4").tobytes())
lists = words | st.binary(max_size=9)
steerings = st.builds(
    din_pb2.Steering, repeated_tokens=lists, repetition_penalty=st.floats(width=32), biased_tokens=lists,
    biases=lists, allowed=st.binary(max_size=4),
)  # fmt: skip
small = st.none() | st.integers(0, 30)
draws = st.builds(
    Draw, sequence=st.integers(-1, 2), behind=st.integers(-1, 2), temperature=st.floats(width=32),
    top_p=st.floats(width=32), min_p=st.floats(width=32), top_k=st.integers(-5, 30),
    steering=st.none() | steerings, alternatives=small, given=small,
)  # fmt: skip


def some_logits(rows):
    return torch.randn(rows, VOCABULARY, generator=torch.Generator().manual_seed(0))


@given(st.lists(draws, min_size=1, max_size=2))
def test_any_draw_is_refused_or_gives_a_token(asked):
    batch = Batch([0, 0], [2, 3], [0, 1], 2, 32)
    try:
        drawn, scores = draw_tokens(some_logits(5)[drawn_rows(asked, batch)], asked, range(len(asked)))
    except BadInput:
        return
    assert all(INVALID_TOKEN <= token < VOCABULARY for token in drawn)
    assert (len(drawn), len(scores)) == (len(asked), sum(draw.HasField("alternatives") for draw in asked))


@given(st.sets(tokens, min_size=1), st.sampled_from([0, 1e-5, 1, 100]), st.integers(0, 5), st.integers(0, 99))
def test_a_mask_is_never_broken(allowed, temperature, top_k, seed):
    mask = sum(1 << token for token in allowed).to_bytes(4, "little")
    draw = Draw(temperature=temperature, top_p=1, top_k=top_k, seed=seed, steering={"allowed": mask})
    assert set(draw_tokens(some_logits(8), [draw] * 8, range(8))[0]) <= allowed
    assert unpack_bits(torch.tensor([list(mask)], dtype=torch.uint8), VOCABULARY)[0].nonzero()[
        :, 0
    ].tolist() == sorted(allowed)


@given(st.lists(tokens, max_size=9), st.lists(tokens, max_size=4))
def test_a_draw_after_guesses_is_steered_as_if_they_had_been_drawn(heard, guessed):
    def written(heard, guessed):
        steering, message = Steering([1, 2], {3: 1.5}, Penalties(0.5, 0.25, 1.2), 6, [4]), din_pb2.Steering()
        for token in heard:
            steering.hear(token)
        steering.write(din_pb2.Steering(), [5, 6, 7] * 9)  # wrong guesses leave no trace
        steering.write(message, guessed)
        return message

    assert written(heard, guessed) == written(heard + guessed, [])


@pytest.mark.parametrize("steering", [None, {"allowed": b"\x01\0\0"}])
def test_logits_that_are_not_finite_give_no_token(steering):
    asked = [Draw(alternatives=1, given=3, steering=steering)]
    assert draw_tokens(torch.full((1, VOCABULARY), torch.nan), asked, [0])[0] == [INVALID_TOKEN]
