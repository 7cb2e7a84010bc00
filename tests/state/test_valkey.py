"""Blocks in a Valkey that is shared, full, forgetful, frozen or gone."""

import random
import socket
import threading
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from din.errors import DinError
from din.spec.state import StateSettings
from din.state.blocks import StoreError
from din.state.opening import State
from din.transport.certificates import new_key
from din.transport.channels import LOOPBACK, reserve_port
from tests.state.stores import PATIENCE, key, new_state, valkey_store
from tests.support.valkey import ValkeyServer

SIZE = 2**20
BLOCK = bytes(2**14 + 28)  # just over a power of two, as a sealed block is: the allocator's worst case


def fill(store, first, count=100):
    for start in range(first, first + count, 10):
        store.put({key(number): BLOCK for number in range(start, start + 10)}, PATIENCE)


def memory(server):
    return sum(server.client.memory_usage(name, samples=0) for name in server.client.keys("din:*"))


def test_the_size_bounds_the_servers_memory_and_other_data_is_left_alone(server):
    server.client.set("theirs", bytes(2 * SIZE))
    with valkey_store(server.address) as store:
        fill(store, 0)
    assert 0.9 * SIZE < memory(server) <= SIZE
    assert (server.client.strlen("theirs"), server.client.ttl("theirs")) == (2 * SIZE, -1)


def test_networks_share_blocks_and_a_bound_only_if_they_share_a_secret(server):
    with valkey_store(server.address) as ours, valkey_store(server.address, secret="other") as theirs:
        ours.put({key(0): b"ours"}, PATIENCE)
        assert theirs.get([key(0)], PATIENCE) == [None]
        fill(theirs, 0)
    with valkey_store(server.address) as later:
        assert later.get([key(0)], PATIENCE) == [b"ours"]


def test_everything_expires_unless_it_is_used(server):
    with valkey_store(server.address) as store:
        store.put({key(0): BLOCK}, PATIENCE)
        names = server.client.keys()
        assert all(server.client.expire(name, 1000, lt=True, xx=True) for name in names)
        store.touch([key(0)], PATIENCE)
    assert all(server.client.ttl(name) > 1000 for name in names)


@pytest.mark.parametrize("lost", ["*", "*:order", "*:costs", "*:block:*", "*:block:*[\x01-\x50]"])
def test_the_bound_holds_and_the_room_is_used_whatever_the_server_drops(server, lost):
    server.client.mset({f"theirs{number}": "" for number in range(5000)})  # more than one call looks through
    with valkey_store(server.address) as store:
        fill(store, 0)
        assert server.client.delete(*server.client.keys(f"din{lost}"))
        fill(store, 100)
        assert store.touch([key(0), key(199)], PATIENCE) == [False, True]
    assert 0.9 * SIZE < memory(server) <= SIZE


@pytest.mark.parametrize("policy", ["volatile-lru", "allkeys-random"])
def test_a_server_that_evicts_gives_right_blocks_or_none(server, policy):
    server.client.config_set("maxmemory-policy", policy)
    server.client.config_set("maxmemory", server.client.info()["used_memory"] + 2 * SIZE)
    blocks = {key(number): random.Random(number).randbytes(20_000) for number in range(200)}
    with valkey_store(server.address, size=8 * SIZE) as store:
        for name, block in blocks.items():
            store.put({name: block}, PATIENCE)
        found = [store.get([name], PATIENCE)[0] for name in blocks]
    assert all(got in (None, block) for got, block in zip(found, blocks.values(), strict=True))
    assert 0 < found.count(None) < len(found)


def test_a_full_server_refuses_only_new_blocks(server):
    with valkey_store(server.address) as store:
        store.put({key(0): BLOCK, key(1): BLOCK}, PATIENCE)
        server.client.config_set("maxmemory", 1)
        with pytest.raises(StoreError, match="is full"):
            store.put({key(2): BLOCK}, PATIENCE)
        store.discard([key(1)], PATIENCE)
        assert store.get([key(0), key(1), key(2)], PATIENCE) == [BLOCK, None, None]
        server.client.config_set("maxmemory", 0)
        store.put({key(2): BLOCK}, PATIENCE)
        assert store.touch([key(2)], PATIENCE) == [True]


def test_a_restart_needs_no_new_store(server):
    with valkey_store(server.address) as store:
        store.put({key(0): b"saved"}, PATIENCE)
        server.client.save()
        store.put({key(1): b"lost"}, PATIENCE)
        server.restart()
        assert store.get([key(0), key(1)], PATIENCE) == [b"saved", None]
        server.stop()
        with pytest.raises(StoreError, match=f"Valkey at {server.address} cannot be reached"):
            store.get([key(0)], PATIENCE)
        server.start()
        assert store.get([key(0)], PATIENCE) == [b"saved"]


def test_a_frozen_server_costs_only_the_deadline_and_its_late_replies_go_to_no_one(server):
    with valkey_store(server.address) as store:
        store.put({key(0): b"zero", key(1): b"one"}, PATIENCE)
        calls = [(store.put, {key(2): bytes(2**23)}), (store.touch, [key(0)]), (store.discard, [key(3)])]
        with server.frozen():
            for call, argument in calls + [(store.get, [key(0)])] * 5:  # more than it has threads
                with pytest.raises(StoreError, match=r"did not answer within 0\.02 s"):
                    call(argument, 0.02)
        assert store.get([key(1)], PATIENCE) == [b"one"]


def test_a_name_that_resolves_late_and_to_nothing(monkeypatch):
    answered = threading.Event()

    def look_up(*_):
        answered.wait()
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    with valkey_store("valkey.invalid:6379") as store:
        try:
            with pytest.raises(StoreError, match="did not answer"):
                store.get([key(0)], 0.02)
        finally:
            answered.set()
        with pytest.raises(StoreError, match="Name or service not known"):
            store.get([key(0)], PATIENCE)


def test_the_password_is_needed_and_never_shown():
    with ValkeyServer(password="right") as server, ValkeyServer("--rename-command", "AUTH", "") as quoting:
        with valkey_store(server.address, password="right\n") as store:
            assert store.touch([key(0)], PATIENCE) == [False]
        for address, password in [
            (server.address, ""),
            (server.address, "wrong"),
            (quoting.address, "right"),
        ]:
            with valkey_store(address, password=password) as store, pytest.raises(StoreError) as raised:
                store.put({key(0): b"block"}, PATIENCE)
            assert str(raised.value) == f"Valkey at {address} refuses the password, or the lack of one"


def certificate_for_localhost(path):
    pem, name, now = new_key(), x509.Name.from_rfc4514_string("CN=valkey"), datetime.now(UTC)
    private, day = serialization.load_pem_private_key(pem, None), timedelta(days=1)
    draft = x509.CertificateBuilder(name, name, private.public_key(), 1, now - day, now + day)
    draft = draft.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
    path.write_bytes(draft.sign(private, hashes.SHA256()).public_bytes(serialization.Encoding.PEM) + pem)
    return path


def test_tls_checks_the_authority_and_the_name(tmp_path, monkeypatch):
    file, holder = certificate_for_localhost(tmp_path / "valkey.pem"), reserve_port(LOOPBACK)
    port = holder.getsockname()[1]

    def touch(host):
        with valkey_store(f"{host}:{port}", tls=True) as store:
            return store.touch([key(0)], PATIENCE)

    files = ("--tls-cert-file", file, "--tls-key-file", file)
    with holder, ValkeyServer("--tls-port", port, "--tls-auth-clients", "no", *files):
        with pytest.raises(StoreError, match="self-signed"):
            touch("localhost")
        monkeypatch.setenv("SSL_CERT_FILE", str(file))
        assert touch("localhost") == [False]
        with pytest.raises(StoreError, match="mismatch"):
            touch(LOOPBACK)


def test_the_scheduler_does_not_know_what_valkey_holds(server):
    assert new_state(server.address).may_hold(key(0))


@pytest.mark.parametrize(
    ("valkey", "message"), [({}, "needs an address"), ({"address": "valkey:99999"}, "is not an address")]
)
def test_a_scheduler_needs_a_whole_address(valkey, message):
    with pytest.raises(DinError, match=message):
        State(StateSettings.model_validate({"valkey": valkey}))
