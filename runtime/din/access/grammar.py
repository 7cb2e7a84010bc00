"""Holds an answer to a grammar, with llguidance."""

import hashlib
import re
import subprocess
import sys
import threading
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress

from llguidance import LLMatcher, LLParserLimits, LLTokenizer

from din.access import grammar_trial
from din.access.errors import ApiError
from din.access.tokenizer import Tokenizer
from din.scheduling.request import TooComplex

MAX_GRAMMAR_BYTES = 2**19
# All the choices of a request each have a copy.
MAX_COPIED_BYTES = 2**22
REMEMBERED = 32

_LIMITS = LLParserLimits(verbose_errors=False, max_lexer_states=50_000)


class Matcher:
    def __init__(self, matcher: LLMatcher, first_mask: bytes) -> None:
        self.first_mask = first_mask
        self._matcher = matcher

    def copy(self) -> "Matcher":
        return Matcher(self._matcher.deep_copy(), self.first_mask)

    def allowed_after(self, token: int) -> bytes:
        self._matcher.consume_token(token)
        mask = self._matcher.compute_bitmask()
        if self._matcher.is_error():
            raise TooComplex(f"the schema cannot be followed any further: {_cause(self._matcher)}")
        return mask


class Grammars:
    """Safe between threads, and slow: call it on one."""

    def __init__(self, tokenizer: Tokenizer, vocabulary: int) -> None:
        self._tokenizer, self._vocabulary = tokenizer, vocabulary
        self._tokens: LLTokenizer | None = None
        self._compiled: OrderedDict[bytes, Matcher] = OrderedDict()
        self._lock = threading.Lock()

    def compile(self, grammars: Sequence[str], copies: int, tenant: str, param: str) -> list[Matcher]:
        """The first of the grammars that can be enforced."""
        fitting = [
            each for each in grammars if len(each) <= min(MAX_GRAMMAR_BYTES, MAX_COPIED_BYTES // copies)
        ]
        if not fitting:
            limits = f"{MAX_GRAMMAR_BYTES // 2**10} KiB, and {MAX_COPIED_BYTES // 2**20} MiB over all choices"
            raise ApiError(400, f"{param}: the schemas may take {limits}", param)
        # Kept for each tenant apart, or the time taken would tell one of another's schemas.
        name = hashlib.sha256(f"{tenant}\n{fitting[0]}".encode()).digest()
        with self._lock:
            matcher = self._compiled.get(name)
        matcher = matcher or self._compile_first(fitting, param)
        with self._lock:
            self._compiled[name] = matcher
            self._compiled.move_to_end(name)
            if len(self._compiled) > REMEMBERED:
                self._compiled.popitem(last=False)
        return [matcher.copy() for _ in range(copies)]

    def _compile_first(self, grammars: Sequence[str], param: str) -> Matcher:
        for grammar in grammars[:-1]:
            with suppress(ApiError):
                return self._compile(grammar, param)
        return self._compile(grammars[-1], param)

    def _compile(self, grammar: str, param: str) -> Matcher:
        tokens = self._prepared_tokens(param)
        # The trial's tokenizer has no added tokens, and would refuse the grammar before the costly part.
        portable = re.sub(
            r'(?<=[ (])<\[[\d,]+\]>(?=[ )\n])|("(?:[^"\\]|\\.)*")', lambda m: m[1] or '"a"', grammar
        )
        command = [sys.executable, "-P", grammar_trial.__file__]
        if subprocess.run(command, input=portable.encode(), capture_output=True).returncode:
            raise ApiError(400, f"{param}: the schema takes too much time or memory to compile", param)
        matcher = LLMatcher(tokens, grammar, log_level=0, limits=_LIMITS)
        mask = matcher.compute_bitmask()
        if matcher.is_error():
            raise ApiError(400, f"{param}: the schema cannot be enforced: {_cause(matcher)}", param)
        return Matcher(matcher, mask)

    def _prepared_tokens(self, param: str) -> LLTokenizer:
        with self._lock:
            if self._tokens is None:
                ends = sorted(self._tokenizer.stop_tokens) or None
                try:
                    self._tokens = LLTokenizer(self._tokenizer.to_json(), self._vocabulary, ends)
                except ValueError as error:
                    message = f"{param}: this model's tokenizer cannot be held to a grammar: {error}"
                    raise ApiError(400, message, param) from None
            return self._tokens


def _cause(matcher: LLMatcher) -> str:
    """Without the place in the grammar, which the caller never saw."""
    cause = re.split(r"\n +\d+ \||\n<", matcher.get_error())[0]
    return " ".join(re.sub(r"^at \S+: (failed to compile JSON schema: )?", "", cause).split())[:500]
