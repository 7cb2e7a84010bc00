"""The race of `sampling`, for a CPU. It takes the logarithm only for the few tokens that might win."""

import math
from typing import Any

import numpy as np
from numba import prange

from din.execution.kernels.simd import exp, get, inline, kernel, larger, put

BLOCK = 128
BISECTIONS = 32
# Of the hash that gives each token its chance.
FIRST_FACTOR, SECOND_FACTOR = 0x7FEB352D, 0x2C1B3C6D
LEAST_CHANCE, MOST_CHANCE = 2.0**-32, 1 - 2.0**-24
LEAST_EXPONENT = -80.0


@inline
def _above(weights: Any, floor: Any) -> tuple[Any, Any]:
    """The count and the sum of the weights above `floor`."""
    count, total = np.int32(0), np.float32(0)
    for i in range(weights.size):
        weight = get(weights, i)
        count = np.int32(count + np.int32(weight > floor))
        total += weight if weight > floor else np.float32(0)
    return count, total


@inline
def _floor_of_the_likeliest(weights: Any, count: int) -> Any:
    """The highest floor that leaves so many. Positive floats are in the order of their bits."""
    low, high = 0, int(np.float32(1).view(np.int32))
    for _ in range(BISECTIONS):
        middle = (low + high) // 2
        if _above(weights, np.int32(middle).view(np.float32))[0] >= count:
            low = middle
        else:
            high = middle
    return np.int32(low).view(np.float32)


@inline
def _winner(weights: Any, chances: Any, floor: Any, favourite: int) -> int:
    """A finishing time is at least its chance, which rules most tokens out a block at a time."""
    winner, best = favourite, np.float32(-1 / math.log1p(-get(chances, favourite)))
    for start in range(0, weights.size, BLOCK):
        size, hopefuls = min(BLOCK, weights.size - start), np.int32(0)
        for i in range(size):
            hopeful = get(weights, start + i) > larger(floor, best * get(chances, start + i))
            hopefuls = np.int32(hopefuls + np.int32(hopeful))
        for token in range(start, start + size if hopefuls else start):
            weight, chance = get(weights, token), get(chances, token)
            speed = np.float32(-weight / math.log1p(-chance) if weight > larger(floor, best * chance) else 0)
            if speed > best:
                winner, best = token, speed
    return winner


@kernel
def race(tokens: Any, logits: Any, rows: Any, settings: Any, keys: Any, salts: Any) -> None:
    """`tokens` has each row's likeliest, and gets the winners of `rows`."""
    vocabulary = len(salts)
    for index in prange(len(rows)):
        row, (temperature, top_p, min_p, top_k) = rows[index], settings[index]
        weights, chances = np.empty(vocabulary, np.float32), np.empty(vocabulary, np.float32)
        at, first_key, second_key = row * vocabulary, keys[index, 0], keys[index, 1]
        top = get(logits, at + tokens[row])
        for i in range(vocabulary):
            put(
                weights, i, exp(larger((get(logits, at + i) - top) / temperature, np.float32(LEAST_EXPONENT)))
            )
            bits = np.uint32(np.uint32(salts[np.uint64(i)] ^ first_key) * np.uint32(FIRST_FACTOR))
            bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(15))) + np.uint32(second_key))
            chance = abs(np.float32(np.int32(bits * np.uint32(SECOND_FACTOR)))) * np.float32(2.0**-31)
            put(chances, i, -larger(-larger(chance, np.float32(LEAST_CHANCE)), np.float32(-MOST_CHANCE)))

        floor = _floor_of_the_likeliest(weights, int(top_k)) if top_k else np.float32(0)
        nucleus = top_p * _above(weights, floor)[1]
        while True:
            winner = _winner(weights, chances, floor, tokens[row])
            floor = get(weights, winner)
            if floor >= 1 or (floor >= min_p and (top_p >= 1 or _above(weights, floor)[1] < nucleus)):
                break
        tokens[row] = winner
