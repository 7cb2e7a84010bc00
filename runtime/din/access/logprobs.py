"""Scores in the two shapes that OpenAI has for them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from din.access.messages import Json
from din.transport.din_pb2 import Score

# JSON has no minus infinity.
FLOOR = -9999.0

Spell = Callable[[int], bytes]


class Scored(NamedTuple):
    token: int
    score: Score | None  # nothing predicts a prompt's first token
    offset: int  # of its text in the choice's


def for_chat(tokens: Sequence[Scored], spell: Spell) -> Json:
    def entry(token: int, logprob: float) -> Json:
        return {"token": _name(spell(token)), "logprob": max(FLOOR, logprob), "bytes": list(spell(token))}

    content = [
        entry(token, score.logprob) | {"top_logprobs": list(map(entry, score.top_tokens, score.top_logprobs))}
        for token, score, _ in tokens
        if score is not None
    ]
    return {"content": content, "refusal": None}


def for_completion(tokens: Sequence[Scored], spell: Spell) -> Json:
    def likeliest(token: int, score: Score) -> Json:
        top: Json = {}
        for each, logprob in (
            *zip(score.top_tokens, score.top_logprobs, strict=True),
            (token, score.logprob),
        ):
            top.setdefault(_name(spell(each)), max(FLOOR, logprob))
        return top

    return {
        "tokens": [_name(spell(token)) for token, _, _ in tokens],
        "token_logprobs": [None if score is None else max(FLOOR, score.logprob) for _, score, _ in tokens],
        "top_logprobs": [None if score is None else likeliest(token, score) for token, score, _ in tokens],
        "text_offset": [offset for _, _, offset in tokens],
    }


def _name(spelling: bytes) -> str:
    try:
        return spelling.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in spelling)
