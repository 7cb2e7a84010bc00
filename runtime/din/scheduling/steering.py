"""A request's biases and penalties. Each draw carries them whole, so that executors remember nothing."""

import copy
from array import array
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from din.transport import din_pb2

# Puts a token behind all others, but still ahead of those that a grammar forbids.
LAST_RESORT = -1e20


@dataclass(frozen=True)
class Penalties:
    presence: float = 0.0  # these two count only the answer's tokens
    frequency: float = 0.0
    repetition: float = 1.0  # this one the prompt's too


class Steering:
    def __init__(
        self,
        prompt: Iterable[int],
        biases: Mapping[int, float],
        penalties: Penalties,
        min_tokens: int = 0,
        stop_tokens: Iterable[int] = (),
    ) -> None:
        self._penalties = penalties
        self._tokens_due, self._stop_tokens = min_tokens, stop_tokens
        self._seen = set(prompt) if penalties.repetition != 1 else set()
        self._repeated = array("i", self._seen)
        self._drawn: set[int] = set()
        self._places = {token: place for place, token in enumerate(biases)}
        self._biased, self._biases = array("i", biases), array("f", biases.values())

    def hear(self, token: int) -> None:
        self._tokens_due -= 1
        penalties = self._penalties
        if penalties.repetition != 1 and token not in self._seen:
            self._seen.add(token)
            self._repeated.append(token)
        if penalties.presence or penalties.frequency:
            self._biases[self._place(token)] -= penalties.frequency + penalties.presence * (
                token not in self._drawn
            )
            self._drawn.add(token)

    def write(self, message: din_pb2.Steering, guessed: Sequence[int]) -> None:
        """For the draw that follows the known tokens and then `guessed`."""
        state = self._copy() if guessed else self
        for token in guessed:
            state.hear(token)
        banned = [state._place(token) for token in self._stop_tokens] if state._tokens_due > 0 else []
        biases = state._biases[:]
        for place in banned:
            biases[place] = LAST_RESORT
        message.biased_tokens, message.biases = state._biased.tobytes(), biases.tobytes()
        message.repeated_tokens = state._repeated.tobytes()
        message.repetition_penalty = self._penalties.repetition

    def _place(self, token: int) -> int:
        if token not in self._places:
            self._places[token] = len(self._biased)
            self._biased.append(token)
            self._biases.append(0)
        return self._places[token]

    def _copy(self) -> "Steering":
        twin = copy.copy(self)
        vars(twin).update({name: copy.copy(value) for name, value in vars(self).items()})
        return twin
