"""Text from tokens, as they come."""

from din.access.tokenizer import REPLACEMENT, Tokenizer


class Detokenizer:
    """Gives text as soon as it is certain. A token's text depends on its neighbours: one may hold half a
    character, and a leading space may be dropped at the start. So a few earlier tokens are decoded with it.
    """

    def __init__(self, tokenizer: Tokenizer, before: list[int]) -> None:
        self._decode, self._silent = tokenizer.decode, tokenizer.special_tokens
        self._piece = tokenizer.piece
        endings = (before[-count:] for count in range(1, 5))
        self._start_from(next((end for end in endings if REPLACEMENT not in self._decode(end)), []))

    def add(self, token: int) -> str:
        if token in self._silent or not self._piece(token):  # the vocabulary may be padded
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
