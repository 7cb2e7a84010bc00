"""How a stage's ranks find one another. Rank 0 listens, and each of the others keeps one line to it."""

import socket
from contextlib import suppress

from google.protobuf.message import DecodeError

from din.errors import DinError
from din.transport.din_pb2 import Greeting, Welcome
from din.transport.lines import Line, accept, dial

GREETING_SECONDS = 2.0
MAX_GREETING_BYTES = 2**16


def gather(listener: socket.socket, own: Greeting) -> list[tuple[Greeting, Line]]:
    """Waits for all the later ranks, and returns them in order. A rank that calls again replaces itself."""
    arrived: dict[int, tuple[Greeting, Line]] = {}
    with listener:
        while len(arrived) < own.ranks - 1:
            line = accept(listener)
            with suppress(OSError, DecodeError):  # whatever called, it was no rank
                line.set_timeout(GREETING_SECONDS)
                greeting = Greeting.FromString(bytes(line.receive(MAX_GREETING_BYTES)))
                line.set_timeout(None)
                if refusal := _refusal(own, greeting):
                    line.send(Welcome(refusal=refusal).SerializeToString())
                else:
                    arrived[greeting.rank] = (greeting, line)
    return [arrived[number] for number in sorted(arrived)]


def call(rendezvous: str, own: Greeting) -> tuple[Welcome, Line]:
    def greet(line: Line) -> tuple[Welcome, Line]:
        line.send(own.SerializeToString())
        welcome = Welcome.FromString(bytes(line.receive(MAX_GREETING_BYTES)))
        if welcome.refusal:
            raise DinError(f"rank 0 at {rendezvous} refuses rank {own.rank}: {welcome.refusal}")
        return welcome, line

    return dial(rendezvous, greet)


def _refusal(own: Greeting, other: Greeting) -> str | None:
    if other.ranks != own.ranks or not 0 < other.rank < own.ranks:
        return f"its stage has ranks 0-{own.ranks - 1}"
    if other.fingerprint != own.fingerprint:
        return "its model, revision or dtype is another"
    if other.layers != own.layers:
        return f"its layers are {own.layers.start}-{own.layers.end}"
    return None if other.device == own.device else f"its device is {own.device}"
