"""A training file, checked line by line and turned into examples. It takes long, so a thread does it."""

import json
import threading
import time
from array import array
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError
from pydantic_core import from_json

from din.access.admission import PARSING_SHARE
from din.access.errors import ApiError
from din.access.exchange import MAX_BODY_BYTES
from din.access.messages import Strict
from din.access.tokenizer import Tokenizer
from din.access.tuning.examples import Lesson, of_completion, of_lesson
from din.errors import DinError
from din.scheduling.tuning.course import Example

MAX_EXAMPLES = 100_000
MAX_PROBLEMS = 10


class BadFile(DinError):
    """Its message has a line for each problem."""


class _Completion(Strict):
    prompt: str = Field(min_length=1)
    completion: str = Field(min_length=1)


class Reader:
    def __init__(self, tokenizer: Tokenizer, longest: int, is_serving: Callable[[], bool]) -> None:
        """`longest` is the most tokens that an example may have."""
        self.stop = threading.Event()
        self._tokenizer, self._longest, self._is_serving = tokenizer, longest, is_serving

    def read(self, path: Path) -> list[Example]:
        examples: list[Example] = []
        problems: list[str] = []
        for number, line in _lines(path):
            if len(examples) == MAX_EXAMPLES:
                problems.append(f"line {number}: a file may have at most {MAX_EXAMPLES:,} examples")
                break
            if not (examples or problems) and (problem := _other_format(line)):
                raise BadFile(f"line {number}: {problem}")
            began = time.thread_time()
            try:
                examples.append(self._example(line))
            except ApiError as error:
                problems.append(f"line {number}: {str(error)[:300]}")
            if len(problems) == MAX_PROBLEMS:
                problems.append("the lines after that were not checked")
                break
            # This holds the interpreter, which the event loop would have to wait for at every token.
            rest = (time.thread_time() - began) * (1 / PARSING_SHARE - 1) if self._is_serving() else 0
            if self.stop.wait(rest):
                raise InterruptedError
        if problems or not examples:
            raise BadFile("\n".join(problems) or "the file has no examples")
        return examples

    def _example(self, line: str) -> Example:
        fields = _parse(line)
        try:
            if "prompt" in fields and "messages" not in fields:
                pair = _Completion.model_validate(fields)
                self._check_size(len(pair.prompt) + len(pair.completion))
                tokens, answers = of_completion(pair.prompt, pair.completion, self._tokenizer)
            else:
                lesson = Lesson.model_validate(fields)
                self._check_size(sum(len(message.content or "") for message in lesson.messages))
                tokens, answers = of_lesson(lesson, self._tokenizer)
        except ValidationError as error:
            raise ApiError.invalid(error) from None
        if len(tokens) > self._longest:
            raise ApiError(400, f"it has {len(tokens):,} tokens, and the limit is {self._longest:,}")
        return Example(array("I", tokens), answers)  # a ninth of a list's size

    def _check_size(self, characters: int) -> None:
        if characters > self._longest * self._tokenizer.longest_token:
            raise ApiError(400, f"it has {characters:,} characters, far more than {self._longest:,} tokens")


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """Numbered as an editor does. Files that were joined may have a BOM on any line."""
    with path.open("rb") as file:
        encoding = json.detect_encoding(file.read(4))
    with path.open(encoding=encoding, errors="surrogateescape") as text:
        number = 0
        try:
            while line := text.readline(MAX_BODY_BYTES + 1):
                number += 1
                if len(line) > MAX_BODY_BYTES:
                    problem = _other_format(line) or f"it is larger than {MAX_BODY_BYTES // 2**20} MiB"
                    raise BadFile(f"line {number}: {problem}")
                if (line := line.removeprefix("\ufeff").rstrip()).strip():
                    yield number, line
        except UnicodeError:
            raise BadFile("the file is not text; save it as UTF-8") from None


def _other_format(first: str) -> str | None:
    """Else each further line would be reported too."""
    if first.lstrip().startswith("["):
        return "this is a JSON array; give one object a line (JSONL), as `jq -c '.[]'` writes them"
    if first.strip() == "{":
        return "this object spans several lines; give one a line (JSONL), as `jq -c .` writes them"
    return None


def _parse(line: str) -> dict[str, Any]:
    try:
        line.encode()
    except UnicodeError as error:
        column = getattr(error, "start", 0) + 1
        raise ApiError(400, f"column {column} is not UTF-8; save the file as UTF-8") from None
    try:
        fields = from_json(line, allow_inf_nan=False)
    except ValueError as error:
        raise ApiError(400, f"this is not JSON: {str(error).replace('line 1 ', '')}") from None
    if not isinstance(fields, dict):
        raise ApiError(400, 'this is not an object such as {"messages": [...]}')
    return fields
