"""The requests that the API takes. A parameter that is not understood is refused, never ignored."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictBool, StrictInt, field_validator, model_validator

from din.access.messages import Json, Message, NamedTool, ResponseFormat, SomeTools, Strict, Tool, ToolChoice

MAX_MESSAGES = 10_000
MAX_STOP_STRINGS = 64
MAX_STOP_LENGTH = 1024
MAX_N = 128
MAX_CHOICES = 1024  # n for each prompt
MAX_ALTERNATIVES = 20
MAX_BIASED_TOKENS = 4096
MAX_TOOLS = 512

# Clients send these with the value that changes nothing. Any other value is refused.
NEUTRAL_VALUES: dict[str, list[Any]] = {
    "best_of": [1],
    "suffix": [""],
    "modalities": [["text"]],
    "functions": [[]],
    "function_call": ["none"],
    "store": [False],
    "verbosity": ["medium"],
    "length_penalty": [1],
    "bad_words": [[]],
    **{name: [True] for name in ("skip_special_tokens", "spaces_between_special_tokens")},
    **{name: [False] for name in ("echo", "add_special_tokens", "continue_final_message", "use_beam_search")},
    **{name: [False] for name in ("include_stop_str_in_output", "return_token_ids")},
}
# These never change an answer.
BOOKKEEPING = {
    *("user", "metadata", "service_tier", "safety_identifier", "prediction", "request_id"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
}

_Alternatives = Annotated[StrictInt, Field(ge=0, le=MAX_ALTERNATIVES)]
_Count = Annotated[StrictInt, Field(ge=1)]
_Penalty = Annotated[float, Field(ge=-2, le=2)]
_Stops = Annotated[
    list[Annotated[str, Field(max_length=MAX_STOP_LENGTH)]], Field(max_length=MAX_STOP_STRINGS)
]
_Tokens = Annotated[list[StrictInt], Field(fail_fast=True)]


class Body(Strict):
    model: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _drop_what_changes_nothing(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return {
            name: value
            for name, value in fields.items()
            if value is not None
            and name not in BOOKKEEPING
            and (value not in NEUTRAL_VALUES.get(name, ()) or name in cls.model_fields)
        }


class Draws(Strict):
    """What a model's generation_config.json may give other defaults for."""

    temperature: Annotated[float, Field(ge=0, le=100)] = 1
    top_p: Annotated[float, Field(ge=0, le=1)] = 1
    top_k: Annotated[StrictInt, Field(ge=-1, lt=2**31)] = 0
    min_p: Annotated[float, Field(ge=0, le=1)] = 0
    repetition_penalty: Annotated[float, Field(ge=0.01, le=100)] = 1


class StreamOptions(Strict):
    include_usage: StrictBool | None = None
    continuous_usage_stats: StrictBool | None = None
    include_obfuscation: StrictBool | None = None  # about padding, which no answer has


class GenerationBody(Body, Draws):
    n: Annotated[StrictInt, Field(ge=1, le=MAX_N)] = 1
    min_tokens: Annotated[StrictInt, Field(ge=0)] = 0
    seed: Annotated[StrictInt, Field(ge=-(2**63), lt=2**64)] | None = None
    presence_penalty: _Penalty = 0
    frequency_penalty: _Penalty = 0
    logit_bias: dict[int, Annotated[float, Field(ge=-100, le=100)]] = Field(default={})
    stop: _Stops = Field(default=[])
    stop_token_ids: Annotated[_Tokens, Field(max_length=MAX_STOP_STRINGS)] = Field(default=[])
    ignore_eos: StrictBool = False
    response_format: ResponseFormat = ResponseFormat(type="text")
    priority: Annotated[StrictInt, Field(ge=-(2**31), lt=2**31)] | None = None
    store: Literal[False] | None = None  # it is not to be kept for learning
    stream: StrictBool = False
    stream_options: StreamOptions = StreamOptions()

    @field_validator("stop", mode="before", json_schema_input_type=str | _Stops)
    @classmethod
    def _one_or_several(cls, stop: Any) -> Any:
        return [stop] if isinstance(stop, str) else stop

    @field_validator("logit_bias", mode="before")
    @classmethod
    def _not_too_many(cls, biases: Any) -> Any:
        if isinstance(biases, dict) and len(biases) > MAX_BIASED_TOKENS:
            raise ValueError(f"at most {MAX_BIASED_TOKENS} tokens may have a bias")
        return biases

    def draws(self, defaults: Draws) -> Draws:
        given = self.model_fields_set & Draws.model_fields.keys()
        return defaults.model_copy(update={name: getattr(self, name) for name in given})


class CompletionBody(GenerationBody):
    prompt: list[str] | list[list[int]]
    max_tokens: Annotated[StrictInt, Field(ge=0)] | None = None
    echo: StrictBool = False
    logprobs: _Alternatives | None = None
    add_special_tokens: StrictBool = True

    @field_validator("prompt", mode="plain", json_schema_input_type=str | list[str] | _Tokens | list[_Tokens])
    @classmethod
    def _as_several(cls, prompt: Any) -> Any:
        def is_tokens(value: Any) -> bool:
            return isinstance(value, list) and set(map(type, value)) <= {int}

        if isinstance(prompt, str) or is_tokens(prompt):
            return [prompt]
        if isinstance(prompt, list) and len(prompt) > MAX_CHOICES:
            raise ValueError(f"at most {MAX_CHOICES} prompts go in one request")
        if isinstance(prompt, list) and (set(map(type, prompt)) == {str} or all(map(is_tokens, prompt))):
            return prompt
        raise ValueError("give text, a list of token ids, or a list of either")

    @field_validator("logprobs", mode="before")
    @classmethod
    def _false_is_none(cls, logprobs: Any) -> Any:
        return None if logprobs is False else logprobs

    @model_validator(mode="after")
    def _asks_for_something(self) -> Self:
        if self.max_tokens == 0 and not self.echo:
            raise ValueError("max_tokens may be 0 only with echo")
        if self.n * len(self.prompt) > MAX_CHOICES:
            raise ValueError(f"n times the number of prompts may be at most {MAX_CHOICES}")
        return self

    @property
    def alternatives(self) -> int | None:
        return self.logprobs


class Conversation(Body):
    """All that a chat's prompt is made from."""

    messages: Annotated[list[Message], Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True)]
    tools: Annotated[list[Tool], Field(max_length=MAX_TOOLS, fail_fast=True)] = Field(default=[])
    tool_choice: ToolChoice = "auto"
    add_generation_prompt: StrictBool = True
    chat_template_kwargs: Json = Field(default={})

    @field_validator("messages", mode="before")
    @classmethod
    def _counted_first(cls, messages: Any) -> Any:
        if isinstance(messages, list) and len(messages) > MAX_MESSAGES:
            raise ValueError(f"a chat may have at most {MAX_MESSAGES} messages")
        return messages

    @model_validator(mode="after")
    def _chooses_among_its_tools(self) -> Self:
        names = {tool.function.name for tool in self.tools}
        if len(names) < len(self.tools):
            raise ValueError("two tools have the same name")
        if unknown := (self._chosen_names() or set()) - names:
            raise ValueError(f"tool_choice names {min(unknown)}, which is not among the tools")
        if self.tool_choice == "required" and not names:
            raise ValueError("tool_choice is required, but there are no tools")
        return self

    @property
    def callable_tools(self) -> list[Tool]:
        chosen = self._chosen_names()
        return [tool for tool in self.tools if chosen is None or tool.function.name in chosen]

    @property
    def must_call(self) -> bool:
        choice = self.tool_choice
        return (choice.allowed_tools.mode if isinstance(choice, SomeTools) else choice) not in (
            "none",
            "auto",
        )

    def _chosen_names(self) -> set[str] | None:
        match self.tool_choice:
            case NamedTool(function=function):
                return {function.name}
            case SomeTools(allowed_tools=allowed):
                return {tool.function.name for tool in allowed.tools}
            case choice:
                return set() if choice == "none" else None


class ChatBody(GenerationBody, Conversation):
    max_tokens: _Count | None = None
    max_completion_tokens: _Count | None = None
    logprobs: StrictBool = False
    top_logprobs: _Alternatives = 0
    parallel_tool_calls: StrictBool = True

    @model_validator(mode="after")
    def _settle(self) -> Self:
        if self.top_logprobs and not self.logprobs:
            raise ValueError("top_logprobs needs logprobs to be true")
        self.max_tokens = self.max_completion_tokens or self.max_tokens
        return self

    @property
    def alternatives(self) -> int | None:
        return self.top_logprobs if self.logprobs else None


class TokenizeBody(Conversation):
    """With a `prompt`, or with `messages`."""

    messages: Annotated[list[Message], Field(max_length=MAX_MESSAGES, fail_fast=True)] = Field(default=[])
    prompt: str | None = None
    add_special_tokens: StrictBool = True
    return_token_strs: StrictBool = False

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if bool(self.messages) == (self.prompt is not None):
            raise ValueError("give either prompt or messages")
        if self.messages and self.add_special_tokens and "add_special_tokens" in self.model_fields_set:
            raise ValueError("add_special_tokens goes with prompt: a chat's template writes them")
        if self.tools and not self.messages:
            raise ValueError("tools go with messages")
        return self


class DetokenizeBody(Body):
    tokens: _Tokens
