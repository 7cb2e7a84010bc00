"""Text to tokens and back, with the model's own tokenizer, chat template and defaults."""

import inspect
import json
import re
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from din.access.bodies import Draws
from din.access.errors import ApiError
from din.access.literal import Literal
from din.access.messages import Json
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
            generation, config = (
                _json_in(folder / file) for file in ("generation_config.json", "config.json")
            )
            self.stop_tokens = _stop_tokens(self._tokenizer.eos_token_id, generation, config)
        except Exception as error:  # each kind of tokenizer fails in its own way
            raise DinError(f"the tokenizer of {name} cannot be loaded: {error!r}") from None
        self.defaults, self.default_tokens = _defaults(name, generation)
        self.has_template = bool(self._tokenizer.chat_template)
        self._backend.no_truncation()
        self._backend.no_padding()
        added = self._backend.get_added_tokens_decoder()
        self.added_tokens: dict[str, int] = {token.content: number for number, token in added.items()}
        self.special_tokens = frozenset(number for number, token in added.items() if token.special)
        self.longest_token = max(map(len, self._backend.get_vocab()))
        self.literal = Literal(self._backend)
        self.spell = cache(self._spell)
        self._anchor = self.encode("a", add_special_tokens=False)[-1:]
        arguments = inspect.signature(self._tokenizer.apply_chat_template).parameters
        self._not_variables = {
            *arguments,
            *self._tokenizer.special_tokens_map,
            "self",
            "messages",
            "conversations",
        }

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        # Unlike `encode`, this lets other threads run.
        return list(self._backend.encode_batch_fast([text], add_special_tokens=add_special_tokens)[0].ids)

    def encode_with_ends(self, text: str) -> tuple[list[int], list[int]]:
        """The tokens of a rendered chat, and where in the text each ends."""
        [encoding] = self._backend.encode_batch([text], add_special_tokens=False)
        return encoding.ids, [end for _, end in encoding.offsets]

    def decode(self, tokens: list[int], show_special: bool = False) -> str:
        return str(self._backend.decode(tokens, skip_special_tokens=not show_special))

    def piece(self, token: int) -> str:
        """As the vocabulary has it."""
        return self._backend.id_to_token(token) or ""

    def pieces(self) -> dict[str, int]:
        """The whole vocabulary, with the added tokens."""
        return dict(self._backend.get_vocab())

    def to_json(self) -> str:
        return str(self._backend.to_str())

    def render_chat(self, messages: list[Json], tools: list[Json], variables: Json, then_answer: bool) -> str:
        """In transformers' sandbox. The template writes any BOS token itself."""
        if not self.has_template:
            raise ApiError(400, "this model has no chat template; use /v1/completions", "messages")
        if taken := variables.keys() & self._not_variables:
            raise ApiError(400, f"chat_template_kwargs may not set {min(taken)}", "chat_template_kwargs")
        try:
            return str(
                self._tokenizer.apply_chat_template(
                    messages, tools or None, add_generation_prompt=then_answer, tokenize=False, **variables
                )
            )
        except Exception as error:  # a template may fail as any Python expression does
            raise ApiError(
                400, f"the model's chat template refuses these messages: {error}", "messages"
            ) from None

    def _spell(self, token: int) -> bytes:
        """A token's bytes in the middle of a text. They may be only part of a character."""
        text = self.decode([*self._anchor, token], show_special=True)[len(self.decode(self._anchor, True)) :]
        if REPLACEMENT not in text:
            return text.encode()
        if byte := re.fullmatch("<0x(..)>", piece := self.piece(token)):
            return bytes.fromhex(byte[1])
        alphabet = _byte_alphabet()
        return bytes(map(alphabet.__getitem__, piece)) if set(piece) <= alphabet.keys() else text.encode()


@cache
def _byte_alphabet() -> dict[str, int]:
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    return {letter: byte for byte, letter in bytes_to_unicode().items()}


def _json_in(path: Path) -> Json:
    return dict(json.loads(path.read_bytes())) if path.is_file() else {}


def _stop_tokens(tokenizer_eos: int | None, *configs: Json) -> frozenset[int]:
    found = [tokenizer_eos]
    for eos in (config.get("eos_token_id") for config in configs):
        found += eos if isinstance(eos, list) else [eos]
    return frozenset(token for token in found if token is not None)


def _defaults(name: str, generation: Json) -> tuple[Draws, int | None]:
    given = {field: generation[field] for field in Draws.model_fields if generation.get(field) is not None}
    try:
        draws = Draws.model_validate(given)
    except ValidationError as error:
        raise DinError(f"the generation_config.json of {name} has a bad {ApiError.invalid(error)}") from None
    tokens = generation.get("max_new_tokens")
    return draws, tokens if isinstance(tokens, int) and tokens > 0 else None
