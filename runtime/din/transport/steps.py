"""How a step's block tables and activations are laid out on the wire."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from din.transport.din_pb2 import Frame, Step

PAGE_TOKENS = 32
MAX_STEP_TOKENS = 2048
MAX_STEP_SEQUENCES = 256
MAX_GUESSES = 11  # of one sequence in a step
INVALID_TOKEN = -1  # drawn where the logits were not finite
PIECE_BYTES = 2**20
MAX_ACTIVATION_BYTES = 2**30


class Parcel(NamedTuple):
    """A step with the bytes of its activations."""

    step: Step
    payload: memoryview
    tensor: object = None  # the activations as a collective link takes and gives them, perhaps on a GPU


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE_TOKENS)


def to_frames(parcel: Parcel) -> Iterator[Frame]:
    """Copies one piece at a time, so that sending never holds a second copy of the whole."""
    step, payload, _ = parcel
    yield Frame(step=step, piece=bytes(payload[:PIECE_BYTES]))
    for start in range(PIECE_BYTES, len(payload), PIECE_BYTES):
        yield Frame(piece=bytes(payload[start : start + PIECE_BYTES]))


def from_frames(frames: Iterable[Frame]) -> Iterator[Parcel]:
    """Gathers each step's pieces into one buffer, which the tensor then uses in place."""
    step, payload, filled = None, memoryview(b""), 0
    for frame in frames:
        if frame.HasField("step") == (step is not None):
            raise ValueError("a step's frames are out of order")
        if step is None:
            step = frame.step
            if step.activations.size > MAX_ACTIVATION_BYTES:
                raise ValueError(f"a step has {step.activations.size} bytes of activations")
            payload, filled = memoryview(bytearray(step.activations.size)), 0
        piece = frame.piece
        payload[filled : filled + len(piece)] = piece
        filled += len(piece)
        if filled == len(payload):
            yield Parcel(step, payload)
            step = None
