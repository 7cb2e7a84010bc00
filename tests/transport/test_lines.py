"""The ranks' own connections."""

import random
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from din.errors import DinError
from din.transport import lines
from din.transport.channels import LOOPBACK, bind, join_address
from din.transport.lines import CHUNK_BYTES, accept, dial
from tests.support.identities import DAY, authority, member
from tests.support.lines import connected


def test_messages_of_any_size_go_both_ways_at_once():
    sizes = (0, 1, CHUNK_BYTES, CHUNK_BYTES + 1, 0, 40 * CHUNK_BYTES)
    messages = [memoryview(random.Random(size).randbytes(size)) for size in sizes]
    with connected() as ends, ThreadPoolExecutor() as pool:
        for end in ends:
            pool.submit(end.send, *messages)
        arrivals = [pool.submit(lambda end=end: [end.receive(size) for size in sizes]) for end in ends]
        assert [each.result() for each in arrivals] == [messages, messages]
        ends[0].send(b"too long")
        with pytest.raises(ConnectionError, match="the limit is 7"):
            ends[1].receive(7)
        ends[1].hang_up()
        with pytest.raises(ConnectionError):
            ends[0].receive(7)


def as_client(identity, folder):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if identity:
        (file := folder / "stranger.pem").write_bytes(identity.key + identity.certificate)
        context.load_cert_chain(file)
    return context


def test_only_a_member_is_accepted(tmp_path, monkeypatch):
    ours = authority()
    monkeypatch.setattr(lines, "own_identity", lambda: member(ours))
    with ThreadPoolExecutor() as pool, bind(LOOPBACK, 0) as listener:
        accepted, address = pool.submit(accept, listener), listener.getsockname()
        with socket.create_connection(address) as plain:
            plain.sendall(b"\0\0\0\5hello")
        for identity in (None, member(authority()), member(ours, age=2 * DAY)):
            context = as_client(identity, tmp_path)
            with suppress(OSError), context.wrap_socket(socket.create_connection(address)) as stranger:
                assert not stranger.recv(1)
        with dial(join_address(*address), lambda line: line) as own, accepted.result() as other:
            own.send(b"it is I")
            assert other.receive(7) == b"it is I"


def test_a_rank_of_another_network_is_told_why(monkeypatch):
    monkeypatch.setenv("DIN_TOKEN", "sésame")
    callers = lines._context(is_server=False)
    monkeypatch.setenv("DIN_TOKEN", "another")
    monkeypatch.setattr(lines, "_context", {False: callers, True: lines._context(is_server=True)}.get)
    with ThreadPoolExecutor() as pool, bind(LOOPBACK, 0) as listener:
        pool.submit(accept, listener)
        try:
            with pytest.raises(DinError, match="of another network: both need the same DIN_TOKEN"):
                dial(join_address(*listener.getsockname()), lambda line: line)
        finally:
            listener.shutdown(socket.SHUT_RDWR)
