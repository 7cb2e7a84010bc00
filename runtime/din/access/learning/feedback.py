"""A correction, as a caller sends it."""

import time
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from din.access.bodies import Conversation
from din.access.errors import ApiError
from din.access.learning.case import Case, as_asked
from din.access.messages import Message


class Feedback(Conversation):
    """A request that is not stored, as one that the small model answered, comes again with its correction."""

    id: Annotated[str, Field(pattern=r"^(chat)?cmpl-[A-Za-z0-9_.:-]{1,200}$")]
    correction: Message
    messages: Annotated[list[Message], Field(fail_fast=True)] = Field(default=[])
    prompt: str | None = None

    @field_validator("correction", mode="before", json_schema_input_type=str | Message)
    @classmethod
    def _text_or_message(cls, given: Any) -> Any:
        fields = {"content": given} if isinstance(given, str) else given
        return {"role": "assistant"} | fields if isinstance(fields, dict) else fields

    @model_validator(mode="after")
    def _is_an_answer(self) -> Self:
        if self.correction.role != "assistant":
            raise ValueError("the correction is an assistant's message")
        if not ((self.correction.content or "").strip() or self.correction.tool_calls):
            raise ValueError("the correction needs content or tool_calls")
        if self.messages and self.prompt is not None:
            raise ValueError("give either messages or prompt")
        return self

    def to_case(self, stored: Case | None) -> Case:
        now = time.time()
        if self.messages or self.prompt:
            asked = self.prompt or as_asked(self)
        elif stored:
            asked = stored.asked
        else:
            message = (
                "no request of this key is stored under that id; if the small model answered it, "
                "send its messages or prompt too"
            )
            raise ApiError(404, message, "id", "example_not_found")
        created = stored.created if stored else now
        return Case(
            id=self.id, asked=asked, answer=self.correction, source="correction", created=created, changed=now
        )
