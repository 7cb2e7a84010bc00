"""Times the link to a later stage, beside the time that this stage takes to compute what goes down it."""

import statistics
import time
from concurrent.futures import Future
from typing import TYPE_CHECKING

import safetensors.torch
import torch

from din.execution.parcels import wrap
from din.transport.din_pb2 import LinkTiming, Step
from din.transport.steps import MAX_STEP_TOKENS, REFERENCE_BYTES, Parcel

if TYPE_CHECKING:
    from din.execution.executor import Executor

DECODING_TOKENS = (1, 16)
WARM_UP_TRIPS = 5
FORWARD_RUNS = 5
TRIP_TIMEOUT_SECONDS = 60


def time_link(executor: "Executor", address: str, trips: int) -> list[LinkTiming]:
    stage = executor.stage
    dtype, longest = stage.arithmetic.activations, min(MAX_STEP_TOKENS, stage.profile.context)
    token_bytes = stage.hidden_size * dtype.itemsize
    counts = {*DECODING_TOKENS, min(stage.arithmetic.kernels.step_tokens, longest)}
    timings = []
    for size in sorted({REFERENCE_BYTES, *(tokens * token_bytes for tokens in counts)}):
        tokens = min(max(1, round(size / token_bytes)), longest)
        parcel = wrap(Step(), torch.zeros(size // dtype.itemsize, dtype=dtype, device=executor.device))
        times = [_trip_ms(executor, address, parcel) for _ in range(WARM_UP_TRIPS + trips)][WARM_UP_TRIPS:]
        timings.append(
            LinkTiming(
                size=size, tokens=tokens, round_trips_ms=times, forward_ms=_forward_ms(executor, tokens)
            )
        )
    return timings


def _trip_ms(executor: "Executor", address: str, parcel: Parcel) -> float:
    """The parcel holds no work. It goes down the link that steps take, and is acknowledged."""
    assert executor.terms is not None
    receipt, began = Future[None](), time.perf_counter()
    executor.relays.send(address, parcel, executor.terms, receipt)
    receipt.result(TRIP_TIMEOUT_SECONDS)
    return 1000 * (time.perf_counter() - began)


def _forward_ms(executor: "Executor", tokens: int) -> float:
    start = executor.layers.start
    inputs = (
        torch.zeros(tokens, executor.stage.hidden_size) if start else torch.zeros(tokens, dtype=torch.int64)
    )
    data = safetensors.torch.save({"inputs": inputs})
    return statistics.median(executor.stepper.forward(data, start).result()[1] for _ in range(FORWARD_RUNS))
