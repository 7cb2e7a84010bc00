"""Keeps special tokens that a user types from being read as tokens.

A mark goes into each, so that the tokenizer does not find it, and the tokenizer's normalizer takes the mark
out again. transformers' own way passes over the keys of a tool's schema, and is not safe between threads.
"""

import re
import secrets
from collections.abc import Iterable
from itertools import groupby
from typing import Any

from tokenizers import AddedToken, normalizers
from tokenizers import Tokenizer as Backend

_NONCHARACTERS = [chr(code) for code in range(0xFDD0, 0xFDF0)]


class Literal:
    def __init__(self, backend: Backend) -> None:
        self._mark = "".join(secrets.choice(_NONCHARACTERS) for _ in range(8))
        special = [token for token in backend.get_added_tokens_decoder().values() if token.special]
        self._pattern = _any_of(token.content for token in special if len(token.content) > 1)
        unmark = normalizers.Replace(self._mark, "")
        backend.normalizer = (
            normalizers.Sequence([unmark, backend.normalizer]) if backend.normalizer else unmark
        )
        # One that is looked for after normalizing would be found in spite of the mark.
        backend.add_special_tokens(
            [
                AddedToken(each.content, lstrip=each.lstrip, rstrip=each.rstrip, normalized=False)
                for each in special
                if each.normalized
            ]
        )

    def protect(self, value: Any) -> Any:
        """Every string in a JSON value."""
        if isinstance(value, str):
            return self._pattern.sub(rf"\g<0>{self._mark}", value)
        if isinstance(value, dict):
            return {self.protect(key): self.protect(each) for key, each in value.items()}
        return [self.protect(each) for each in value] if isinstance(value, list) else value


def _any_of(words: Iterable[str]) -> re.Pattern[str]:
    """Matches the first character of a word, also of one that the text's end cuts short."""
    starts = [f"{re.escape(first)}(?={_rest(tails)})" for first, tails in _by_first(words)]
    return re.compile("|".join(starts) or "(?!)")


def _rest(words: list[str]) -> str:
    """As a tree, so that the time does not grow with the number of words."""
    if "" in words:
        return ""
    return f"(?:{'|'.join(re.escape(first) + _rest(tails) for first, tails in _by_first(words))}|\\s*\\Z)"


def _by_first(words: Iterable[str]) -> list[tuple[str, list[str]]]:
    return [(first, [word[1:] for word in same]) for first, same in groupby(sorted(words), lambda w: w[0])]
