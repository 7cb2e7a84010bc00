"""How a step's block tables and activations are laid out on the wire."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from din.transport.din_pb2 import Frame, Part, Step

PAGE_TOKENS = 32
MAX_STEP_TOKENS = 2048
MAX_STEP_SEQUENCES = 256
MAX_EXERCISE_TOKENS = 8192  # of a micro-batch in training, and so of an example
MAX_GUESSES = 11  # of one sequence in a step
INVALID_TOKEN = -1  # drawn where the logits were not finite
PIECE_BYTES = 2**20
STORE_CALL_BYTES = 4 * 2**20  # of KV, in one call to the store
REFERENCE_BYTES = 256 * 1024  # a size at which every link is timed, whatever the model
ITEM_BYTES = {"float32": 4, "bfloat16": 2, "float16": 2}
INT8 = "int8"
INT8_BLOCK = 32  # values with one scale; a few channels are far larger than the rest


class BadFrame(ValueError):
    """The stream cannot be read any further."""


class Parcel(NamedTuple):
    """A step with the bytes of its activations."""

    step: Step
    payload: memoryview
    tensor: object = None  # the activations as a collective link takes and gives them, perhaps on a GPU


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE_TOKENS)


def largest_tensor(width: int) -> int:
    """The bytes of a full step's activations, in a model with this hidden size."""
    return MAX_STEP_TOKENS * width * max(ITEM_BYTES.values())


def int8_bytes(width: int) -> int:
    """Of one token's activations, with their scales."""
    return -(-width // INT8_BLOCK) * (INT8_BLOCK + ITEM_BYTES["bfloat16"])


def checked_size(step: Step, width: int) -> int:
    """The bytes that follow this step, to be asked before any memory is set aside for them."""
    if not step.HasField("activations"):
        return 0
    header = step.activations
    shape, size = header.shape[:3], header.size
    if header.dtype == INT8 and len(shape) == 2 and step.hops:
        expected = shape[0] * int8_bytes(shape[1])
    elif header.dtype in ITEM_BYTES:
        expected = math.prod(shape) * ITEM_BYTES[header.dtype]
    else:
        raise BadFrame(f"activations must be of {', '.join(ITEM_BYTES)}, or between stages {INT8}")
    if len(shape) not in (1, 2) or min(shape) < 1 or expected != size:
        raise BadFrame(f"{size} bytes are not {header.dtype} activations of shape {shape}")
    if step.HasField("exercise"):
        if shape != [tokens := sum(step.exercise.counts), width] or tokens > MAX_EXERCISE_TOKENS:
            raise BadFrame(f"an exercise of shape {shape} is not [{tokens}, {width}], or exceeds the limit")
    elif not step.hops:  # it has KV, or only times the link
        if size > max(REFERENCE_BYTES, largest_tensor(width)):
            raise BadFrame(f"{size} bytes are more than any step has")
    elif shape != [tokens := sum(step.counts), width] or tokens > MAX_STEP_TOKENS:
        raise BadFrame(f"activations of shape {shape} are not [{tokens}, {width}], or exceed a step's limit")
    return size


def to_frames(parcel: Parcel, piece_bytes: int = PIECE_BYTES) -> Iterator[Frame]:
    """Copies one piece at a time, so that sending never holds a second copy of the whole."""
    step, payload, _ = parcel
    yield Frame(step=step, piece=bytes(payload[:piece_bytes]))
    for start in range(piece_bytes, len(payload), piece_bytes):
        yield Frame(piece=bytes(payload[start : start + piece_bytes]))


def from_frames(frames: Iterable[Frame], width: int) -> Iterator[Parcel]:
    """Gathers each step's pieces into one buffer, which the tensor then uses in place."""
    step, payload, filled = None, memoryview(b""), 0
    for frame in frames:
        if frame.HasField("step") == (step is not None):
            raise BadFrame("a step's frames are out of order")
        if step is None:
            step = frame.step
            payload, filled = memoryview(bytearray(checked_size(step, width))), 0
        piece = frame.piece
        if filled + len(piece) > len(payload):
            raise BadFrame("a step's pieces are longer than its activations")
        payload[filled : filled + len(piece)] = piece
        filled += len(piece)
        if filled == len(payload):
            yield Parcel(step, payload)
            step = None
    if step is not None:
        raise BadFrame("the stream ended within a step")


def parts_of(layer: int, data: bytes) -> list[Part]:
    """A layer's checkpoint. An empty piece ends it."""
    starts = [*range(0, len(data), PIECE_BYTES), len(data)]
    return [Part(layer=layer, piece=data[start : start + PIECE_BYTES]) for start in starts]
