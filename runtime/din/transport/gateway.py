"""The one port that a network with sites behind NAT needs. It joins connections, and can read none.

A connection's first bytes say what it is:

- `DIN`: a machine's line (`tunnel.py`), with TLS from the token. The gateway tells it of each call.
- `CONNECT`: gRPC, which takes the gateway for an HTTP proxy, calls a port of such a machine.
- `ANSWER`: that machine dials back for one call, so no call waits behind another's bytes.
- TLS: `din join` calls the first machine's enrolment, which checks the token itself.

Nothing is kept but what the machines say when they connect, so a restart changes no address.
"""

import asyncio
import base64
import hashlib
import hmac
import resource
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import NamedTuple

from din.transport.channels import bind
from din.transport.identity import enrolment_source
from din.transport.lines import tls_context
from din.transport.splices import Connection, splice
from din.transport.tokens import seed_of_token
from din.transport.whereabouts import FIRST_MACHINE

ENROLMENT_PORT = 0  # stands for whichever the first machine has
TLS_HANDSHAKE = b"\x16"
SILENT_SECONDS = 4.0  # after which a line is taken for dead
CALL_SECONDS = 5.0  # for the machine to be there, and to answer
STRANGER_SECONDS = 15.0
MAX_STRANGERS = 128
MAX_MEMBERS = 4096  # lines and calls


@cache
def password(token: str) -> str:
    """For calls. It crosses the wire as it is, and leads only to ports that have mutual TLS."""
    return hashlib.blake2b(b"gateway", key=seed_of_token(token), digest_size=16).hexdigest()


class _Machine(NamedTuple):
    line: Connection
    run: str  # tells its next line from another machine's claim to the name


class Gateway:
    """Listens from the moment that it is made."""

    def __init__(self, host: str, port: int, token: str, say: Callable[[str], None] = lambda _: None) -> None:
        self._listener = bind(host, port)
        self.port: int = self._listener.getsockname()[1]
        self._source = enrolment_source(token)
        self._credentials = base64.b64encode(f"din:{password(token)}".encode())
        self._say = say
        self._machines: dict[str, _Machine] = {}
        self._arrived = asyncio.Event()
        self._ringing: dict[str, asyncio.Future[Connection]] = {}  # by ticket
        self._answered: dict[Connection, str] = {}  # with the name of the machine that did
        self._strangers: dict[Connection, None] = {}  # the oldest first
        self._members = 0
        self._tasks: set[asyncio.Task[None]] = set()
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    async def run(self) -> None:
        server = await asyncio.start_server(self._accept, sock=self._listener)
        try:
            await asyncio.Future()
        finally:
            server.close()
            for task in self._tasks:
                task.cancel()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._tasks.add(task := asyncio.create_task(self._serve(Connection(reader, writer).tuned())))
        task.add_done_callback(self._tasks.discard)

    async def _serve(self, connection: Connection) -> None:
        is_handed_on = False
        try:
            with suppress(OSError, ValueError, EOFError, asyncio.LimitOverrunError):
                with self._as_stranger(connection):
                    async with asyncio.timeout(STRANGER_SECONDS):
                        wish = await self._greet(connection)
                match wish:
                    case ["ANSWER", ticket] if (call := self._ringing.pop(ticket, None)) and not call.done():
                        call.set_result(connection)
                        is_handed_on = True
                    case ["LINE", name, run]:
                        with self._as_member():
                            await self._keep_line(connection, name, run)
                    case ["CONNECT", name, port]:
                        with self._as_member():
                            await self._put_through(connection, name, int(port))
        finally:
            if not is_handed_on:
                connection.writer.close()

    async def _greet(self, connection: Connection) -> list[str]:
        """What it wants, if it may have that. An enrolment is seen through here, as a stranger's."""
        if (first := await connection.reader.readexactly(1)) == TLS_HANDSHAKE:
            await self._put_through(connection, FIRST_MACHINE, ENROLMENT_PORT, first)
            return []
        match (first + await connection.reader.readuntil(b"\n")).decode("ascii").split():
            case ["ANSWER", ticket]:
                return ["ANSWER", ticket]
            case ["DIN"]:
                connection.say("DIN")
                await connection.writer.start_tls(tls_context(self._source.current(), is_server=True))
                return ["LINE", *await connection.hear()]
            case ["CONNECT", target, _]:
                headers = await connection.reader.readuntil(b"\r\n\r\n")
                if any(hmac.compare_digest(word, self._credentials) for word in headers.split()):
                    return ["CONNECT", target.partition(".")[0], target.rpartition(":")[2]]
                connection.writer.write(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
        return []

    async def _keep_line(self, line: Connection, name: str, run: str) -> None:
        machine, before = _Machine(line, run), self._machines.get(name)
        if before and before.run != run:
            line.say("TAKEN")
            return
        if before:
            before.line.abort()
        for answer, owner in self._answered.items():
            if owner == name and answer.peer_host != line.peer_host:  # its NAT has another address now
                answer.abort()
        self._machines[name] = machine
        self._arrived.set()
        self._arrived = asyncio.Event()
        self._say(f"{name} has connected from {line.peer_host}")
        line.say("SEEN", line.peer_host)
        try:
            while True:
                match await asyncio.wait_for(line.hear(), SILENT_SECONDS):
                    case ["REFUSE", ticket] if (call := self._ringing.pop(ticket, None)) and not call.done():
                        call.set_exception(ConnectionRefusedError())
                line.say("HERE")
                await asyncio.wait_for(line.writer.drain(), SILENT_SECONDS)
        finally:
            line.abort()
            if self._machines.get(name) is machine:
                del self._machines[name]
                self._say(f"{name} has gone")

    async def _put_through(self, caller: Connection, name: str, port: int, taken: bytes = b"") -> None:
        """`taken` was read from a caller that knows of no proxy."""
        ticket, mark = secrets.token_hex(16), caller.callers_mark()
        self._ringing[ticket] = call = asyncio.get_running_loop().create_future()
        try:
            async with asyncio.timeout(CALL_SECONDS):
                while not (machine := self._machines.get(name)):
                    await self._arrived.wait()
                machine.line.say("CALL", ticket, port, mark)
                callee = await call
        finally:
            self._ringing.pop(ticket, None)
        if taken:
            callee.writer.write(taken)
        else:
            caller.writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        caller.mark(mark)
        callee.mark(mark)
        self._answered[callee] = name
        try:
            await splice(caller, callee)
        finally:
            del self._answered[callee]

    @contextmanager
    def _as_stranger(self, connection: Connection) -> Iterator[None]:
        """The oldest makes room, so idle connections shut no one out."""
        if len(self._strangers) >= MAX_STRANGERS:
            del self._strangers[oldest := next(iter(self._strangers))]
            oldest.abort()
        self._strangers[connection] = None
        try:
            yield
        finally:
            self._strangers.pop(connection, None)

    @contextmanager
    def _as_member(self) -> Iterator[None]:
        if self._members >= MAX_MEMBERS:
            raise ConnectionRefusedError
        self._members += 1
        try:
            yield
        finally:
            self._members -= 1
