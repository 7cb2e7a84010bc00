"""A conversation as the text that the model reads."""

import json
from collections.abc import Callable
from contextlib import suppress
from itertools import groupby
from typing import Any

from pydantic_core import from_json

from din.access.bodies import Conversation
from din.access.calls import BARE, TAGGED, CallSyntax
from din.access.errors import ApiError
from din.access.messages import Json, Message
from din.access.tokenizer import Tokenizer

# For a model whose template knows no tools, or writes calls in a way that is not read here.
INSTRUCTIONS = (
    "You can call these functions:\n<tools>\n{tools}\n</tools>\n\n"
    "To call one, answer in this form, and you will be given its result:\n{example}\n\n"
    "If you need no function, or have the results already, answer in plain text."
)


class Chat:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._native = _native_syntax(tokenizer)
        self.syntax = self._native or TAGGED
        self._takes_system = "probe" in _try(tokenizer, [_said("system", "probe"), _said("user", "?")], [])

    def render(self, chat: Conversation, edit: Callable[[list[Json]], list[Json]] = list) -> str:
        """`edit` has the last word on the messages that the template gets."""

        def template(messages: list[Json], tools: list[Json], variables: Json) -> str:
            if not self._native:
                messages, tools = self._in_plain_messages(messages, tools), []
            return self._tokenizer.render_chat(edit(messages), tools, variables, chat.add_generation_prompt)

        messages = [_for_template(message) for message in chat.messages]
        tools = [tool.model_dump(exclude_none=True) for tool in chat.tools if chat.tool_choice != "none"]
        return self._tokenizer.literal.render(template, messages, tools, chat.chat_template_kwargs)

    def _in_plain_messages(self, messages: list[Json], tools: list[Json]) -> list[Json]:
        plain = []
        for are_results, same in groupby(messages, lambda message: message["role"] == "tool"):
            if are_results:  # as one turn, since many templates want turns to alternate
                results = (f"<tool_response>\n{each['content']}\n</tool_response>" for each in same)
                plain.append(_said("user", "\n".join(results)))
            else:
                plain += map(_with_calls_written, same)
        if tools:
            listed = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
            text = INSTRUCTIONS.format(tools=listed, example=TAGGED.write("NAME", {"PARAMETER": "VALUE"}))
            if plain[0]["role"] == "system" or not self._takes_system:
                plain[0]["content"] += f"\n\n{text}"
            else:
                plain.insert(0, _said("system", text))
        return plain


def _for_template(message: Message) -> Json:
    fields = message.model_dump(exclude_none=True, exclude={"refusal"})
    for call in fields.get("tool_calls", []):
        with suppress(ValueError):  # a call that was cut short stays text
            call["function"]["arguments"] = from_json(call["function"]["arguments"] or "{}")
    if not message.tool_calls:
        fields.pop("tool_calls", None)
    role = "system" if message.role == "developer" else message.role
    return fields | {"role": role, "content": message.content or message.refusal or ""}


def _with_calls_written(message: Json) -> Json:
    calls = [TAGGED.write(**call["function"]) for call in message.get("tool_calls", [])]
    rest = {name: value for name, value in message.items() if name != "tool_calls"}
    return rest | {"content": "\n".join(filter(None, [message["content"], *calls]))}


def _native_syntax(tokenizer: Tokenizer) -> CallSyntax | None:
    """Has the template write a call, and sees how it does."""
    call: Any = {"name": "probe", "arguments": {"a": 1}}
    schema = {"type": "object", "properties": {"a": {"type": "integer", "description": "A."}}}
    tool = {
        "type": "function",
        "function": {"name": "probe", "description": "Offered.", "parameters": schema},
    }
    answer = _said("assistant", "") | {
        "tool_calls": [{"id": "123456789", "type": "function", "function": call}]
    }
    text = _try(tokenizer, [_said("user", "?"), answer], [tool])
    return next((each for each in (TAGGED, BARE) if each.write(**call) in text and "Offered." in text), None)


def _try(tokenizer: Tokenizer, messages: list[Json], tools: list[Json]) -> str:
    try:
        return tokenizer.render_chat(messages, tools, {}, then_answer=False)
    except ApiError:
        return ""


def _said(role: str, content: str) -> Json:
    return {"role": role, "content": content}
