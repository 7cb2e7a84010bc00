"""Draws tokens. A draw depends on the logits, the seed and the position, and on nothing else.

Every token gets a random finishing time, divided by its probability, and the first to finish wins. Unlike
a search of the cumulative distribution, this race keeps its winner when the logits move in their last
bits, as they do between one batch and another.
"""

import hashlib
import math
import struct
from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor

from din.execution.kernels import cpu_race
from din.execution.kernels.panels import Array
from din.transport.din_pb2 import Draw
from din.transport.steps import INVALID_TOKEN

# Colder than this is greedy; dividing by it could overflow.
MIN_TEMPERATURE = 1e-5
# Bounds the memory of the [rows, vocabulary] temporaries.
BLOCK_ELEMENTS = 2**24


@torch.inference_mode()
def sample(logits: Tensor, draws: Sequence[Draw], positions: Sequence[int]) -> list[int]:
    """One token for each row, or INVALID_TOKEN where the row is not finite."""
    logits = logits.float()
    if logits.is_cpu:
        return _sample_with_numba(np.ascontiguousarray(logits.numpy()), draws, positions)
    return sample_with_torch(logits, draws, positions)


def sample_with_torch(logits: Tensor, draws: Sequence[Draw], positions: Sequence[int]) -> list[int]:
    top, tokens = logits.max(dim=1)
    finite = top.isfinite().tolist()
    rows, settings, keys = _racers(draws, positions, finite, logits.shape[1])
    size = max(1, BLOCK_ELEMENTS // logits.shape[1])
    for block in (slice(first, first + size) for first in range(0, len(rows), size)):
        own = rows[block].tolist()
        tokens[own] = _race(logits[own].sub_(top[own, None]), settings[block], keys[block])
    return _where_finite(tokens.tolist(), finite)


def _sample_with_numba(logits: Array, draws: Sequence[Draw], positions: Sequence[int]) -> list[int]:
    tokens = logits.argmax(axis=1)
    finite = [math.isfinite(logits[row, token]) for row, token in enumerate(tokens)]
    if any(draw.temperature >= MIN_TEMPERATURE for draw in draws):
        salts = _token_salts(logits.shape[1], torch.device("cpu")).numpy()
        cpu_race.race(tokens, logits, *_racers(draws, positions, finite, len(salts)), salts)
    return _where_finite(tokens.tolist(), finite)


def _where_finite(tokens: list[int], finite: list[bool]) -> list[int]:
    return [token if valid else INVALID_TOKEN for token, valid in zip(tokens, finite, strict=True)]


def _racers(
    draws: Sequence[Draw], positions: Sequence[int], finite: list[bool], vocabulary: int
) -> tuple[Array, Array, Array]:
    """The rows that are not greedy, their settings, and two keys from each one's seed and position."""
    racing = {
        row: draw for row, draw in enumerate(draws) if draw.temperature >= MIN_TEMPERATURE and finite[row]
    }
    settings = [
        (d.temperature, d.top_p, d.min_p, d.top_k * (0 < d.top_k < vocabulary)) for d in racing.values()
    ]
    messages = (struct.pack("<Qq", draw.seed, positions[row]) for row, draw in racing.items())
    keys = bytearray().join(hashlib.blake2b(message, digest_size=8).digest() for message in messages)
    return (
        np.array(list(racing), np.int64),
        np.array(settings, np.float32).reshape(-1, 4),
        np.frombuffer(keys, "<i4").reshape(-1, 2),
    )


def _race(shifted: Tensor, settings: Array, keys: Array) -> Tensor:
    temperature, top_p, min_p, top_k = torch.from_numpy(settings).to(shifted.device).T[..., None]
    weights = shifted.div_(temperature).clamp_(min=cpu_race.LEAST_EXPONENT).exp_()  # the likeliest weighs 1
    _, top_ps, min_ps, top_ks = settings.T  # these can be read without waiting for the device
    if top_ks.any():
        kth = weights.topk(int(top_ks.max())).values.gather(1, (top_k.long() - 1).clamp(min=0))
        weights *= weights >= kth * (top_k > 0)
    times = _finishing_times(torch.from_numpy(keys).to(shifted.device), shifted.shape[1])
    speeds = times.reciprocal_().mul_(weights)
    if top_ps.min() >= 1 and not min_ps.any():
        return speeds.argmax(dim=1)

    # A winner outside the nucleus is struck out with all that are no likelier. This needs no sort.
    nucleus = torch.where(top_p < 1, top_p * weights.sum(dim=1, keepdim=True), torch.inf)
    while True:
        winners = speeds.argmax(dim=1)
        weight = weights.gather(1, winners[:, None])
        likelier = weights > weight
        outside = ((weights * likelier).sum(dim=1, keepdim=True) >= nucleus) | (weight < min_p)
        outside &= weight < 1
        if not outside.any():
            return winners
        speeds *= likelier | ~outside


def _finishing_times(keys: Tensor, vocabulary: int) -> Tensor:
    """Exponentially distributed, from a hash of the keys and the token."""
    bits = (_token_salts(vocabulary, keys.device) ^ keys[:, :1]).mul_(cpu_race.FIRST_FACTOR)
    bits ^= (bits >> 15).bitwise_and_(0x1FFFF)
    chances = bits.add_(keys[:, 1:]).mul_(cpu_race.SECOND_FACTOR).float().abs_().mul_(2.0**-31)
    return chances.clamp_(cpu_race.LEAST_CHANCE, cpu_race.MOST_CHANCE).neg_().log1p_().neg_()


@cache
def _token_salts(vocabulary: int, device: torch.device) -> Tensor:
    salts = np.random.PCG64(0).random_raw(vocabulary)
    return torch.from_numpy(np.asarray(salts).astype(np.int32)).to(device)
