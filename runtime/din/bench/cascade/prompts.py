"""Reads a user's prompts: JSON Lines, or one prompt on each line. No error quotes a prompt."""

import codecs
import json
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from din.access.messages import Json, Message
from din.errors import DinError

_PROMPT_FIELDS = ("messages", "prompt", "question", "input")
_ANSWER_FIELDS = ("expected", "answer", "ideal", "completion", "output")
_MESSAGES = TypeAdapter(list[Message])


class Prompt(NamedTuple):
    line: int
    messages: list[Json]
    expected: list[str]  # any of them is right


def load_prompts(file: Path) -> list[Prompt]:
    lines = [(number, text) for number, line in enumerate(_lines(file), 1) if (text := line.strip())]
    if not lines:
        raise DinError(f"{file} has no prompts")
    if file.suffix.lower() not in (".jsonl", ".ndjson", ".json") and not lines[0][1].startswith(('{"', "[{")):
        return [Prompt(number, _asking(text), []) for number, text in lines]
    prompts = []
    for number, text in lines:
        try:
            prompts.append(Prompt(number, *_parse(text)))
        except ValueError as error:
            raise DinError(f"{file}, line {number}: {error}") from None
    return prompts


def _lines(file: Path) -> list[str]:
    try:
        data = file.read_bytes()
        is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # as PowerShell writes
        text = data.decode("utf-16" if is_wide else "utf-8-sig")
    except OSError as error:
        raise DinError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise DinError(f"{file}, line {line}: it is not UTF-8") from None
    # Not `splitlines`, which also splits at characters that a JSON string may hold.
    return text.replace("\r\n", "\n").replace("\r", "\n").split("\n")


def _parse(text: str) -> tuple[list[Json], list[str]]:
    try:
        record = json.loads(text)
    except json.JSONDecodeError as error:
        problem = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        raise ValueError(f"each line must be one whole JSON value: {problem}") from None
    record = record if isinstance(record, dict) else {"prompt": record}
    given, expected = (
        next((record[name] for name in names if record.get(name) is not None), None)
        for names in (_PROMPT_FIELDS, _ANSWER_FIELDS)
    )
    messages = _messages(given)
    if messages[-1]["role"] == "assistant" and len(messages) > 1:  # as in a file for fine-tuning
        last = messages.pop()
        expected = last.get("content") if expected is None else expected
    answers = expected if isinstance(expected, list) else [] if expected is None else [expected]
    if not all(isinstance(each, str | int | float) for each in answers):
        raise ValueError("the expected answer must be text, a number, or a list of those")
    return messages, [text for each in answers if (text := str(each).strip())]


def _messages(given: Any) -> list[Json]:
    if not (given and isinstance(given, str | list)):
        raise ValueError('it needs "messages", or a "prompt" that is text')
    if isinstance(given, str):
        return _asking(given)
    try:
        return [message.model_dump(exclude_none=True) for message in _MESSAGES.validate_python(given)]
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"]))
        raise ValueError(f"messages.{place}: {problem['msg'].removeprefix('Value error, ')}") from None


def _asking(text: str) -> list[Json]:
    return [{"role": "user", "content": text}]
