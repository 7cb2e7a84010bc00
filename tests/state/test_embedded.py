"""The embedded store, when its scheduler changes."""

from contextlib import closing

import pytest

from din.state.blocks import StoreError
from din.state.opening import connect
from din.transport.channels import LOOPBACK, bind, join_address, reserve_port
from din.transport.identity import IDENTITY_VARIABLE, Folder
from tests.state.stores import PATIENCE, key, new_state, serving
from tests.support.identities import authority, member, mount


@pytest.fixture
def port():
    with reserve_port(LOOPBACK) as holder:
        yield holder.getsockname()[1]


@pytest.fixture
def store(port):
    with closing(connect(new_state().terms, join_address(LOOPBACK, port))) as store:
        yield store


def test_the_scheduler_knows_what_it_holds(port, store):
    with serving(state := new_state(), port):
        store.put({key(1): b"block"}, PATIENCE)
    assert [state.may_hold(key(1)), state.may_hold(key(2))] == [True, False]


def test_the_first_call_after_a_schedulers_return_works(port, store):
    with serving(new_state(), port):
        store.put({key(1): b"block"}, PATIENCE)
    for _ in range(3):
        with pytest.raises(StoreError, match="UNAVAILABLE"):
            store.get([key(1)], PATIENCE)
    with serving(new_state(), port):
        assert store.get([key(1)], PATIENCE) == [None]


def test_it_follows_a_new_authority(port, store, tmp_path, monkeypatch):
    monkeypatch.setenv(IDENTITY_VARIABLE, str(tmp_path))
    for _ in ("old", "new"):
        mount(tmp_path, member(authority()))
        with serving(new_state(), port, Folder(tmp_path)):
            assert store.touch([key(1)], PATIENCE) == [False]


def test_a_silent_scheduler_costs_only_the_deadline(port, store):
    with bind(LOOPBACK, port), pytest.raises(StoreError, match="DEADLINE_EXCEEDED"):
        store.get([key(1)], 0.05)
