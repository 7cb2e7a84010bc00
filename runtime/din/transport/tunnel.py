"""A machine's line to the gateway, by which calls reach it though it accepts no connection from outside."""

import asyncio
import secrets
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from din.errors import DinError
from din.transport.certificates import MEMBER_NAME
from din.transport.channels import join_address, reserve_port
from din.transport.gateway import CALL_SECONDS, SILENT_SECONDS, password
from din.transport.identity import enrolment_source
from din.transport.lines import tls_context
from din.transport.splices import Connection, splice

HEARTBEAT_SECONDS = 1.0  # they also keep the NAT's entry
RETRY_SECONDS = 0.25
OPENING_SECONDS = 2 * SILENT_SECONDS  # by then the gateway has given up an earlier run's line
MAX_CALLS = 1024


class Tunnel:
    def __init__(self, gateway: str, token: str, name: str) -> None:
        self.name = name
        self.offers: dict[int, str] = {}  # the only ports that may be called, and the address of each
        self.proxy = f"http://din:{password(token)}@{gateway}"
        self.gateway = gateway
        self._source = enrolment_source(token)
        self._run = secrets.token_hex(8)
        self._calls: set[asyncio.Task[None]] = set()

    @contextmanager
    def offer_port(self, host: str) -> Iterator[int]:
        """A free one, for another process to listen on."""
        with reserve_port(host) as holder:
            port = holder.getsockname()[1]
            self.offers[port] = join_address(host, port)
            try:
                yield port
            finally:
                del self.offers[port]

    async def open(self) -> tuple[str, bool]:
        """Returns the host that the gateway sees, and whether a NAT has put that in place of its own."""
        deadline = time.monotonic() + OPENING_SECONDS
        while True:
            try:
                self._line, seen = await self._connect()
                return seen, seen != self._line.writer.get_extra_info("sockname")[0]
            except OSError as error:
                problem = (
                    "check the address, that `din gateway` runs there, and that no firewall is in the way"
                )
                if isinstance(error, PermissionError) and not error.errno:
                    problem = str(error)
                elif isinstance(error, ssl.SSLCertVerificationError):
                    problem, deadline = "it needs the same DIN_TOKEN, and the clocks must agree", 0
                if time.monotonic() > deadline:
                    raise DinError(f"cannot use a gateway at {self.gateway}: {problem}") from None
            await asyncio.sleep(RETRY_SECONDS)

    async def keep_open(self) -> None:
        """Calls under way do not depend on the line, and outlast a cut that it is given up in."""
        try:
            while True:
                with suppress(OSError, ValueError):
                    await self._listen(self._line)
                while self._line.writer.is_closing():
                    await asyncio.sleep(RETRY_SECONDS)
                    with suppress(OSError):
                        self._line, _ = await self._connect()
        finally:
            for call in self._calls:
                call.cancel()

    async def _connect(self) -> tuple[Connection, str]:
        async with asyncio.timeout(SILENT_SECONDS):
            line = await Connection.dial(self.gateway)
            try:
                line.say("DIN")
                if await line.reader.read(4) != b"DIN\n":
                    raise ConnectionError
                context = tls_context(self._source.current(), is_server=False)
                await line.writer.start_tls(context, server_hostname=MEMBER_NAME)
                line.say(self.name, self._run)
                match await line.hear():
                    case ["SEEN", host]:
                        return line, host
                raise PermissionError("another `din serve` with this token is using it")
            except BaseException:
                line.abort()
                raise

    async def _listen(self, line: Connection) -> None:
        async def beat() -> None:
            while True:
                await asyncio.sleep(HEARTBEAT_SECONDS)
                line.say("HERE")

        beating = asyncio.create_task(beat())
        try:
            while True:
                match await asyncio.wait_for(line.hear(), SILENT_SECONDS):
                    case ["CALL", ticket, port, mark] if (
                        int(port) in self.offers and len(self._calls) < MAX_CALLS
                    ):
                        call = asyncio.create_task(self._answer(ticket, self.offers[int(port)], int(mark)))
                        self._calls.add(call)
                        call.add_done_callback(self._calls.discard)
                    case ["CALL", ticket, *_]:
                        line.say("REFUSE", ticket)
        finally:
            beating.cancel()
            line.abort()

    async def _answer(self, ticket: str, address: str, mark: int) -> None:
        """If nothing listens there, the caller learns that from a connection that ends at once."""
        with suppress(OSError):
            outer = await asyncio.wait_for(Connection.dial(self.gateway), CALL_SECONDS)
            try:
                outer.mark(mark)
                outer.say("ANSWER", ticket)
                await splice(outer, await Connection.dial(address))
            finally:
                outer.writer.close()
