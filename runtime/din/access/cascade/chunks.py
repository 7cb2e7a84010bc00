"""The larger model's answer: each chunk is checked as it comes, and together they make the whole."""

from collections import defaultdict
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from din.access.keys import Usage
from din.access.messages import Json

# For text that no tokenizer has counted.
CHARACTERS_PER_TOKEN = 4
# In a delta these replace what came before. Other text is added to it.
_SAID_ONCE = {"role", "id", "type", "name"}

_Count = Annotated[int, Field(ge=0, lt=2**31)]


class _Open(BaseModel):
    """Fields that a provider adds, such as `reasoning`, are passed on."""

    model_config = ConfigDict(extra="allow")


class _Call(_Open):
    index: _Count | None = None
    id: str | None = None
    function: Json | None = None


class _Delta(_Open):
    content: str | None = None
    tool_calls: list[_Call] | None = None


class _Choice(_Open):
    index: _Count = 0
    delta: _Delta | None = None
    text: str | None = None
    logprobs: Json | None = None
    finish_reason: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _whole_as_one_delta(cls, fields: Any) -> Any:
        """Some servers answer whole although they were asked to stream."""
        if not isinstance(fields, dict):
            return fields
        if isinstance(delta := fields.pop("message", None), dict) and "delta" not in fields:
            if isinstance(calls := delta.get("tool_calls"), list):
                delta["tool_calls"] = [
                    call | {"index": index} if isinstance(call, dict) else call
                    for index, call in enumerate(calls)
                ]
            fields["delta"] = delta
        return {"index": 0} | fields


class _Usage(BaseModel):
    prompt_tokens: _Count
    completion_tokens: _Count


class Chunk(BaseModel):
    model: str | None = None
    choices: list[_Choice] = Field(default=[])
    usage: _Usage | None = None
    error: Any = None

    @field_validator("choices", mode="before")
    @classmethod
    def _null_is_none(cls, choices: Any) -> Any:
        return [] if choices is None else choices

    @field_validator("usage", mode="wrap")
    @classmethod
    def _odd_usage_spoils_no_answer(cls, usage: Any, check: ValidatorFunctionWrapHandler) -> Any:
        try:
            return check(usage)
        except ValidationError:
            return None

    @model_validator(mode="after")
    def _is_no_error(self) -> Self:
        if self.error:
            raise ValueError("it is an error")
        return self

    @property
    def parts(self) -> list[Json]:
        return [choice.model_dump(exclude_unset=True) for choice in self.choices]

    @property
    def says_something(self) -> bool:
        """Some servers name the role before they have read the prompt."""
        return any(each.finish_reason or _characters(each) for each in self.choices)


class _Calls:
    """Numbers one choice's calls to tools, for servers that tell them apart only by their ids."""

    def __init__(self) -> None:
        self._by_id: dict[str, int] = {}
        self._last = self._count = 0

    def number(self, call: _Call) -> None:
        if call.index is None:
            call.index = self._by_id.get(call.id, self._count) if call.id else self._last
        if call.id:
            self._by_id[call.id] = call.index
        self._last, self._count = call.index, max(self._count, call.index + 1)


class Answer:
    def __init__(self, is_chat: bool, prompt_tokens: int) -> None:
        """`prompt_tokens` is an estimate, for a server that reports no usage."""
        self.model: str | None = None
        self._is_chat = is_chat
        self._choices: dict[int, Json] = defaultdict(dict)
        self._calls: dict[int, _Calls] = defaultdict(_Calls)
        self._estimate = Usage(1, prompt_tokens)
        self._reported: Usage | None = None

    def add(self, chunk: Chunk) -> None:
        """Also gives each of the chunk's calls its index, which clients need in a stream."""
        for choice in chunk.choices:
            for call in (choice.delta and choice.delta.tool_calls) or ():
                self._calls[choice.index].number(call)
        for part in chunk.parts:
            _merge(self._choices[part["index"]], part)
        self.model = self.model or chunk.model
        for characters in filter(None, map(_characters, chunk.choices)):
            self._estimate.completion_tokens += max(1, characters // CHARACTERS_PER_TOKEN)
        if usage := chunk.usage:
            # All keys share one there, so its cached tokens would tell one of another's prompts.
            self._reported = Usage(1, usage.prompt_tokens, 0, usage.completion_tokens)

    @property
    def usage(self) -> Usage:
        return self._reported or self._estimate

    def choices(self) -> list[Json]:
        """As a reply that is not streamed has them."""
        return [self._whole(choice) for _, choice in sorted(self._choices.items())]

    def _whole(self, choice: Json) -> Json:
        blank = {"logprobs": None, "finish_reason": None}
        if not self._is_chat:
            return blank | {"text": ""} | choice
        message = {"role": "assistant", "content": ""} | choice.get("delta", {})
        calls: dict[int, Json] = defaultdict(dict)
        for call in message.pop("tool_calls", ()):
            _merge(calls[call["index"]], _without("index", call))
        if calls:
            message |= {"content": message["content"] or None, "tool_calls": list(calls.values())}
        return blank | _without("delta", choice) | {"message": message}


def _without(name: str, fields: Json) -> Json:
    return {each: value for each, value in fields.items() if each != name}


def _merge(whole: Json, part: Json) -> None:
    for name, value in part.items():
        before = whole.get(name)
        if isinstance(value, dict):
            whole[name] = before if isinstance(before, dict) else {}
            _merge(whole[name], value)
        elif isinstance(value, str | list) and type(before) is type(value):
            if name in _SAID_ONCE or name.endswith("_reason"):
                whole[name] = value or before
            else:
                whole[name] += value
        elif value is not None:
            whole[name] = value


def _characters(choice: _Choice) -> int:
    delta = choice.delta or _Delta()
    texts = [choice.text, delta.content]
    texts += [value for name, value in (delta.model_extra or {}).items() if name != "role"]
    texts += [value for call in delta.tool_calls or () for value in (call.function or {}).values()]
    return sum(len(text) for text in texts if isinstance(text, str))
