import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from din.state.blocks import KEY_BYTES, SEAL_BYTES, Sealer

SEALER = Sealer(b"secret", "model")


@given(st.binary(), st.integers(0, 200), st.binary())
def test_what_is_sealed_opens_anywhere_in_the_network(page, layer, kv):
    block, other = SEALER.seal(page, layer, kv), Sealer(b"secret", "model")
    assert len(block) == len(kv) + SEAL_BYTES
    assert other.open(page, layer, block) == kv
    assert other.key(page, layer) == SEALER.key(page, layer)
    assert len(other.key(page, layer)) == KEY_BYTES


def test_it_takes_an_array_of_any_type():
    kv = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    assert SEALER.open(b"page", 3, SEALER.seal(b"page", 3, kv)) == kv.tobytes()


def test_a_block_shows_neither_its_content_nor_that_it_equals_another():
    first, second = (SEALER.seal(b"page", 3, b"plain content") for _ in range(2))
    assert b"plain" not in first
    assert first != second


def test_no_damaged_block_opens():
    block = SEALER.seal(b"page", 3, bytes(40))
    cut = [block[:length] for length in range(len(block))]
    flipped = [block[:at] + bytes([block[at] ^ 1]) + block[at + 1 :] for at in range(len(block))]
    assert {SEALER.open(b"page", 3, each) for each in (*cut, *flipped, block + b"\0")} == {None}


@pytest.mark.parametrize(
    ("sealer", "page", "layer"),
    [
        (SEALER, b"other", 3),
        (SEALER, b"page", 4),
        (Sealer(b"secret", "other"), b"page", 3),
        (Sealer(b"other", "model"), b"page", 3),
    ],
    ids=["page", "layer", "model", "secret"],
)
def test_anothers_block_has_another_key_and_does_not_open(sealer, page, layer):
    assert sealer.key(page, layer) != SEALER.key(b"page", 3)
    assert SEALER.open(b"page", 3, sealer.seal(page, layer, b"kv")) is None
