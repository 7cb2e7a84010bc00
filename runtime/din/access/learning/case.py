"""One stored example: a prompt, and the answer that the small model is to learn."""

import hashlib
from typing import Literal

from pydantic_core import to_json

from din.access.bodies import Conversation
from din.access.learning.records import Record
from din.access.messages import Json, Message
from din.access.tokenizer import Tokenizer
from din.access.tuning.examples import of_completion, to_example
from din.scheduling.tuning.course import Example

HELD_OUT_ONE_IN = 5


class Case(Record):
    id: str  # the reply's
    asked: Conversation | str  # a chat, or the prompt of a text completion
    answer: Message
    source: Literal["model-labelled", "correction"]
    created: float
    changed: float

    @property
    def topic(self) -> int:
        """A hash of the prompt's words, so that a copy with other case or spacing has the same."""
        said = [self.asked] if isinstance(self.asked, str) else map(_words_of, self.asked.messages)
        words = [text.casefold().split() for text in said]
        return int.from_bytes(hashlib.sha256(to_json(words)).digest()[:16])

    def shown(self) -> Json:
        asked = (
            {"prompt": self.asked}
            if isinstance(self.asked, str)
            else self.asked.model_dump(include={"messages", "tools"}, exclude_none=True)
        )
        own = self.model_dump(exclude={"format", "asked"}, exclude_none=True)
        return {"object": "learning.example", **own, **asked, "held_out": is_held_out(self.topic)}

    def to_example(self, tokenizer: Tokenizer) -> Example:
        """Earlier answers in a chat are not learned: anyone may have written them. Raises an ApiError."""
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


def _words_of(message: Message) -> str:
    """Without the calls' ids, which differ between copies."""
    calls = [f"{call.function.name} {call.function.arguments}" for call in message.tool_calls or ()]
    return " ".join([message.content or "", *calls])
