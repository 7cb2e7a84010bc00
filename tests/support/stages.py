"""Stages run directly, with no scheduler and no network."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from din.execution import hardware
from din.execution.batch import Batch
from din.execution.kernels.cpu_exchange import Exchange
from din.execution.linear import choose_arithmetic
from din.execution.stage import Stage
from din.planner.ranks import SOLE_RANK, Rank
from din.spec.layers import LayerRange
from din.transport.steps import pages_for

CPU = torch.device("cpu")


def load_stage(model, layers=None, arithmetic=None, rank=SOLE_RANK, add_up=None):
    stage = Stage(
        model,
        arithmetic or choose_arithmetic(model.profile.dtype, CPU, model.profile.quantization),
        rank,
        add_up,
    )
    stage.hold(LayerRange(*layers or (0, model.profile.layer_count - 1)), lambda *_: None)
    return stage


def all_logits(stages, tokens, chunk=37):
    """The logits after every token, computed chunk by chunk through the KV cache."""
    pages = pages_for(len(tokens))
    caches = [[stage.allocate_cache(pages) for _ in stage.layers.indices] for stage in stages]
    chunks = []
    for start in range(0, len(tokens), chunk):
        x = torch.tensor(tokens[start : start + chunk])
        batch = Batch([start], [len(x)], range(pages_for(start + len(x))), pages, len(tokens))
        for stage, cache in zip(stages, caches, strict=True):
            x = stage.run(
                x, batch, cache, stage.layers.start, np.arange(batch.size) if stage.is_last else None
            )
        chunks.append(x.float().cpu())
    return torch.cat(chunks)


def on_ranks(count, work):
    """What `work(rank, add_up)` gives in each rank. They are threads, and add up through shared memory."""
    memory, failures = bytearray(Exchange.size(count)), []

    def check():
        if failures:
            raise failures[0]

    def run(rank):
        try:
            return work(rank, Exchange(memory, rank, check).add_up)
        except Exception as error:
            failures.append(error)
            raise

    with ThreadPoolExecutor(count, initializer=lambda: hardware.use(CPU, threads=1)) as threads:
        return list(threads.map(run, [Rank(number, count) for number in range(count)]))
