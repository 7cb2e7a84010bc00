"""Text to tokens and back, with the model's own tokenizer and chat template."""

import json
from pathlib import Path
from typing import Any

import jinja2

from din.access.errors import ApiError
from din.errors import DinError

TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json")
REPLACEMENT = "\ufffd"


class Tokenizer:
    def __init__(self, name: str, folder: Path) -> None:
        from transformers import AutoTokenizer  # takes seconds, and the scheduler binds its ports first

        if not any((folder / file).is_file() for file in TOKENIZER_FILES):
            raise DinError(f"{name} has no tokenizer: it needs one of {', '.join(TOKENIZER_FILES)}")
        try:
            self._tokenizer: Any = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            self._backend = self._tokenizer.backend_tokenizer
            self.stop_tokens = _stop_tokens(folder, self._tokenizer.eos_token_id)
        except Exception as error:  # each kind of tokenizer fails in its own way
            raise DinError(f"the tokenizer of {name} cannot be loaded: {error!r}") from None
        self._backend.no_truncation()
        self._backend.no_padding()
        self.longest_token = max(map(len, self._backend.get_vocab()))

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        # Unlike `encode`, this lets other threads run.
        return list(self._backend.encode_batch_fast([text], add_special_tokens=add_special_tokens)[0].ids)

    def render_chat(self, messages: list[dict[str, str]]) -> str:
        """The template writes any BOS token itself."""
        if not self._tokenizer.chat_template:
            raise ApiError(400, "this model has no chat template; use /v1/completions", "messages")
        try:
            return str(
                self._tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
            )
        except jinja2.TemplateError as error:
            raise ApiError(
                400, f"the model's chat template refuses these messages: {error}", "messages"
            ) from None

    def decode(self, tokens: list[int]) -> str:
        return str(self._backend.decode(tokens, skip_special_tokens=True))


class Detokenizer:
    """Gives text as soon as it is certain. A token's text depends on its neighbours: one may hold half a
    character, and a leading space may be dropped at the start. So a few earlier tokens are decoded with it.
    """

    def __init__(self, tokenizer: Tokenizer, before: list[int]) -> None:
        self._decode = tokenizer.decode
        self._window = before[-4:]
        self._given = self._decode(self._window)  # the part of the window's text that is not new
        self._given_tokens = len(self._window)
        if self._given.endswith(REPLACEMENT):
            self._window, self._given, self._given_tokens = [], "", 0

    def add(self, token: int) -> str:
        self._window.append(token)
        text = self._decode(self._window)
        # No character takes more than four tokens, so a longer run of broken ones is the model's own.
        if text.endswith(REPLACEMENT) and not text[len(self._given) :].endswith(REPLACEMENT * 16):
            return ""
        fresh = text[len(self._given) :]
        if fresh:
            self._window = self._window[self._given_tokens :]
            self._given, self._given_tokens = self._decode(self._window), len(self._window)
        else:
            self._window.pop()  # a special token, which has no text
        return fresh

    def flush(self) -> str:
        """What was held back, less the character that the last token left unfinished."""
        return self._decode(self._window)[len(self._given) :].rstrip(REPLACEMENT)


def _stop_tokens(folder: Path, tokenizer_eos: int | None) -> frozenset[int]:
    found = [tokenizer_eos]
    for path in (folder / "generation_config.json", folder / "config.json"):
        if path.is_file():
            eos = json.loads(path.read_bytes()).get("eos_token_id")
            found += eos if isinstance(eos, list) else [eos]
    return frozenset(token for token in found if token is not None)
