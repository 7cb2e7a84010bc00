"""Draws tokens. A draw depends on the logits, the seed and the position, and on nothing else.

Every token gets a random finishing time, divided by its probability, and the first to finish wins. Unlike
a search of the cumulative distribution, this race keeps its winner when the logits move in their last
bits, as they do between one batch and another.
"""

import hashlib
import struct
from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor

from din.transport.din_pb2 import Draw
from din.transport.steps import INVALID_TOKEN

# Colder than this is greedy; dividing by it could overflow.
MIN_TEMPERATURE = 1e-5
# Bounds the memory of the [rows, vocabulary] temporaries, and keeps them in the processor's cache.
BLOCK_ELEMENTS = {"cpu": 2**18, "cuda": 2**24}


@torch.inference_mode()
def sample(logits: Tensor, draws: Sequence[Draw], positions: Sequence[int]) -> list[int]:
    """One token for each row, or INVALID_TOKEN where the row is not finite."""
    logits = logits.float()
    top, tokens = _largest(logits)
    finite = top.isfinite().tolist()
    rows = [row for row, draw in enumerate(draws) if draw.temperature >= MIN_TEMPERATURE and finite[row]]
    size = max(1, BLOCK_ELEMENTS[logits.device.type] // logits.shape[1])
    for block in (rows[first : first + size] for first in range(0, len(rows), size)):
        shifted = logits[block].sub_(top[block, None])
        tokens[block] = _race(shifted, [draws[row] for row in block], [positions[row] for row in block])
    return [token if valid else INVALID_TOKEN for token, valid in zip(tokens.tolist(), finite, strict=True)]


def _largest(rows: Tensor) -> tuple[Tensor, Tensor]:
    # On a CPU, NumPy's argmax is vectorised and torch's is not.
    index = torch.from_numpy(rows.numpy().argmax(axis=1)) if rows.is_cpu else rows.argmax(dim=1)
    return rows.gather(1, index[:, None])[:, 0], index


def _race(shifted: Tensor, draws: list[Draw], positions: list[int]) -> Tensor:
    vocabulary = shifted.shape[1]
    settings = [(draw.temperature, draw.top_p, draw.min_p) for draw in draws]
    temperature, top_p, min_p = shifted.new_tensor(settings).T[..., None]
    weights = shifted.div_(temperature).clamp_(min=-80).exp_()  # the likeliest token weighs 1

    limits = [draw.top_k if 0 < draw.top_k < vocabulary else 0 for draw in draws]
    if any(limits):
        ranks = torch.tensor(limits, device=weights.device)[:, None]
        kth = weights.topk(max(limits)).values.gather(1, (ranks - 1).clamp(min=0))
        weights *= weights >= kth * (ranks > 0)
    speeds = _finishing_times(draws, positions, vocabulary, weights.device).reciprocal_().mul_(weights)
    if all(draw.top_p >= 1 and not draw.min_p for draw in draws):
        return _largest(speeds)[1]

    # A winner outside the nucleus is struck out with all that are no likelier. This needs no sort.
    nucleus = torch.where(top_p < 1, top_p * weights.sum(dim=1, keepdim=True), torch.inf)
    while True:
        winners = _largest(speeds)[1]
        weight = weights.gather(1, winners[:, None])
        likelier = weights > weight
        outside = ((weights * likelier).sum(dim=1, keepdim=True) >= nucleus) | (weight < min_p)
        outside &= weight < 1
        if not outside.any():
            return winners
        speeds *= likelier | ~outside


def _finishing_times(
    draws: list[Draw], positions: list[int], vocabulary: int, device: torch.device
) -> Tensor:
    """Exponentially distributed, from a hash of the seed, the position and the token."""
    digests = (
        hashlib.blake2b(struct.pack("<Qq", draw.seed, position), digest_size=8).digest()
        for draw, position in zip(draws, positions, strict=True)
    )
    keys = torch.tensor(
        [struct.unpack("<ii", digest) for digest in digests], dtype=torch.int32, device=device
    )
    bits = (_token_salts(vocabulary, device) ^ keys[:, :1]).mul_(0x7FEB352D)
    bits ^= (bits >> 15).bitwise_and_(0x1FFFF)
    uniform = bits.add_(keys[:, 1:]).mul_(0x2C1B3C6D).float().abs_().mul_(-(2.0**-31))
    return uniform.clamp_(-1 + 2.0**-24, -(2.0**-32)).log1p_().neg_()


@cache
def _token_salts(vocabulary: int, device: torch.device) -> Tensor:
    salts = np.random.PCG64(0).random_raw(vocabulary)
    return torch.from_numpy(np.asarray(salts).astype(np.int32)).to(device)
