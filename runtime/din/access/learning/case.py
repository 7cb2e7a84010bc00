"""One stored example: a prompt, and the answer that the small model is to learn."""

import hashlib
from typing import Literal

from pydantic_core import to_json

from din.access.bodies import Conversation
from din.access.errors import ApiError
from din.access.learning.records import Record
from din.access.messages import Json, Message
from din.access.tokenizer import Tokenizer
from din.access.tuning.examples import of_completion, to_example
from din.scheduling.tuning.course import Example

HELD_OUT_ONE_IN = 5
SPARE_BYTES, BYTES_PER_TOKEN = 4096, 32


class Case(Record, frozen=True):
    id: str  # the reply's
    asked: Conversation | str  # a chat, or the prompt of a text completion
    answer: Message
    source: Literal["model-labelled", "correction"]
    created: float
    changed: float

    @property
    def topic(self) -> int:
        """A hash of the prompt's words, so that a copy with other case or spacing has the same.

        Its side of the split follows from the last user message alone: a date in the system prompt must
        not put one question on both.
        """
        said = (
            [Message(role="user", content=self.asked)] if isinstance(self.asked, str) else self.asked.messages
        )
        question = [each for each in said if each.role == "user"][-1:] or said
        return _hash(said) * HELD_OUT_ONE_IN + _hash(question) % HELD_OUT_ONE_IN

    def shown(self) -> Json:
        asked = (
            {"prompt": self.asked}
            if isinstance(self.asked, str)
            else self.asked.model_dump(include={"messages", "tools"}, exclude_none=True)
        )
        own = self.model_dump(exclude={"format", "asked"}, exclude_none=True)
        return {"object": "learning.example", **own, **asked, "held_out": is_held_out(self.topic)}

    def to_example(self, tokenizer: Tokenizer, longest: int) -> Example:
        """An ApiError says why it cannot be learned."""
        # Its tokens do not bound its size: a template may ignore what it is given.
        size = len(self.model_dump_json(exclude_none=True).encode())
        if size > (most := SPARE_BYTES + BYTES_PER_TOKEN * longest):
            raise ApiError(400, f"the example has {size} bytes, and at most {most} are kept", code="too_long")
        example = self._tokenized(tokenizer)
        if (count := len(example.tokens)) > longest:
            message = f"the example has {count} tokens, and at most {longest} are learned"
            raise ApiError(400, message, code="too_long")
        return example

    def _tokenized(self, tokenizer: Tokenizer) -> Example:
        """Earlier answers in a chat are not learned: anyone may have written them."""
        if isinstance(asked := self.asked, str):
            return of_completion(asked, self.answer.content or "", tokenizer)
        messages = [*(each.model_dump() | {"weight": 0} for each in asked.messages), self.answer.model_dump()]
        return to_example(messages, asked.tools, tokenizer, asked.chat_template_kwargs)


def as_asked(chat: Conversation) -> Conversation:
    """Only what its prompt is made from."""
    tools = [] if chat.tool_choice == "none" else chat.tools
    return Conversation(messages=chat.messages, tools=tools, chat_template_kwargs=chat.chat_template_kwargs)


def is_held_out(topic: int) -> bool:
    return topic % HELD_OUT_ONE_IN == 0


def _hash(messages: list[Message]) -> int:
    words = [_words_of(each).casefold().split() for each in messages]
    return int.from_bytes(hashlib.sha256(to_json(words)).digest()[:16])


def _words_of(message: Message) -> str:
    """Without the calls' ids, which differ between copies."""
    calls = [f"{call.function.name} {call.function.arguments}" for call in message.tool_calls or ()]
    return " ".join([message.content or "", *calls])
