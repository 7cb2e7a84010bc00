"""Routes that a module adds to the API."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass

from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from din.access.errors import ApiError
from din.access.exchange import CLIENT_LEFT, MAX_BODY_BYTES, SILENCE_SECONDS
from din.errors import DinError
from din.state.storage import NoStorage


@dataclass(frozen=True)
class Route:
    """An endpoint finds its `Caller` in `request.user`. A `DinError` that it raises is the caller's 400."""

    method: str
    path: str  # as Starlette writes it, such as /v1/files/{id}
    endpoint: Callable[[Request], Awaitable[Response]]
    admin: bool = True  # or any key may call it
    # The rest is only for /openapi.json.
    body: type[BaseModel] | None = None
    form: tuple[str, ...] = ()  # the fields of a multipart body
    answers: tuple[str, ...] = ("application/json",)

    async def answer(self, request: Request) -> Response:
        try:
            if self.admin:
                request.user.require_admin()
            return await self.endpoint(request)
        except ApiError as error:
            return error.response()
        except NoStorage as error:
            return ApiError(400, str(error), code="no_storage").response()
        except DinError as error:
            return ApiError(400, str(error)).response()
        except ClientDisconnect:
            return Response(status_code=CLIENT_LEFT)
        except Exception as error:
            return ApiError.unexpected(error).response()


async def body_chunks(request: Request, limit: int = MAX_BODY_BYTES) -> AsyncIterator[bytes]:
    """Refuses a body of more than `limit` bytes, and a client that falls silent."""
    stated, size, chunks = int(request.headers.get("content-length", 0)), 0, request.stream()
    while max(stated, size) <= limit:
        try:
            async with asyncio.timeout(SILENCE_SECONDS):
                chunk = await anext(chunks, None)
        except TimeoutError:
            raise ApiError(408, f"no more of the body came for {SILENCE_SECONDS} s") from None
        if chunk is None:
            return
        size += len(chunk)
        yield chunk
    raise ApiError(413, f"the body is larger than {limit // 2**20} MiB")


async def read_json[B: BaseModel](request: Request, kind: type[B], limit: int = MAX_BODY_BYTES) -> B:
    data = b"".join([chunk async for chunk in body_chunks(request, limit)])
    try:
        return kind.model_validate_json(data.removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as error:
        raise ApiError.invalid(error) from None
