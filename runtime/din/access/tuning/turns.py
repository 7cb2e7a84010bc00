"""Where the assistant's turns are in a rendered chat.

Rendering each prefix would take quadratic time, and many templates write a turn differently once another
follows. So the chat is rendered a second time with marks in those turns, and the marks say where they are.
"""

import re
import secrets
from collections.abc import Collection
from functools import partial
from typing import NamedTuple

from din.access.bodies import Conversation
from din.access.chat import Chat
from din.access.errors import ApiError
from din.access.messages import Json
from din.access.tokenizer import Tokenizer

_NONCE = f"q{secrets.token_hex(8)}"
_MARK = re.compile(rf"{_NONCE}(\d+)([azc])")


class Turns(NamedTuple):
    text: str
    spans: list[range]  # of characters, from after a turn's header to the end of what it says


class TurnFinder:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._chat = Chat(tokenizer)
        asked, said = {"role": "user", "content": "Asked"}, {"role": "assistant", "content": _NONCE}
        question, answered, history = (
            tokenizer.render_chat(messages, [], {}, then_answer=False)
            for messages in ([asked], [asked, said], [asked, said, asked])
        )
        before, _, after = history.partition(_NONCE)
        between = after.partition("Asked")[0]
        self._header = before.removeprefix(_shared(before, question))
        self._closing = _shared(between, answered.partition(_NONCE)[2]).strip()
        self.end_with_stop_token = not tokenizer.stop_tokens.isdisjoint(
            tokenizer.encode(between, add_special_tokens=False)
        )

    def find(self, chat: Conversation, wanted: Collection[int]) -> Turns:
        """`wanted` counts the assistant's messages, from 0."""
        text = self._chat.render(chat)
        if not wanted:
            return Turns(text, [])
        first, *rest = _MARK.split(self._chat.render(chat, partial(_with_marks, wanted)))
        starts: dict[int, int] = {}
        ends: dict[int, int] = {}
        position = len(first)
        for number, side, following in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
            starts.setdefault(int(number), position)
            if side != "a":
                ends[int(number)] = self._end_of_call(text, position) if side == "c" else position
            position += len(following)
        if first + "".join(rest[2::3]) != text or len(ends) < len(wanted):
            message = (
                "the model's chat template drops or rewrites an assistant message; give it a weight of 0"
            )
            raise ApiError(400, message, "messages")
        spans, previous = [], 0
        for number, end in ends.items():
            # Reasoning, or the opening of a call, lies between the header and the first mark.
            header = text.rfind(self._header, previous, starts[number])
            spans.append(range(starts[number] if header < 0 else header + len(self._header), end))
            previous = end
        return Turns(text, spans)

    def _end_of_call(self, text: str, name_end: int) -> int:
        """Arguments take no mark. Where turns end with a stop token, the caller looks for that."""
        if self.end_with_stop_token:
            return name_end
        if not self._closing or (end := text.find(self._closing, name_end)) < 0:
            raise ApiError(400, "the model's chat template does not show where a tool call ends", "messages")
        return end


def _shared(one: str, other: str) -> str:
    return one[: next((at for at, letter in enumerate(one) if other[at : at + 1] != letter), len(one))]


def _with_marks(wanted: Collection[int], messages: list[Json]) -> list[Json]:
    marked = list(messages)
    places = (place for place, message in enumerate(messages) if message["role"] == "assistant")
    for number, place in enumerate(places):
        if number in wanted:
            marked[place] = _marked(messages[place], f"{_NONCE}{number}")
    return marked


def _marked(message: Json, mark: str) -> Json:
    """The marks go inside any white space, which a template may trim."""
    if calls := message.get("tool_calls"):
        function = calls[-1]["function"]
        last = calls[-1] | {"function": function | {"name": function["name"] + f"{mark}c"}}
        return message | {"tool_calls": [*calls[:-1], last]}
    core = message["content"].strip()
    return message | {"content": message["content"].replace(core, f"{mark}a{core}{mark}z", 1)}
