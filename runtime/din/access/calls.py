"""How a model writes a call to a tool, and how one is read from its text as that comes."""

import json
import re
import secrets
import string
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from din.access.stops import StopFilter

_STRUCTURE = re.compile(r'\\.?|["{}]', re.DOTALL)


@dataclass(frozen=True)
class CallSyntax:
    tag: str  # opens a call. Without one, a call is the whole answer.
    end_tag: str
    arguments_key: str

    @property
    def closing(self) -> str:
        return f"}}\n{self.end_tag}" if self.tag else "}"

    def heading(self, name: str) -> str:
        """All between the tag and the arguments."""
        return "\n" * bool(self.tag) + f'{{"name": "{name}", "{self.arguments_key}": '

    def write(self, name: str, arguments: Any) -> str:
        return self.tag + self.heading(name) + json.dumps(arguments, ensure_ascii=False) + self.closing


TAGGED = CallSyntax("<tool_call>", "</tool_call>", "arguments")  # Hermes, Qwen, SmolLM3
BARE = CallSyntax("", "", "parameters")  # Llama 3


class CallPiece(NamedTuple):
    """A call's first piece has its id and its name."""

    number: int
    arguments: str
    id: str | None = None
    name: str | None = None


class CallReader:
    """The grammar fixes every character of a call outside its arguments, which are a JSON object."""

    def __init__(self, syntax: CallSyntax, names: Sequence[str], only_first: bool) -> None:
        """With `only_first`, an answer that does not begin with a call has none."""
        self.calls = 0
        self.syntax = syntax
        triggers = [syntax.tag] if syntax.tag else [syntax.heading(name) + "{" for name in names]
        self._only_first = only_first or not syntax.tag
        self._heading = re.compile(rf'([^"]+)", "{syntax.arguments_key}": ')
        self._watch = StopFilter(triggers)
        self._in_content = True
        self._unread = ""
        self._depth: int | None = None  # of braces; None outside the arguments
        self._in_string = False

    def feed(self, text: str) -> tuple[str, list[CallPiece]]:
        """What is now certain of the content and of the calls."""
        content = ""
        if self._in_content:
            seen, content = self._watch.held + text, self._watch.feed(text)
            if content and self._only_first:
                self._watch = StopFilter([])
                return seen, []
            if not self._watch.stopped:
                return content, []
            self._in_content, text = False, seen[len(content) :]
        self._unread += text
        pieces = []
        while piece := self._read_heading() if self._depth is None else self._read_arguments():
            pieces.append(piece)
        return content, pieces

    def flush(self) -> str:
        return self._watch.held

    def _read_heading(self) -> CallPiece | None:
        if not (found := self._heading.search(self._unread)):
            return None
        self._unread, self._depth = self._unread[found.end() :], 0
        self.calls += 1
        # Mistral's templates take back only an id of nine letters and digits.
        call_id = "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(9))
        return CallPiece(self.calls - 1, "", call_id, found[1])

    def _read_arguments(self) -> CallPiece | None:
        assert self._depth is not None
        end = len(self._unread)
        for mark in _STRUCTURE.finditer(self._unread):
            if mark[0] == "\\":  # what it escapes is yet to come
                end = mark.start()
            elif mark[0] == '"':
                self._in_string = not self._in_string
            elif not self._in_string:
                self._depth += 1 if mark[0] == "{" else -1
                if not self._depth:
                    end, self._depth = mark.end(), None
                    break
        arguments, self._unread = self._unread[:end], self._unread[end:]
        return CallPiece(self.calls - 1, arguments) if arguments else None
