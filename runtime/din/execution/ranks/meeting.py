"""How a stage's ranks find one another. Rank 0 listens, and each of the others keeps one line to it."""

import socket
import time
from contextlib import suppress
from multiprocessing.connection import Connection

from google.protobuf.message import DecodeError

from din.errors import DinError
from din.transport.channels import split_address
from din.transport.din_pb2 import Greeting, Welcome

RETRY_SECONDS = 0.1
GREETING_SECONDS = 2.0
MAX_GREETING_BYTES = 2**16
# A machine that loses power closes no connection. Probes, or an unanswered order, show that after 20 s.
LINE_OPTIONS = [
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 5),
    (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 5),
    (socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 20_000),
]


def gather(listener: socket.socket, own: Greeting) -> list[tuple[Greeting, Connection]]:
    """Waits for all the later ranks, and returns them in order. A rank that calls again replaces itself."""
    arrived: dict[int, tuple[Greeting, Connection]] = {}
    with listener:
        while len(arrived) < own.ranks - 1:
            line = _as_line(listener.accept()[0])
            with suppress(OSError, EOFError, DecodeError):  # whatever called, it was no rank
                if not line.poll(GREETING_SECONDS):
                    continue
                greeting = Greeting.FromString(line.recv_bytes(MAX_GREETING_BYTES))
                if refusal := _refusal(own, greeting):
                    line.send_bytes(Welcome(refusal=refusal).SerializeToString())
                else:
                    arrived[greeting.rank] = (greeting, line)
    return [arrived[number] for number in sorted(arrived)]


def call(rendezvous: str, own: Greeting) -> tuple[Welcome, Connection]:
    """Keeps trying, since rank 0 may start later."""
    address = split_address(rendezvous)
    while True:
        try:
            line = _as_line(socket.create_connection(address, GREETING_SECONDS))
            line.send_bytes(own.SerializeToString())
            welcome = Welcome.FromString(line.recv_bytes(MAX_GREETING_BYTES))
        except (OSError, EOFError, DecodeError):
            time.sleep(RETRY_SECONDS)
            continue
        if welcome.refusal:
            raise DinError(f"rank 0 at {rendezvous} refuses rank {own.rank}: {welcome.refusal}")
        return welcome, line


def _refusal(own: Greeting, other: Greeting) -> str | None:
    if other.ranks != own.ranks or not 0 < other.rank < own.ranks:
        return f"its stage has ranks 0-{own.ranks - 1}"
    if other.fingerprint != own.fingerprint:
        return "its model, revision or dtype is another"
    if other.layers != own.layers:
        return f"its layers are {own.layers.start}-{own.layers.end}"
    return None if other.device == own.device else f"its device is {own.device}"


def _as_line(connection: socket.socket) -> Connection:
    connection.setblocking(True)
    for option in LINE_OPTIONS:
        connection.setsockopt(*option)
    return Connection(connection.detach())
