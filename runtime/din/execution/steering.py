"""Changes the logits as a draw asks: penalties, biases and a grammar's mask."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from din.execution.batch import BadInput
from din.execution.kernels.panels import Array
from din.execution.transfers import to_device
from din.transport.din_pb2 import Draw, Steering

# Finite, since the kernels are compiled on the promise that there is no infinity.
FORBIDDEN = -1e30


def steer(logits: Tensor, draws: Sequence[Draw]) -> None:
    """In place. Each kind of change is made to all rows at once."""
    steered = {row: draw.steering for row, draw in enumerate(draws) if draw.HasField("steering")}
    if not steered:
        return
    flat, vocabulary = logits.view(-1), logits.shape[1]

    def send(parts: Sequence[Array]) -> Tensor:
        return to_device(torch.from_numpy(np.concatenate(parts)), logits.device)

    repeated = [row * vocabulary + _tokens(each.repeated_tokens, vocabulary) for row, each in steered.items()]
    if any(map(len, repeated)):
        penalties = send([_penalties(each) for each in steered.values()])
        values = flat[places := send(repeated)]
        flat[places] = torch.where(values > 0, values / penalties, values * penalties)
    biased = [row * vocabulary + _tokens(each.biased_tokens, vocabulary) for row, each in steered.items()]
    if any(map(len, biased)):
        flat[send(biased)] += send([_biases(each) for each in steered.values()])
    if masks := {row: _mask(each.allowed, vocabulary) for row, each in steered.items() if each.allowed}:
        _forbid(logits, masks)


def _forbid(logits: Tensor, masks: dict[int, Array]) -> None:
    vocabulary = logits.shape[1]
    if logits.is_cpu:
        for row, mask in masks.items():
            forbidden = np.unpackbits(~mask, count=vocabulary, bitorder="little").view(np.bool_)
            np.putmask(logits[row].numpy(), forbidden, FORBIDDEN)
        return
    rows = to_device(torch.tensor(list(masks)), logits.device)
    packed = to_device(torch.from_numpy(np.stack(list(masks.values()))), logits.device)
    logits[rows] = logits[rows].where(unpack_bits(packed, vocabulary), FORBIDDEN)


def unpack_bits(packed: Tensor, count: int) -> Tensor:
    shifts = torch.arange(8, dtype=torch.uint8, device=packed.device)
    return (packed[..., None] >> shifts & 1).flatten(1)[:, :count].bool()


def _tokens(data: bytes, vocabulary: int) -> Array:
    if len(data) % 4 or len(data) > 4 * vocabulary:
        raise BadInput("a draw's list of tokens has a wrong size")
    tokens = np.frombuffer(data, "<u4")
    if tokens.max(initial=0) >= vocabulary:
        raise BadInput("a draw steers a token outside the vocabulary")
    return tokens.astype(np.int64)


def _penalties(steering: Steering) -> Array:
    if steering.repeated_tokens and not 0 < steering.repetition_penalty < math.inf:
        raise BadInput("a repetition penalty must be above 0")
    return np.full(len(steering.repeated_tokens) // 4, steering.repetition_penalty, np.float32)


def _biases(steering: Steering) -> Array:
    if len(steering.biases) != len(steering.biased_tokens):
        raise BadInput("a draw needs one bias for each biased token")
    return np.frombuffer(steering.biases, "<f4")


def _mask(allowed: bytes, vocabulary: int) -> Array:
    size = -(-vocabulary // 8)
    if len(allowed) < size:
        raise BadInput(f"a draw's mask must have a bit for each of {vocabulary} tokens")
    return np.frombuffer(allowed, np.uint8, size)
