"""What `BlockStore` promises, of both stores."""

import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from din.state.blocks import StoreError
from tests.state.stores import PATIENCE, embedded_store, key, valkey_store

SIZE = 200_000


@pytest.fixture(params=["embedded", "valkey"])
def new_store(request):
    if request.param == "valkey":
        return partial(valkey_store, request.getfixturevalue("server").address)
    return embedded_store


@pytest.fixture
def store(new_store):
    with new_store(size=SIZE) as store:
        yield store


def test_a_block_never_changes_until_it_is_discarded(store):
    store.put({key(1): b"first", key(2): b"other"}, PATIENCE)
    store.put({key(1): b"second"}, PATIENCE)
    assert store.get([key(2), key(3), key(1), key(1)], PATIENCE) == [b"other", None, b"first", b"first"]
    store.discard([key(1), key(1), key(3)], PATIENCE)
    assert store.touch([key(1), key(2)], PATIENCE) == [False, True]
    store.put({key(1): b"second"}, PATIENCE)
    assert store.get([key(1)], PATIENCE) == [b"second"]


def test_calls_about_nothing(store):
    store.put({}, PATIENCE)
    store.discard([], PATIENCE)
    assert store.get([], PATIENCE) == store.touch([], PATIENCE) == []


def test_a_block_that_is_empty_or_could_never_fit_displaces_nothing(store):
    store.put({key(1): b"kept"}, PATIENCE)
    store.put({key(2): bytes(SIZE), key(3): b""}, PATIENCE)
    assert store.get([key(1), key(2), key(3)], PATIENCE) == [b"kept", None, None]


@pytest.mark.parametrize("length", [4 * 2**10, 500 * 2**10])
def test_a_call_moves_megabytes(new_store, length):
    blocks = {key(number): random.Random(number).randbytes(length) for number in range(2**22 // length)}
    with new_store(size=2**23) as store:
        store.put(blocks, PATIENCE)
        assert store.get(list(blocks), PATIENCE) == list(blocks.values())


@pytest.mark.parametrize("seed", range(3))
def test_it_holds_the_blocks_used_last_and_no_more_than_its_size(store, seed):
    chance, held = random.Random(seed), {}  # the longest unused first
    for _ in range(60):
        keys = [key(number) for number in chance.sample(range(40), chance.randint(1, 5))]
        match call := chance.choice(["put", "put", "get", "touch", "discard"]):
            case "put":
                blocks = {each: chance.randbytes(chance.randint(4_000, 30_000)) for each in keys}
                store.put(blocks, PATIENCE)
                held |= blocks | held
            case "get":
                assert store.get(keys, PATIENCE) == [held.get(each) for each in keys]
            case "touch":
                assert store.touch(keys, PATIENCE) == [each in held for each in keys]
            case "discard":
                store.discard(keys, PATIENCE)
        for each in keys:
            if (block := held.pop(each, None)) and call != "discard":
                held[each] = block
        found = store.touch(list(held), PATIENCE)
        assert found == sorted(found)
        held = dict(list(held.items())[found.count(False) :])
        assert (0 if all(found) else SIZE / 2) <= sum(map(len, held.values())) <= SIZE


def test_racing_writers_keep_the_bound_and_whole_blocks(store):
    def write(writer):
        chance = random.Random(writer)
        for _ in range(25):
            keys = [key(number) for number in chance.sample(range(60), 4)]
            store.put(dict.fromkeys(keys, bytes([writer]) * 10_000), PATIENCE)
            blocks = [block for block in store.get([key(n) for n in range(60)], PATIENCE) if block]
            assert all(block == block[:1] * 10_000 for block in blocks)
            assert 0 < sum(map(len, blocks)) <= SIZE

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(write, range(6)))


def test_a_closed_store_says_so(store):
    store.touch([key(1)], PATIENCE)
    store.close()
    with pytest.raises(StoreError, match="closed"):
        store.get([key(1)], PATIENCE)
