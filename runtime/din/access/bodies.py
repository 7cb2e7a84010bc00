"""The requests that the API takes. A parameter that is not understood is refused, never ignored."""

import secrets
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictInt, field_validator, model_validator

from din.scheduling.request import Sampling

MAX_MESSAGES = 10_000
MAX_STOP_STRINGS = 64
MAX_STOP_LENGTH = 1024

# Clients send these with the value that changes nothing. Any other value is refused.
NEUTRAL_VALUES: dict[str, list[Any]] = {
    "n": [1],
    "best_of": [1],
    "echo": [False],
    "logprobs": [False],
    "top_logprobs": [0],
    "logit_bias": [{}],
    "presence_penalty": [0],
    "frequency_penalty": [0],
    "repetition_penalty": [1],
    "min_tokens": [0],
    "suffix": [""],
    "response_format": [{"type": "text"}],
    "modalities": [["text"]],
    "tools": [[]],
    "tool_choice": ["none", "auto"],
    "parallel_tool_calls": [True, False],
    "store": [False],
}
# These never change an answer.
BOOKKEEPING = {"user", "metadata", "service_tier", "safety_identifier", "prompt_cache_key"}


def _is_neutral(name: str, value: Any) -> bool:
    # In a text completion, `logprobs: 0` asks for the chosen tokens' own.
    return value in NEUTRAL_VALUES.get(name, ()) and (name != "logprobs" or value is False)


class StreamOptions(BaseModel):
    include_usage: StrictBool | None = None


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    model: str | None = None
    max_tokens: Annotated[StrictInt, Field(ge=1)] | None = None
    temperature: Annotated[float, Field(ge=0, le=100)] = 1
    top_p: Annotated[float, Field(ge=0, le=1)] = 1
    top_k: Annotated[StrictInt, Field(ge=-1, lt=2**31)] = 0
    min_p: Annotated[float, Field(ge=0, le=1)] = 0
    seed: Annotated[StrictInt, Field(ge=-(2**63), lt=2**64)] | None = None
    stop: Annotated[
        list[Annotated[str, Field(max_length=MAX_STOP_LENGTH)]], Field(max_length=MAX_STOP_STRINGS)
    ] = []
    ignore_eos: StrictBool = False
    stream: StrictBool = False
    stream_options: StreamOptions = StreamOptions()

    @model_validator(mode="before")
    @classmethod
    def _drop_what_changes_nothing(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return {
            name: value
            for name, value in fields.items()
            if value is not None and name not in BOOKKEEPING and not _is_neutral(name, value)
        }

    @field_validator("stop", mode="before")
    @classmethod
    def _one_or_several(cls, stop: Any) -> Any:
        return [stop] if isinstance(stop, str) else stop

    def sampling(self) -> Sampling:
        seed = secrets.randbits(64) if self.seed is None else self.seed % 2**64
        return Sampling(self.temperature, self.top_p, max(0, self.top_k), self.min_p, seed)


class CompletionBody(Body):
    prompt: str | list[int]

    @field_validator("prompt", mode="plain")
    @classmethod
    def _one_prompt(cls, prompt: Any) -> Any:
        if isinstance(prompt, list) and len(prompt) == 1 and isinstance(prompt[0], str | list):
            prompt = prompt[0]
        if isinstance(prompt, str) or (isinstance(prompt, list) and set(map(type, prompt)) <= {int}):
            return prompt
        raise ValueError("give one prompt, as text or as a list of token ids")


class Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str
    name: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _has_no_tool_call(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and any(map(fields.get, ("tool_calls", "tool_call_id", "function_call"))):
            raise ValueError("tool calls are not supported")
        return fields

    @field_validator("content", mode="before")
    @classmethod
    def _join_text_parts(cls, content: Any) -> Any:
        if not isinstance(content, list):
            return content
        if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content):
            raise ValueError("only parts of type text are supported")
        return "\n".join(part["text"] for part in content)

    def for_template(self) -> dict[str, str]:
        role = "system" if self.role == "developer" else self.role
        return self.model_dump(exclude_none=True) | {"role": role}


class ChatBody(Body):
    messages: Annotated[list[Message], Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True)]
    max_completion_tokens: Annotated[StrictInt, Field(ge=1)] | None = None
