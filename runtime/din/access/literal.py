"""Keeps special tokens that a user types from being read as tokens.

A mark goes after each character that one could start with, so that the tokenizer finds none, and the
tokenizer's normalizer takes the marks out again. transformers' own way passes over the keys of a tool's
schema and tokens that a template joins from pieces, and is not safe between threads.
"""

import re
import secrets
from collections.abc import Callable
from itertools import groupby
from typing import Any

from tokenizers import AddedToken, normalizers
from tokenizers import Tokenizer as Backend

_NONCHARACTERS = [chr(code) for code in range(0xFDD0, 0xFDF0)]


class Literal:
    def __init__(self, backend: Backend) -> None:
        self._mark = "".join(secrets.choice(_NONCHARACTERS) for _ in range(4))
        special = [token for token in backend.get_added_tokens_decoder().values() if token.special]
        self._firsts = {token.content[0] for token in special}
        self._special = re.compile(_any_of([token.content for token in special]) or "(?!)")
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

    def render(self, template: Callable[..., str], *inputs: Any) -> str:
        """Marks are used only where they matter, since they hide text like `</think>` from the template."""
        text, marked = template(*inputs), self._marked(list(inputs))
        if marked == list(inputs):
            return text
        safe = template(*marked)
        return text if self._special.findall(text) == self._special.findall(safe) else safe

    def _marked(self, value: Any) -> Any:
        """Every string in a JSON value."""
        if isinstance(value, dict):
            return {self._marked(key): self._marked(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self._marked(each) for each in value]
        for first in self._firsts if isinstance(value, str) else ():
            value = value.replace(first, first + self._mark)
        return value


def _any_of(words: list[str]) -> str:
    """A pattern shaped as a tree, so that a search takes no longer for more words."""
    if not words or "" in words:
        return ""
    branches = groupby(sorted(words), lambda word: word[0])
    return f"(?:{'|'.join(re.escape(first) + _any_of([w[1:] for w in same]) for first, same in branches)})"
