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
_LAYOUT = {
    "item_separator": ", ",
    "key_separator": ": ",
    "whitespace_flexible": False,
    "json_allow_general_unicode_escapes": True,
}
_ANYTHING = "/(?s:.*)/"


def json_grammar(schema: Json) -> str:
    return f"start: {_json(schema, exact=True)}\n"


class CallGrammar:
    """llguidance lets an added token stand only where it is named, and never as part of some text."""

    def __init__(self, syntax: CallSyntax, added: Mapping[str, int], silent: frozenset[int]) -> None:
        self._syntax = syntax
        self._tags = {tag: added[tag] for tag in (syntax.tag, syntax.end_tag) if tag in added}
        self._in_text = sorted(set(added.values()) - silent - set(self._tags.values()))

    def write(
        self,
        functions: Sequence[Function],
        required: bool,
        several: bool,
        schema: Json | None,
        loose: bool = False,
    ) -> str:
        """Calls, or unless they are `required`, an answer that follows `schema` or is any text.

        If it is `loose`, a function that is not strict takes any object.
        """
        syntax, tag = self._syntax, self._literal(self._syntax.tag)
        headings = [syntax.heading(each.name) for each in functions]
        # The longest lexeme wins, so one that starts as a JSON answer does must be cut as that is.
        spell = _as_json_lexemes if schema is not None and not syntax.tag else json.dumps
        calls = (
            f"{spell(heading)} {_arguments(each, loose)}"
            for heading, each in zip(headings, functions, strict=True)
        )
        rules = [
            f"call: ({' | '.join(calls)}) {self._literal(syntax.closing)}",
            f'calls: call ("\\n" {tag} call)*' if several and tag else "calls: call",
        ]
        text = f"(TEXT? <[{','.join(map(str, self._in_text))}]>)*" if self._in_text else ""
        if required:
            rules += [f"start: {tag} calls"]
        elif schema is not None:
            rules += [f"start: {tag} calls | {_json(schema, exact=True)}"]
        elif tag:
            quoted = json.dumps(syntax.tag)
            rules += [
                f"start: {text} (TEXT? | lead calls)",
                f"lead: TEXT? {tag}" if syntax.tag in self._tags else f"lead[lazy]: {_ANYTHING} {quoted}",
                f"TEXT: /(?s:.+)/ & ~({_ANYTHING} {quoted} {_ANYTHING})",
            ]
        else:
            starts = " | ".join(map(json.dumps, headings))
            rules += [f"start: calls | {text} TEXT?", f"TEXT: /(?s:.+)/ & ~(({starts}) {_ANYTHING})"]
        return "\n".join(rules) + "\n"

    def _literal(self, text: str) -> str:
        parts = re.split(f"({'|'.join(map(re.escape, self._tags)) or '(?!)'})", text)
        return " ".join(
            f"<[{self._tags[part]}]>" if part in self._tags else json.dumps(part) for part in parts if part
        )


def _as_json_lexemes(heading: str) -> str:
    return " ".join(map(json.dumps, re.findall(r'{|"[^"]*"|[:,] ', heading)))


def _arguments(function: Function, loose: bool) -> str:
    schema = function.parameters or {"additionalProperties": False}
    if schema.get("type", "object") != "object":
        raise ApiError(400, f"the parameters of {function.name} must be of type object", "tools")
    if _lists_its_properties(schema):
        # JSON Schema would allow any others, which a function does not take.
        schema = {"additionalProperties": False} | (schema if function.strict else _in_any_order(schema))
    return _json(
        ({} if loose and not function.strict else schema) | {"type": "object"}, bool(function.strict)
    )


def _lists_its_properties(schema: Json) -> bool:
    properties, required = schema.get("properties"), schema.get("required", [])
    return (
        isinstance(properties, dict)
        and isinstance(required, list)
        and all(isinstance(name, str) and name in properties for name in required)
        and not schema.keys() & {"allOf", "anyOf", "oneOf", "$ref", "patternProperties"}
    )


def _in_any_order(schema: Json) -> Json:
    """llguidance wants properties in order, and a model that passed one over could not go back to it."""
    named, required = schema["properties"], set(schema.get("required", []))
    optional = {name: each for name, each in named.items() if name not in required and name.isidentifier()}
    if len(named) == 1 or not optional:
        return schema
    return schema | {
        "properties": {name: each for name, each in named.items() if name not in optional},
        "patternProperties": {f"^{name}$": each for name, each in optional.items()},
    }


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
