"""From a conversation to the tokens that are trained on."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Annotated, Any, Literal

from pydantic import Field, StrictBool, ValidationError, model_validator

from din.access.bodies import MAX_MESSAGES, Conversation
from din.access.errors import ApiError
from din.access.messages import Json, Message, Strict, Tool
from din.access.tokenizer import Tokenizer
from din.access.tuning.turns import TurnFinder
from din.scheduling.tuning.course import Example

THINK, THOUGHT = "<think>", "</think>"
# The `openai` client dumps these with an answer. They only restate its content.
DERIVED = ("annotations", "parsed")

_finder = lru_cache(maxsize=4)(TurnFinder)


class WeightedMessage(Message, Strict):
    """Unlike a request's, it has no unknown field: a misspelt weight would change what is learned."""

    weight: Literal[0, 1] | None = Field(default=None, exclude=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_what_says_nothing(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return {name: value for name, value in fields.items() if value is not None and name not in DERIVED}

    @model_validator(mode="after")
    def _can_be_learned(self) -> "WeightedMessage":
        if self.weight and self.role != "assistant":
            raise ValueError("only an assistant message can have a weight of 1")
        if self.is_learned and not ((self.content or self.refusal or "").strip() or self.tool_calls):
            raise ValueError("an assistant message needs content or tool_calls, or a weight of 0")
        return self

    @property
    def is_learned(self) -> bool:
        return self.role == "assistant" and self.weight != 0


class Lesson(Conversation):
    messages: Annotated[  # type: ignore[assignment]
        list[WeightedMessage], Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True)
    ]
    parallel_tool_calls: StrictBool = True  # in OpenAI's files; it changes no prompt


def to_example(
    messages: Sequence[Json],
    tools: Sequence[Json | Tool],
    tokenizer: Tokenizer,
    variables: Json | None = None,
) -> Example:
    """Every assistant message is learned, unless it has `"weight": 0`. An ApiError says what is wrong.

    `variables` are the request's `chat_template_kwargs`.
    """
    try:
        fields = {"messages": messages, "tools": tools, "chat_template_kwargs": variables}
        return of_lesson(Lesson.model_validate(fields), tokenizer)
    except ValidationError as error:
        raise ApiError.invalid(error) from None


def of_lesson(lesson: Lesson, tokenizer: Tokenizer) -> Example:
    """The prompt that serving makes for the last answer, token for token, and then that answer."""
    places = [place for place, message in enumerate(lesson.messages) if message.role == "assistant"]
    learned = [number for number, place in enumerate(places) if lesson.messages[place].is_learned]
    if not learned:
        raise ApiError(400, "there is no assistant message to learn from", "messages")
    if not (last := places[learned[-1]]):
        raise ApiError(400, "no message comes before the assistant's", "messages")
    finder = _finder(tokenizer)

    def first(count: int, then_answer: bool) -> Conversation:
        changes = {"messages": lesson.messages[:count], "add_generation_prompt": then_answer}
        return lesson.model_copy(update=changes)

    prompt = finder.find(first(last, True), set(learned[:-1]))
    tokens, ends = tokenizer.encode_with_ends(prompt.text)
    earlier = list(_as_tokens(prompt.spans, tokens, ends, tokenizer))
    whole = finder.find(first(last + 1, False), learned[-1:])
    [span] = whole.spans
    if follows := whole.text.startswith(prompt.text):
        span = range(len(prompt.text), span.stop)
    joint, ends = tokenizer.encode_with_ends(whole.text)
    [places_of_answer] = _as_tokens([span], joint, ends, tokenizer)
    answer = joint[places_of_answer.start : places_of_answer.stop]
    text = whole.text[span.start : ends[places_of_answer.stop - 1]]
    lost = "" if THOUGHT in text else _reasoning(lesson.messages[last], prompt.text, tokenizer)
    # One token may have both the prompt's end and the answer's start.
    if lost or (follows and joint[: len(tokens)] != tokens):
        answer = tokenizer.encode(lost + text, add_special_tokens=False)
    return _ended(tokens, earlier, answer, tokenizer)


def of_completion(prompt: str, completion: str, tokenizer: Tokenizer) -> Example:
    """For /v1/completions, and so for a model with no chat template."""
    tokens, joint = tokenizer.encode(prompt), tokenizer.encode(prompt + completion)
    follows = joint[: len(tokens)] == tokens
    answer = joint[len(tokens) :] if follows else tokenizer.encode(completion, add_special_tokens=False)
    return _ended(tokens, [], answer, tokenizer)


def _reasoning(answer: Message, prompt: str, tokenizer: Tokenizer) -> str:
    """What the model must write first, though a template such as DeepSeek-R1's takes it out of every turn."""
    thought = (answer.content or "").rpartition(THOUGHT)[0].strip().removeprefix(THINK).strip()
    if prompt.rstrip().endswith(THINK):
        opening, thought = "", thought or answer.reasoning_content or ""
    elif thought:
        opening = f"{THINK}\n"
    else:
        return ""
    return f"{opening}{tokenizer.literal.render(str, thought)}\n{THOUGHT}"


def _as_tokens(
    spans: list[range], tokens: list[int], ends: list[int], tokenizer: Tokenizer
) -> Iterator[range]:
    """Each goes on to the token that ends its turn, if the template writes one."""
    stop_tokens = tokenizer.stop_tokens if _finder(tokenizer).end_with_stop_token else ()
    stops = [place for place, token in enumerate(tokens) if token in stop_tokens]
    for span in spans:
        after = min(bisect_left(ends, span.stop) + 1, len(tokens))
        if (stop := bisect_left(stops, bisect_right(ends, span.stop))) < len(stops):
            after = stops[stop] + 1
        yield range(max(1, bisect_right(ends, span.start)), after)


def _ended(prompt: list[int], earlier: list[range], answer: list[int], tokenizer: Tokenizer) -> Example:
    """An answer with no stop token would teach the model to go on for ever."""
    if not (prompt and answer):
        raise ApiError(400, f"the {'answer' if prompt else 'prompt'} has no tokens")
    if answer[-1] not in tokenizer.stop_tokens:
        answer = answer + sorted(tokenizer.stop_tokens)[:1]
    return Example(prompt + answer, [*earlier, range(len(prompt), len(prompt) + len(answer))])
