"""What `RecordStore` promises, of both stores."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from din.state.blocks import StoreError
from din.state.records import Record, update
from tests.state.stores import PATIENCE, new_state


@pytest.fixture(params=["embedded", "valkey"])
def records(request):
    address = request.getfixturevalue("server").address if request.param == "valkey" else None
    with closing(new_state(address).records) as records:
        yield records


@pytest.fixture
def in_valkey(server):
    with closing(new_state(server.address).records) as records:
        yield records


def read(records, name="name"):
    [record] = records.read([name], PATIENCE)
    return record


def write(records, value, name="name"):
    assert records.swap(name, read(records, name).version, value, PATIENCE)
    return read(records, name)


def test_only_one_who_read_the_latest_version_writes(records):
    assert records.read([], PATIENCE) == []
    first = write(records, b"a")
    write(records, b"b")
    latest = write(records, b"a")
    for stale in (Record(), first):
        assert not records.swap("name", stale.version, b"c", PATIENCE)
    assert records.read(["other", "name"], PATIENCE) == [Record(), Record(b"a", latest.version)]


def test_racing_writers_lose_no_update(records):
    def write_own(writer):
        for _ in range(20):
            update(records, "name", lambda value: (value or b"") + bytes([writer]), PATIENCE)

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(write_own, range(6)))
    assert sorted(read(records).value) == sorted([*range(6)] * 20)


def test_an_update_starts_again_from_what_another_wrote(records):
    def change(value):
        if value is None:
            write(records, b"theirs")
        return b"%r, ours" % value

    assert update(records, "name", change, PATIENCE) == read(records).value == b"b'theirs', ours"


def test_an_update_that_always_loses_gives_up(records):
    with pytest.raises(StoreError, match="within"):
        update(records, "name", lambda _: write(records, b"theirs").version, 0.02)


def test_no_version_returns_after_a_flush(server, in_valkey):
    before = write(in_valkey, b"a")
    server.client.flushall()
    assert not in_valkey.swap("name", before.version, b"b", PATIENCE)
    write(in_valkey, b"a")
    assert not in_valkey.swap("name", before.version, b"b", PATIENCE)


def test_a_record_shows_nothing_never_expires_and_is_written_on_a_full_server(server, in_valkey):
    server.client.config_set("maxmemory", 1)
    write(in_valkey, b"plain", name="plain")
    [stored] = server.client.keys()
    assert b"plain" not in stored + server.client.get(stored)
    assert server.client.ttl(stored) == -1


@pytest.mark.parametrize(
    "damage",
    [
        lambda client, stored: client.append(stored, b"more"),
        lambda client, stored: client.set(stored, b"short"),
        lambda client, stored: client.set(stored, b""),
        lambda client, stored: (client.delete(stored), client.rpush(stored, b"a list")),
    ],
)
def test_a_damaged_record_has_no_value_and_can_be_replaced(server, in_valkey, damage):
    write(in_valkey, b"a")
    damage(server.client, *server.client.keys())
    assert read(in_valkey).value is None
    assert write(in_valkey, b"b").value == b"b"


def test_without_a_secret_that_lasts_no_record_is_left_in_valkey(server, caplog):
    write(new_state(server.address, secret="").records, b"a")
    assert not server.client.keys()
    assert "DIN_STATE_SECRET" in caplog.text
