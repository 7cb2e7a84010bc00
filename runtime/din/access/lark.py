"""What an answer may be, as a grammar in llguidance's Lark."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from din.access.calls import CallSyntax
from din.access.errors import ApiError
from din.access.messages import Function, Json

MAX_SCHEMA_DEPTH = 100
# With free whitespace, a small model may write nothing else until its tokens run out.
_LAYOUT = {"item_separator": ", ", "key_separator": ": ", "whitespace_flexible": False}
_ANYTHING = "/(?s:.*)/"


def json_grammar(schema: Json) -> str:
    return f"start: {_json(schema, exact=True)}\n"


class CallGrammar:
    """llguidance lets an added token stand only where it is named, and never as part of some text."""

    def __init__(self, syntax: CallSyntax, added: Mapping[str, int], silent: frozenset[int]) -> None:
        self._syntax = syntax
        self._tags = {tag: added[tag] for tag in (syntax.tag, syntax.end_tag) if tag in added}
        self._in_text = sorted(set(added.values()) - silent - set(self._tags.values()))

    def write(self, functions: Sequence[Function], required: bool, several: bool, schema: Json | None) -> str:
        """Calls, or unless they are `required`, an answer that follows `schema` or is any text."""
        syntax, trigger = self._syntax, self._literal(self._syntax.trigger)
        calls = " | ".join(
            f"{self._literal(syntax.heading(each.name))} {_arguments(each)}" for each in functions
        )
        rules = [
            f"call: ({calls}) {self._literal(syntax.closing)}",
            f'calls: call ("\\n" {trigger} call)*' if several and syntax.tag else "calls: call",
        ]
        if required:
            rules.append(f"start: {trigger} calls")
        elif schema is not None:
            rules.append(f"start: {trigger} calls | {_json(schema, exact=True)}")
        else:
            rules += self._text_or_calls(trigger)
        return "\n".join(rules) + "\n"

    def _text_or_calls(self, trigger: str) -> list[str]:
        tag, quoted = self._syntax.tag, json.dumps(self._syntax.trigger)
        text = f"(TEXT? <[{','.join(map(str, self._in_text))}]>)*" if self._in_text else ""
        if not tag:
            return [f"start: {trigger} calls | {text} TEXT?", f"TEXT: /(?s:.+)/ & ~({quoted} {_ANYTHING})"]
        return [
            f"start: {text} (TEXT? | lead calls)",
            f"lead: TEXT? {trigger}" if tag in self._tags else f"lead[lazy]: {_ANYTHING} {quoted}",
            f"TEXT: /(?s:.+)/ & ~({_ANYTHING} {quoted} {_ANYTHING})",
        ]

    def _literal(self, text: str) -> str:
        parts = re.split(f"({'|'.join(map(re.escape, self._tags)) or '(?!)'})", text)
        return " ".join(
            f"<[{self._tags[part]}]>" if part in self._tags else json.dumps(part) for part in parts if part
        )


def _arguments(function: Function) -> str:
    schema = function.parameters or {"additionalProperties": False}
    if schema.get("type", "object") != "object":
        raise ApiError(400, f"the parameters of {function.name} must be of type object", "tools")
    if "properties" in schema:  # JSON Schema would allow any others, which a function does not take
        schema = {"additionalProperties": False} | schema
    return _json(schema | {"type": "object"}, exact=bool(function.strict))


def _json(schema: Json, exact: bool) -> str:
    """Unless it is to be `exact`, keywords that cannot be enforced are left to the model."""
    if _is_deeper_than(schema, MAX_SCHEMA_DEPTH):
        raise ApiError(400, f"a schema may nest at most {MAX_SCHEMA_DEPTH} levels of JSON")
    options = _LAYOUT | {"lenient": not exact, "coerce_one_of": not exact}
    return f"%json {json.dumps(schema | {'x-guidance': options})}"


def _is_deeper_than(value: Any, depth: int) -> bool:
    level = [value]
    for _ in range(depth):
        inside = (each.values() if isinstance(each, dict) else each for each in level)
        if not (level := [each for parts in inside for each in parts if isinstance(each, dict | list)]):
            return False
    return True
