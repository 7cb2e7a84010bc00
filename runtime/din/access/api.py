"""The HTTP routes."""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from din.access.bodies import ChatBody, CompletionBody
from din.access.errors import ApiError
from din.access.guard import Guard
from din.access.keys import Keyring
from din.access.replies import Reply
from din.access.served import Piece, ServedModel

MAX_BODY_BYTES = 8 * 2**20
# A client that falls silent in the middle of its body would else keep a scheduler from ever stopping.
SILENCE_SECONDS = 30


class Api:
    def __init__(self, names: Sequence[str], keys: Keyring, missing: Callable[[], str | None]) -> None:
        """Requests may call the model by any of `names`. `missing` says why none can be served."""
        self.model: ServedModel | None = None  # once it is open
        self.await_model: Callable[[], Awaitable[None]] | None = None  # else early requests get a 503
        self._names = names
        self._missing = missing
        self._created = int(time.time())
        self.app = app = FastAPI(openapi_url=None)
        app.add_route("/v1/chat/completions", self._chat, ["POST"])
        app.add_route("/v1/completions", self._complete, ["POST"])
        app.add_route("/v1/models", self._list_models)
        app.add_route("/v1/models/{name:path}", self._show_model)
        app.add_route("/health", self._health)
        app.add_route("/metrics", self._metrics)
        for kind in (ApiError, HTTPException, ClientDisconnect, Exception):
            app.add_exception_handler(kind, _explain)
        app.add_middleware(Guard, keys=keys)

    async def _chat(self, request: Request) -> Response:
        return await self._answer(await _read(request, ChatBody))

    async def _complete(self, request: Request) -> Response:
        return await self._answer(await _read(request, CompletionBody))

    async def _list_models(self, request: Request) -> Response:
        return JSONResponse({"object": "list", "data": [self._card(name) for name in self._names]})

    async def _show_model(self, request: Request) -> Response:
        return JSONResponse(self._card(self._known(request.path_params["name"])))

    async def _health(self, request: Request) -> Response:
        missing = self._missing()
        return ApiError.unavailable(missing).response() if missing else JSONResponse({"status": "ok"})

    async def _metrics(self, request: Request) -> Response:
        return Response(self._open_model().metrics.render(), media_type=CONTENT_TYPE_LATEST)

    async def _answer(self, body: ChatBody | CompletionBody) -> Response:
        reply = Reply(self._known(body.model or self._names[0]), isinstance(body, ChatBody))
        if self.await_model:
            await self.await_model()
        return _Answer(body, reply, self._open_model().generate(body))

    def _open_model(self) -> ServedModel:
        if self.model is None:
            raise ApiError.unavailable(self._missing() or "")
        return self.model

    def _known(self, name: str) -> str:
        if name not in self._names:
            message = f"the model {name[:200]!r} is not served here; {self._names[0]!r} is"
            raise ApiError(404, message, "model", "model_not_found")
        return name

    def _card(self, name: str) -> dict[str, Any]:
        return {"id": name, "object": "model", "created": self._created, "owned_by": "din"}


class _Answer(Response):
    """Frees the request as soon as its client leaves, whether it is queued, in prefill or streaming."""

    def __init__(
        self, body: ChatBody | CompletionBody, reply: Reply, pieces: AsyncGenerator[Piece, None]
    ) -> None:
        self._body, self._reply, self._pieces = body, reply, pieces

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # With the body read, the only message left to receive is the disconnection.
        answering, leaving = (
            asyncio.ensure_future(self._send(scope, receive, send)),
            asyncio.ensure_future(receive()),
        )
        try:
            await asyncio.wait([answering, leaving], return_when=asyncio.FIRST_COMPLETED)
            if answering.done():
                answering.result()
        finally:
            answering.cancel()
            leaving.cancel()

    async def _send(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._pieces) as pieces:
            if not self._body.stream:
                await JSONResponse(await self._reply.whole(pieces))(scope, receive, send)
                return
            # The headers wait for the first piece, so that an error before it has its own status.
            events = self._reply.events(
                await anext(pieces), pieces, bool(self._body.stream_options.include_usage)
            )
            headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
            await StreamingResponse(events, headers=headers, media_type="text/event-stream").stream_response(
                send
            )


async def _read[Body: (ChatBody, CompletionBody)](request: Request, kind: type[Body]) -> Body:
    data = bytearray()
    try:
        async with asyncio.timeout(SILENCE_SECONDS) as silence:
            async for chunk in request.stream():
                silence.reschedule(asyncio.get_running_loop().time() + SILENCE_SECONDS)
                data += chunk
                if len(data) > MAX_BODY_BYTES:
                    raise ApiError(413, f"the body is larger than {MAX_BODY_BYTES // 2**20} MiB")
    except TimeoutError:
        raise ApiError(408, f"no more of the body came for {SILENCE_SECONDS} s") from None
    try:
        return kind.model_validate_json(data.removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as error:
        raise ApiError.invalid(error) from None


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, ApiError):
        return error.response()
    if isinstance(error, HTTPException):
        return ApiError(error.status_code, f"{error.detail}: {request.method} {request.url.path}").response()
    if isinstance(error, ClientDisconnect):
        return ApiError(400, "the client left before the end of the body").response()
    return ApiError(500, "the scheduler failed; its log has the cause").response()
