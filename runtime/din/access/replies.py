"""Answers in OpenAI's shapes, whole or as server-sent events."""

import time
import uuid
from collections.abc import AsyncIterator
from typing import Any

from pydantic_core import to_json

from din.access.errors import ApiError
from din.access.served import Piece

Json = dict[str, Any]


class Reply:
    def __init__(self, model: str, chat: bool) -> None:
        self._chat = chat
        self._head = {
            "id": f"{'chatcmpl' if chat else 'cmpl'}-{uuid.uuid4().hex}",
            "object": "chat.completion.chunk" if chat else "text_completion",
            "created": int(time.time()),
            "model": model,
        }

    async def whole(self, pieces: AsyncIterator[Piece]) -> Json:
        every = [piece async for piece in pieces]
        text, last = "".join(piece.text for piece in every), every[-1]
        content = {"message": {"role": "assistant", "content": text}} if self._chat else {"text": text}
        kind = {"object": "chat.completion"} if self._chat else {}
        return self._head | kind | {"choices": [_choice(content, last)], "usage": _usage(last)}

    async def events(
        self, first: Piece, rest: AsyncIterator[Piece], include_usage: bool
    ) -> AsyncIterator[bytes]:
        piece, extra = first, {"usage": None} if include_usage else {}
        yield self._chunk(piece, {"role": "assistant"}, extra)
        try:
            async for piece in rest:
                yield self._chunk(piece, {}, extra)
        except ApiError as error:
            yield _event(error.body)
            return
        usage = _event(self._head | {"choices": [], "usage": _usage(piece)}) if include_usage else b""
        yield usage + b"data: [DONE]\n\n"

    def _chunk(self, piece: Piece, role: Json, extra: Json) -> bytes:
        content = {"delta": role | {"content": piece.text}} if self._chat else {"text": piece.text}
        return _event(self._head | {"choices": [_choice(content, piece)]} | extra)


def _choice(content: Json, piece: Piece) -> Json:
    return {"index": 0, **content, "logprobs": None, "finish_reason": piece.ending and piece.ending.value}


def _usage(piece: Piece) -> Json:
    return {
        "prompt_tokens": piece.prompt_tokens,
        "completion_tokens": piece.completion_tokens,
        "total_tokens": piece.prompt_tokens + piece.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": piece.cached_tokens},
    }


def _event(data: Json) -> bytes:
    # Some clients split lines at U+2028 and U+0085 too, so those must not appear as they are.
    return b"data: " + to_json(data, ensure_ascii=True) + b"\n\n"
