"""Stages run directly, with no scheduler and no network."""

import numpy as np
import torch

from din.execution.batch import Batch
from din.execution.linear import choose_arithmetic
from din.execution.stage import Stage
from din.spec.layers import LayerRange
from din.transport.steps import pages_for

CPU = torch.device("cpu")


def load_stage(model, layers=None, arithmetic=None):
    stage = Stage(model, arithmetic or choose_arithmetic(model.profile.dtype, CPU))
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
