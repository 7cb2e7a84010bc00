"""`din chat`: a conversation in the terminal."""

import io
import sys
from contextlib import closing, suppress
from typing import Any

from din.cli.reach.connection import Connection
from din.errors import ERROR_PREFIX, DinError
from din.terminal import plain_line, plain_text

MOST_INPUT_BYTES = 8 * 2**20  # what the API takes
HELP = "Ctrl-C stops an answer, /new starts afresh, and Ctrl-D leaves."


class Conversation:
    def __init__(self, connection: Connection, model: str | None, system: str | None, **options: Any) -> None:
        self._connection = connection
        self._model = _choose_model(connection, model)
        self._options = {name: value for name, value in options.items() if value is not None}
        self._opening = [{"role": "system", "content": system}] if system else []
        self._turns: list[dict[str, str]] = []

    def run(self) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="replace")  # for a terminal that lacks some of the model's letters
        if sys.stdin.isatty():
            self._converse()
        else:
            self._ask(_piped_message())

    def _converse(self) -> None:
        with suppress(ImportError):
            import readline  # noqa: F401  # gives input() its history and editing
        _remark(f"{self._model} at {self._connection.label}. {HELP}")
        while (line := _next_line()) not in (None, "/exit"):
            if line == "/new":
                self._turns.clear()
            elif line:
                try:
                    self._ask(line)
                except KeyboardInterrupt:
                    _remark("(stopped)")
                except DinError as error:
                    _remark(f"{ERROR_PREFIX}{error}")

    def _ask(self, question: str) -> None:
        """What was shown of an answer stays in the conversation, however it ended."""
        asked, pieces, ending = {"role": "user", "content": question}, [], None
        messages = [*self._opening, *self._turns, asked]
        body = {"model": self._model, "messages": messages, "stream": True} | self._options
        try:
            with closing(self._connection.stream("/v1/chat/completions", body)) as events:
                for choice in (choice for event in events for choice in event.get("choices", ())):
                    ending = choice.get("finish_reason")
                    if piece := choice.get("delta", {}).get("content"):
                        pieces.append(piece)
                        print(plain_text(piece), end="", flush=True)
        finally:
            if pieces:
                self._turns += [asked, {"role": "assistant", "content": "".join(pieces)}]
                print(flush=True)
        if ending == "length":
            _remark("(cut at the limit)")


def _choose_model(connection: Connection, wanted: str | None) -> str:
    """Asking shows a wrong key or name before anything is typed."""
    if not (names := [str(each["id"]) for each in connection.get("/v1/models").get("data", ())]):
        raise DinError(f"{connection.label} lists no model")
    if wanted is not None and wanted not in names:
        raise DinError(f"{connection.label} has no model {wanted!r}; it has {', '.join(names)}")
    return wanted or names[0]


def _piped_message() -> str:
    if len(data := sys.stdin.buffer.read(MOST_INPUT_BYTES + 1)) > MOST_INPUT_BYTES:
        raise DinError(f"the input is larger than {MOST_INPUT_BYTES // 2**20} MiB")
    try:
        message = data.decode("utf-8-sig").replace("\r\n", "\n").strip("\n")
    except UnicodeDecodeError:
        raise DinError("the input is not UTF-8") from None
    if not message.strip():
        raise DinError("the input is empty; pipe a message in, or run this in a terminal")
    return message


def _next_line() -> str | None:
    try:
        return input("\n> ").strip()
    except (EOFError, KeyboardInterrupt):
        print()
        return None


def _remark(line: str) -> None:
    print(plain_line(line), file=sys.stderr)
