"""One of an answer's choices: the tokens of its request go in, and pieces of the answer come out."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from din.access.calls import CallPiece, CallReader
from din.access.detokenizer import Detokenizer
from din.access.errors import ApiError
from din.access.logprobs import Scored
from din.access.stops import StopFilter
from din.access.tokenizer import Tokenizer
from din.scheduling.request import Ending, Request

# The most tokens in one piece, so that a long echo or a backlog lets others have the event loop.
PIECE_TOKENS = 128


class Piece(NamedTuple):
    choice: int
    text: str
    calls: Sequence[CallPiece] = ()
    scored: Sequence[Scored] = ()
    finish_reason: str | None = None  # on a choice's last piece


@dataclass(frozen=True)
class Wording:
    """How all the choices of an answer turn tokens into text."""

    tokenizer: Tokenizer
    is_chat: bool
    stops: Sequence[str] = ()
    min_tokens: int = 0
    echo: bool = False
    only_echo: bool = False  # the scheduler always draws a token, which is then dropped
    new_call_reader: Callable[[], CallReader] | None = None


class Choice:
    def __init__(self, index: int, request: Request, prompt_text: str | None, wording: Wording) -> None:
        self.request = request
        self.prompt_length = len(request.tokens)
        self.made = 0  # tokens that have been read
        self.finished = False
        self._index, self._prompt_text, self._wording = index, prompt_text, wording
        # A text completion continues its prompt, so a leading space matters. A chat's answer starts afresh.
        self._detokenizer = Detokenizer(wording.tokenizer, [] if wording.is_chat else request.tokens)
        self._stops = StopFilter(wording.stops)
        self._calls = wording.new_call_reader() if wording.new_call_reader else None
        self._written = self._sent = 0  # characters before the stop filter, and after it
        self._unsent: list[Scored] = []

    def advance(self) -> Iterator[Piece]:
        """What is new. Raises if the request has failed."""
        request = self.request
        while not self.finished and (read := self.prompt_length + self.made) < len(request.tokens):
            if self._wording.echo and not self.made:
                yield from self._echo()
            if self._wording.only_echo:
                yield self._piece("", Ending.LENGTH)
            elif any((piece := self._read(request.tokens[read : read + PIECE_TOKENS]))[1:]):
                yield piece
        if request.ending and not self.finished:
            raise _failure(request)

    def _read(self, tokens: list[int]) -> Piece:
        request, text = self.request, ""
        for token in tokens:
            self.made += 1
            is_end = token in request.stop_tokens
            if request.scoring and not (is_end and self._wording.is_chat):
                score = request.scoring.scores[self.prompt_length + self.made - 1 - request.scoring.first]
                self._unsent.append(Scored(token, score, self._written))
            text += "" if is_end else self._filtered(self._text_of(token))
            if self._stops.stopped:
                return self._piece(text, Ending.STOP)
        if request.ending in (Ending.STOP, Ending.LENGTH) and self.prompt_length + self.made == len(
            request.tokens
        ):
            text += self._filtered(self._detokenizer.flush()) + self._stops.held
            return self._piece(text, Ending.STOP if self._stops.stopped else request.ending)
        return self._piece(text, None)

    def _text_of(self, token: int) -> str:
        tokenizer, syntax = self._wording.tokenizer, self._calls.syntax if self._calls else None
        if syntax and token in tokenizer.special_tokens and tokenizer.piece(token) == syntax.tag:
            return syntax.tag
        return self._detokenizer.add(token)

    def _filtered(self, text: str) -> str:
        self._written += len(text)
        return self._stops.feed(text, armed=self.made >= self._wording.min_tokens)

    def _piece(self, text: str, ending: Ending | None) -> Piece:
        self._sent += len(text)
        self.finished = ending is not None
        # A token goes with its text, so those of a stop string never do.
        whole = ending and not self._stops.stopped
        due = (
            len(self._unsent)
            if whole
            else bisect_left(self._unsent, self._sent, key=lambda each: each.offset)
        )
        scored, self._unsent = self._unsent[:due], self._unsent[due:]
        if not self._calls:
            return Piece(self._index, text, (), scored, ending)
        content, calls = self._calls.feed(text)
        reason = "tool_calls" if self._calls.calls and whole and ending is Ending.STOP else ending
        return Piece(self._index, content + (self._calls.flush() if ending else ""), calls, scored, reason)

    def _echo(self) -> Iterator[Piece]:
        """The prompt as it was given. Tokens that the tokenizer added to it have no text there."""
        tokenizer, scoring, given = self._wording.tokenizer, self.request.scoring, self._prompt_text
        if given is not None:
            yield Piece(self._index, given)
        detokenizer = Detokenizer(tokenizer, [])
        for start in range(0, self.prompt_length if scoring or given is None else 0, PIECE_TOKENS):
            text, scored = "", []
            for position in range(start, min(start + PIECE_TOKENS, self.prompt_length)):
                token, offset = self.request.tokens[position], self._written + len(text)
                if scoring:
                    scored.append(Scored(token, scoring.scores[position - 1] if position else None, offset))
                if token not in tokenizer.special_tokens:
                    text += detokenizer.add(token)
                elif given is None or given.startswith(tokenizer.piece(token), offset):
                    text += tokenizer.piece(token)
            self._written += len(text)
            yield Piece(self._index, text if given is None else "", (), scored)
        if given is None:
            self._detokenizer = detokenizer  # it may hold the first bytes of the answer's first character
        self._sent = self._written = self._written if given is None else len(given)


def _failure(request: Request) -> ApiError:
    match request.ending:
        case Ending.UNAVAILABLE:
            return ApiError.unavailable(request.error)
        case Ending.TOO_LONG:
            return ApiError(400, request.error, code="context_length_exceeded")
        case Ending.TOO_COMPLEX:
            return ApiError(400, request.error, code="schema_too_complex")
        case _:
            return ApiError(500, request.error)
