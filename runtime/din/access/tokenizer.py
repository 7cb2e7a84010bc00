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
        added = self._backend.get_added_tokens_decoder()
        self.special_tokens = frozenset(number for number, token in added.items() if token.special)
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
        self._decode, self._silent = tokenizer.decode, tokenizer.special_tokens
        endings = (before[-count:] for count in range(1, 5))
        self._start_from(next((end for end in endings if REPLACEMENT not in self._decode(end)), []))

    def add(self, token: int) -> str:
        if token in self._silent:
            return ""
        self._window.append(token)
        fresh = self._decode(self._window)[len(self._given) :]
        # No character takes more than four tokens, so a long run of broken ones is the model's own.
        if not fresh or (fresh.endswith(REPLACEMENT) and len(self._window) - self._given_tokens < 32):
            return ""
        self._start_from(self._window[self._given_tokens :])
        return fresh

    def flush(self) -> str:
        """What was held back, less the character that the last token left unfinished."""
        return self._decode(self._window)[len(self._given) :].rstrip(REPLACEMENT)

    def _start_from(self, tokens: list[int]) -> None:
        self._window = tokens
        self._given, self._given_tokens = self._decode(tokens), len(tokens)  # its text that is not new


def _stop_tokens(folder: Path, tokenizer_eos: int | None) -> frozenset[int]:
    found = [tokenizer_eos]
    for path in (folder / "generation_config.json", folder / "config.json"):
        if path.is_file():
            eos = json.loads(path.read_bytes()).get("eos_token_id")
            found += eos if isinstance(eos, list) else [eos]
    return frozenset(token for token in found if token is not None)
