"""A call to the larger model. It is always streamed, so that silence is noticed in any answer."""

import asyncio
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, contextmanager, suppress
from enum import Enum, auto

import httpx2
from pydantic import ValidationError
from pydantic_core import to_json

from din.access.bodies import ChatBody, CompletionBody
from din.access.cascade.chunks import Chunk
from din.access.cascade.link import Link
from din.access.messages import Json

MAX_REPLY_BYTES = 32 * 2**20
MAX_EVENT_BYTES = 4 * 2**20
MAX_EMPTY_CHUNKS = 4096
PARTING_SECONDS = 0.2
LOOP_DETECTED = 508
_MEANINGS = {
    401: "refused the key",
    403: "refused the key or the request",
    LOOP_DETECTED: "leads back here, in a cycle",
}


class Blame(Enum):
    """What a failure says of other requests."""

    REQUEST = auto()  # nothing
    UNCLEAR = auto()  # the server may be ill, but a request can bring this about too
    LOAD = auto()  # they would fare no better, unless this one was too large
    SERVER = auto()  # they would fare no better


class Failure(Exception):
    """Its text is for callers and the log. It quotes nothing of the server's, which may hold the key."""

    def __init__(self, what: str, blame: Blame = Blame.UNCLEAR, retry_after: float = 0) -> None:
        super().__init__(f"the larger model {what}")
        self.blame = blame
        self.retry_after = retry_after


def request_for(body: ChatBody | CompletionBody, model: str | None) -> Json:
    """What the caller gave, so that the larger model's own defaults hold for the rest."""
    ours = {"model", "priority", "store", "stream", "stream_options"}
    fields = body.model_dump(by_alias=True, exclude_unset=True, exclude_none=True, exclude=ours)
    if "max_completion_tokens" in fields:
        del fields["max_tokens"]
    if isinstance(body, CompletionBody) and len(body.prompt) == 1:
        fields["prompt"] = body.prompt[0]
    fields |= {"model": model} if model else {}
    return fields | {"stream": True, "stream_options": {"include_usage": True}}


async def ask(
    link: Link, request: Json, headers: dict[str, str], patience: float
) -> AsyncGenerator[Chunk, None]:
    """Yields nothing until the answer has truly begun. Closing the generator hangs up."""
    held: list[Chunk] = []
    now, began = asyncio.get_running_loop().time, False
    deadline = now() + patience
    async with aclosing(_chunks(link, request, headers)) as chunks:
        while True:
            with _explaining(patience):
                async with asyncio.timeout_at(deadline):
                    chunk = await anext(chunks, None)
            if chunk is None or len(held) > MAX_EMPTY_CHUNKS:
                break
            held.append(chunk)
            if began := began or chunk.says_something:
                for each in held:
                    yield each
                held, deadline = [], now() + patience
    if not began:
        raise Failure("sent no answer")


async def _chunks(link: Link, request: Json, headers: dict[str, str]) -> AsyncGenerator[Chunk, None]:
    is_chat = "messages" in request
    url = link.url + ("/chat/completions" if is_chat else "/completions")
    async with link.client.stream("POST", url, content=to_json(request), headers=headers) as reply:
        _check_status(reply, is_chat)
        if reply.headers.get("content-type", "").startswith("application/json"):
            yield Chunk.model_validate_json(b"".join([part async for part in _bounded(reply)]))
            return
        finished: dict[int, bool] = {}
        async for data in (events := _events(_bounded(reply))):
            if data == b"[DONE]":
                # Only a reply that is read to its end leaves its connection for the next request.
                with suppress(TimeoutError, httpx2.HTTPError):
                    await asyncio.wait_for(anext(events, None), PARTING_SECONDS)
                return
            chunk = Chunk.model_validate_json(data)
            for each in chunk.choices:
                finished[each.index] = finished.get(each.index) or bool(each.finish_reason)
            yield chunk
        if not all(finished.values()):
            raise Failure("hung up before the end of its answer")


def _check_status(reply: httpx2.Response, is_chat: bool) -> None:
    if (status := reply.status_code) == 200:
        return
    wait = reply.headers.get("retry-after", "")
    raise Failure(
        f"{_MEANINGS[status]} ({status})" if status in _MEANINGS else f"answered with status {status}",
        _blame_for(status, is_chat),
        retry_after=float(wait) if wait.isdecimal() else 0,
    )


def _blame_for(status: int, is_chat: bool) -> Blame:
    if status in (404, 405):  # many servers take only chats
        return Blame.SERVER if is_chat else Blame.REQUEST
    if status in (400, 413, 422, LOOP_DETECTED):
        return Blame.REQUEST
    if status in (429, 503):
        return Blame.LOAD
    return Blame.SERVER if status == 401 or 300 <= status < 400 else Blame.UNCLEAR


async def _bounded(reply: httpx2.Response) -> AsyncIterator[bytes]:
    size = 0
    async for part in reply.aiter_raw():
        if (size := size + len(part)) > MAX_REPLY_BYTES:
            raise Failure(f"sent more than {MAX_REPLY_BYTES // 2**20} MiB", Blame.REQUEST)
        yield part


async def _events(parts: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """The data of server-sent events, which these APIs keep to one line each."""
    unended = b""
    async for part in parts:
        *lines, unended = (unended + part).split(b"\n")
        if len(unended) > MAX_EVENT_BYTES:
            raise Failure(f"sent a line of more than {MAX_EVENT_BYTES // 2**20} MiB")
        for line in lines:
            if line.startswith(b"data:") and (data := line[5:].strip()):
                yield data


@contextmanager
def _explaining(patience: float) -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        raise Failure(f"was silent for {patience:g} s") from None
    except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError, httpx2.InvalidURL) as error:
        is_untrusted = "CERTIFICATE_VERIFY_FAILED" in str(error)
        what = "has an untrusted certificate" if is_untrusted else "cannot be reached"
        raise Failure(what, Blame.SERVER) from None
    except (httpx2.HTTPError, ssl.SSLError):
        raise Failure("broke the connection") from None
    except ValidationError:
        raise Failure("sent an error, or something that is no answer") from None
