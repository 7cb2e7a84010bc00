"""One POST on the wire: its body comes in, its answer goes out, and its client may leave at any time."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Coroutine
from contextlib import suppress
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_json
from starlette.datastructures import Headers
from starlette.types import Receive, Scope, Send

from din.access.admission import Visit
from din.access.bodies import Body
from din.access.choice import Piece
from din.access.errors import ApiError
from din.access.replies import Reply, event

MAX_BODY_BYTES = 8 * 2**20
# A client that falls silent in the middle of its body would else keep a scheduler from ever stopping.
SILENCE_SECONDS = 30
LINGER_SECONDS = 2
SLICE_BYTES = 2**16
CLIENT_LEFT = 499

_JSON = {"content-type": "application/json"}
_EVENTS = {
    "content-type": "text/event-stream; charset=utf-8",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",
}


class ClientLeft(Exception):
    pass


class Exchange:
    def __init__(self, visit: Visit, scope: Scope, receive: Receive, send: Send) -> None:
        self.visit = visit
        self.status = CLIENT_LEFT  # until the answer is whole
        self.further_headers: dict[str, str] = {}
        self._scope, self._receive, self._send = scope, receive, send
        self._more_body, self._streaming = True, False

    async def run(self, answer: Awaitable[None]) -> None:
        try:
            await answer
        except ClientLeft:
            pass
        except Exception as failure:
            error = failure if isinstance(failure, ApiError) else ApiError.unexpected(failure, self.visit.id)
            if self._streaming:
                await self.end_stream(event(error.body))
            else:
                await self.send_whole(to_json(error.body), error.status, error.headers)
            self.status = error.status

    def header(self, name: str) -> str:
        return ", ".join(Headers(scope=self._scope).getlist(name))

    async def read[B: Body](self, kind: type[B]) -> B:
        self._hold(int(Headers(scope=self._scope).get("content-length", 0)))
        data = bytearray()
        while self._more_body:
            try:
                async with asyncio.timeout(SILENCE_SECONDS):
                    message = await self._receive()
            except TimeoutError:
                raise ApiError(408, f"no more of the body came for {SILENCE_SECONDS} s") from None
            if message["type"] == "http.disconnect":
                raise ClientLeft
            data += message.get("body", b"")
            self._more_body = message.get("more_body", False)
            self._hold(len(data))
        try:
            return await self.visit.parse(
                lambda: kind.model_validate_json(data.removeprefix(b"\xef\xbb\xbf"))
            )
        except ValidationError as error:
            raise ApiError.invalid(error) from None

    async def unless_left(self, work: Coroutine[Any, Any, None]) -> None:
        """Cancels the work as soon as the client leaves. After the body, no other message comes."""
        working, leaving = asyncio.ensure_future(work), asyncio.ensure_future(self._receive())
        try:
            await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        finally:
            leaving.cancel()
            working.cancel()
        await asyncio.wait([working])
        if not working.cancelled():
            working.result()

    async def send_reply(self, reply: Reply, pieces: AsyncIterator[Piece]) -> None:
        if not reply.streams:
            await self.send_whole(await reply.whole(pieces))
            return
        async for piece in pieces:
            await self.stream(reply.chunk(piece))
        await self.end_stream(reply.last_chunks())

    async def send_whole(self, body: bytes, status: int = 200, headers: dict[str, str] | None = None) -> None:
        await self._start(status, _JSON | {"content-length": str(len(body))} | (headers or {}))
        # In slices, so that an answer keeps its place in the queue until most of it has been taken.
        for start in range(0, len(body), SLICE_BYTES):
            more = self._more_body or start + SLICE_BYTES < len(body)
            await self._send(
                {"type": "http.response.body", "body": body[start : start + SLICE_BYTES], "more_body": more}
            )
        self.status = status
        if self._more_body:
            await self._pass_over_body()

    async def stream(self, events: bytes) -> None:
        """The headers wait for the first event, so that an error before it has its own status."""
        if not self._streaming:
            self._streaming = True
            await self._start(200, _EVENTS)
        await self._send({"type": "http.response.body", "body": events, "more_body": True})

    async def end_stream(self, events: bytes) -> None:
        await self._send({"type": "http.response.body", "body": events})
        self.status = 200

    async def _pass_over_body(self) -> None:
        """A connection that is closed with a body unread is reset, and its client never sees the refusal."""
        with suppress(TimeoutError):
            async with asyncio.timeout(LINGER_SECONDS):
                while (await self._receive()).get("more_body"):
                    pass
        await self._send({"type": "http.response.body"})

    def _hold(self, size: int) -> None:
        if size > MAX_BODY_BYTES:
            raise ApiError(413, f"the body is larger than {MAX_BODY_BYTES // 2**20} MiB")
        self.visit.hold_body(size)

    async def _start(self, status: int, headers: dict[str, str]) -> None:
        headers = headers | self.further_headers | self.visit.headers()
        raw = [(name.encode(), value.encode()) for name, value in headers.items()]
        await self._send({"type": "http.response.start", "status": status, "headers": raw})
