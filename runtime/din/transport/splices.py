"""Plain TCP connections on the event loop, and joining two of them end to end."""

import asyncio
import socket
import sys
from contextlib import suppress
from typing import NamedTuple

from din.transport.channels import split_address
from din.transport.lines import SOCKET_OPTIONS
from din.transport.retransmission import hasten

CHUNK_BYTES = 2**16
IP_PKTOPTIONS = 9
DSCP_BITS = 0xFC  # the others are TCP's own


class Connection(NamedTuple):
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    @classmethod
    async def dial(cls, address: str) -> "Connection":
        return cls(*await asyncio.open_connection(*split_address(address))).tuned()

    @property
    def peer_host(self) -> str:
        return str(self.writer.get_extra_info("peername")[0]).removeprefix("::ffff:")

    def tuned(self) -> "Connection":
        with suppress(OSError):  # it has ended already
            for option in SOCKET_OPTIONS:
                self._socket.setsockopt(*option)
        hasten(self._socket)
        return self

    def say(self, *words: object) -> None:
        self.writer.write(" ".join(map(str, words)).encode() + b"\n")

    async def hear(self) -> list[str]:
        if not (line := await self.reader.readline()).endswith(b"\n"):
            raise ConnectionError("the other end has hung up")
        return line.decode("ascii", "replace").split()

    def callers_mark(self) -> int:
        """The DSCP bits of its handshake. Linux keeps them only for IPv4."""
        with suppress(OSError):
            self._socket.setsockopt(socket.IPPROTO_IP, socket.IP_RECVTOS, 1)
            message = self._socket.getsockopt(socket.IPPROTO_IP, IP_PKTOPTIONS, 64)
            return int.from_bytes(message[socket.CMSG_LEN(0) :][:4], sys.byteorder) & DSCP_BITS
        return 0

    def mark(self, bits: int) -> None:
        with suppress(OSError):
            self._socket.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, bits & DSCP_BITS)

    def abort(self) -> None:
        self.writer.transport.abort()

    @property
    def _socket(self) -> socket.socket:
        return self.writer.transport.get_extra_info("socket")  # type: ignore[no-any-return]


async def splice(one: Connection, other: Connection) -> None:
    """Until either ends. What that one has sent is still delivered."""
    flows = [asyncio.create_task(_pour(one, other)), asyncio.create_task(_pour(other, one))]
    try:
        await asyncio.wait(flows, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for flow, connection in zip(flows, (one, other), strict=True):
            flow.cancel()
            connection.writer.close()


async def _pour(source: Connection, sink: Connection) -> None:
    with suppress(OSError):
        while data := await source.reader.read(CHUNK_BYTES):
            sink.writer.write(data)
            await sink.writer.drain()
