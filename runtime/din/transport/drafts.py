"""What a scheduler and its draft say to each other, on a socket that only the two have.

The scheduler sends its `DraftTerms`, and the draft a `DraftDescription` at each change until it is ready.
Then it sends its model's profile, and answers each `DraftCall` that has a step or an adapter with a
`DraftReply`, in order. A sitting's notes come in between. Every message follows its length.
"""

from typing import Literal

from pydantic import BaseModel, TypeAdapter

from din.planner.profile import ModelProfile
from din.spec.draft import DraftSpec

LENGTH_BYTES = 4
PROFILE = TypeAdapter(ModelProfile)


class Schooling(BaseModel):
    """The most that a draft which learns is asked to train."""

    rank: int
    tokens: int  # at a time


class DraftTerms(BaseModel):
    spec: DraftSpec
    model: str  # the large one, as the rest is
    pieces: dict[str, int]  # its tokenizer's vocabulary
    vocabulary: int  # the rows of its embedding, which may be padded
    keeps_prefixes: bool
    schooling: Schooling | None = None


class DraftDescription(BaseModel):
    model: str
    state: Literal["opening", "loading", "ready", "failed", "refused"] = "opening"
    error: str = ""  # a draft that failed is started again, and one that was refused is not
    memory: int = 0  # all that it may use, known once it is loading
    context: int = 0
    kv_pages: int = 0


def framed(message: bytes) -> bytes:
    return len(message).to_bytes(LENGTH_BYTES) + message
