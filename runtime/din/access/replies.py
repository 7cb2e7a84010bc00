"""Answers in OpenAI's shapes, whole or as server-sent events."""

import time
from collections import defaultdict
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from pydantic_core import to_json

from din.access import logprobs
from din.access.admission import Visit
from din.access.bodies import ChatBody, CompletionBody
from din.access.calls import CallPiece
from din.access.choice import Piece
from din.access.messages import Json

DONE = b"data: [DONE]\n\n"


@dataclass
class _Gathered:
    texts: list[str] = field(default_factory=list)
    calls: list[list[CallPiece]] = field(default_factory=list)
    # Each list's items, as JSON already: as objects they would take ten times the memory.
    logprobs: dict[str, list[bytes]] = field(default_factory=lambda: defaultdict(list))
    finish_reason: str | None = None


class Reply:
    def __init__(
        self,
        body: ChatBody | CompletionBody,
        model: str,
        visit: Visit,
        spell: logprobs.Spell,
        further_fields: Json | None = None,
    ) -> None:
        self.streams = body.stream
        self._chat = chat = isinstance(body, ChatBody)
        self._body, self._visit, self._spell = body, visit, spell
        self._begun: set[int] = set()
        self._head = {
            "id": reply_id(body, visit),
            "object": "chat.completion.chunk" if chat else "text_completion",
            "created": int(time.time()),
            "model": model,
            **(further_fields or {}),
        }

    async def whole(self, pieces: AsyncIterator[Piece]) -> bytes:
        gathered: dict[int, _Gathered] = defaultdict(_Gathered)
        async for piece in pieces:
            self._gather(piece, gathered[piece.choice])
        choices = [self._whole_choice(index, each) for index, each in sorted(gathered.items())]
        return _with_lists(self._whole_head(), {"choices": choices})

    def whole_of(self, choices: list[Json]) -> bytes:
        return to_json(self._whole_head() | {"choices": choices})

    def chunk(self, piece: Piece) -> bytes:
        """A chat's choices begin in order, because OpenAI's client lists them as they first appear."""
        passed = range(len(self._begun), piece.choice) if self._chat else ()
        return b"".join(map(self._chunk, [*(Piece(index, "") for index in passed), piece]))

    def _chunk(self, piece: Piece) -> bytes:
        content: Json = {"text": piece.text}
        if self._chat:
            role = {} if piece.choice in self._begun else {"role": "assistant"}
            self._begun.add(piece.choice)
            calls = {"tool_calls": _call_deltas(piece)} if piece.calls else {}
            content = {"delta": role | {"content": piece.text or (None if calls else "")} | calls}
        choice = {"index": piece.choice, **content, "logprobs": self._logprobs(piece)}
        return self.chunk_of([choice | {"finish_reason": piece.finish_reason}])

    def chunk_of(self, choices: list[Json]) -> bytes:
        chunk: Json = self._head | {"choices": choices}
        if (options := self._body.stream_options).include_usage:
            chunk["usage"] = self._usage() if options.continuous_usage_stats else None
        return event(chunk)

    def last_chunks(self) -> bytes:
        if self._body.stream_options.include_usage:
            return event(self._head | {"choices": [], "usage": self._usage()}) + DONE
        return DONE

    def _whole_head(self) -> Json:
        return self._head | ({"object": "chat.completion"} if self._chat else {}) | {"usage": self._usage()}

    def _gather(self, piece: Piece, into: _Gathered) -> None:
        into.texts.append(piece.text)
        into.finish_reason = piece.finish_reason
        for call in piece.calls:
            if call.id:
                into.calls.append([])
            into.calls[call.number].append(call)
        for name, items in (self._logprobs(piece) or {}).items():
            if items:
                into.logprobs[name].append(to_json(items)[1:-1])

    def _whole_choice(self, index: int, choice: _Gathered) -> bytes:
        scores = b"null"
        if blank := self._logprobs(Piece(index, "")):
            lists = {name: choice.logprobs[name] for name, value in blank.items() if value == []}
            scores = _with_lists({name: blank[name] for name in blank.keys() - lists}, lists)
        fields = {"index": index, **self._content(choice), "finish_reason": choice.finish_reason}
        return b'%s,"logprobs":%s}' % (to_json(fields)[:-1], scores)

    def _content(self, choice: _Gathered) -> Json:
        text = "".join(choice.texts)
        if not self._chat:
            return {"text": text}
        message: Json = {"role": "assistant", "content": text, "refusal": None}
        if choice.calls:
            message |= {"content": text or None, "tool_calls": [_call(pieces) for pieces in choice.calls]}
        return {"message": message}

    def _logprobs(self, piece: Piece) -> Json | None:
        if self._body.alternatives is None:
            return None
        return (logprobs.for_chat if self._chat else logprobs.for_completion)(piece.scored, self._spell)

    def _usage(self) -> Json:
        usage = self._visit.usage()
        return {
            "prompt_tokens": usage.prompt_tokens,
            "completion_tokens": usage.completion_tokens,
            "total_tokens": usage.prompt_tokens + usage.completion_tokens,
            "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        }


def reply_id(body: ChatBody | CompletionBody, visit: Visit) -> str:
    return f"{'chatcmpl' if isinstance(body, ChatBody) else 'cmpl'}-{visit.unique_id}"


def event(data: Json) -> bytes:
    # Some clients split lines at U+2028 and U+0085 too, so those must not appear as they are.
    return b"data: " + to_json(data, ensure_ascii=True) + b"\n\n"


def _with_lists(fields: Json, lists: dict[str, list[bytes]]) -> bytes:
    """An object, and in it lists whose items are JSON already."""
    parts = [b'"%s":[%s]' % (name.encode(), b",".join(items)) for name, items in lists.items()]
    return b"{%s}" % b",".join(filter(None, [to_json(fields)[1:-1], *parts]))


def _call_deltas(piece: Piece) -> list[Json]:
    """One for each call that the piece touches."""
    by_number: dict[int, list[CallPiece]] = defaultdict(list)
    for call in piece.calls:
        by_number[call.number].append(call)
    return [{"index": number} | _call(pieces) for number, pieces in by_number.items()]


def _call(pieces: list[CallPiece]) -> Json:
    first, function = pieces[0], {"arguments": "".join(piece.arguments for piece in pieces)}
    if first.id:
        return {"id": first.id, "type": "function", "function": {"name": first.name} | function}
    return {"function": function}
