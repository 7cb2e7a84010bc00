"""What a shard fetches from an empty cache, and its peak memory while it loads. Needs Linux."""

import os
import re
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

from din.cli.process import prepare_process
from din.planner.ranks import SOLE_RANK, Rank
from din.spec.layers import LayerRange

MODELS = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "HuggingFaceTB/SmolLM2-360M-Instruct",
    "openai-community/gpt2",
]
FETCH_TARGET, MEMORY_TARGET = 1.1, 1.25


class Shard(NamedTuple):
    name: str
    stage: int = 0
    stages: int = 1
    rank: Rank = SOLE_RANK


SHARDS = [
    Shard("unsplit"),
    *(Shard(f"stage {n + 1} of {count}", n, count) for count in (2, 3) for n in range(count)),
    *(Shard(f"rank {n + 1} of 2", rank=Rank(n, 2)) for n in range(2)),
]


class Result(NamedTuple):
    share: int  # its tensors and slices, as the checkpoint stores them
    fetched: int  # all bodies that the Hub sent of weight files, with their headers
    seconds: float
    weights: int  # at the size of their dtype
    peak: int  # above the interpreter
    interpreter: int


def memory(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def load(name: str, shard: Shard, cache: str) -> Result:
    """Runs in a new process, set up as an executor's is."""
    os.environ["HF_HUB_CACHE"] = cache
    prepare_process(supervised=False)
    import huggingface_hub
    import torch

    from din.execution.linear import choose_arithmetic
    from din.execution.model import open_model
    from din.execution.stage import Stage

    replies, taken, held = [], {}, []
    huggingface_hub.get_session().event_hooks["response"].append(replies.append)
    model = open_model(name)
    read = model.weights._read

    def note(stored, *how):
        tensor = read(stored, *how)
        taken[stored] = tensor.nbytes
        held.append(tensor.numel())  # a tied embedding is held twice, as the head is packed
        return tensor

    model.weights._read = note
    arithmetic = choose_arithmetic(model.profile.dtype, torch.device("cpu"))
    stage = Stage(model, arithmetic, shard.rank, (lambda rows: None) if shard.rank.of > 1 else None)
    first, after = (model.profile.layer_count * n // shard.stages for n in (shard.stage, shard.stage + 1))
    layers, interpreter, began = LayerRange(first, after - 1), memory("VmRSS"), time.monotonic()
    stage.hold(layers, lambda *_: None)
    return Result(
        share=sum(taken.values()),
        fetched=sum(reply.num_bytes_downloaded for reply in replies if "Range" in reply.request.headers),
        seconds=time.monotonic() - began,
        weights=sum(held) * arithmetic.storage.itemsize,
        peak=memory("VmHWM") - interpreter,
        interpreter=interpreter,
    )


def main() -> None:
    print(
        f"| Model | Shard | Fetched | Over its share (target {FETCH_TARGET}x) | Weights "
        f"| Peak over weights (target {MEMORY_TARGET}x) | Interpreter | Fetch and load |\n"
        "| --- | --- | ---: | ---: | ---: | ---: | ---: | ---: |"
    )
    for number, name in enumerate(sys.argv[1:] or MODELS):
        for shard in SHARDS:
            if number and shard.stages > 2:
                continue
            with (
                tempfile.TemporaryDirectory() as cache,
                ProcessPoolExecutor(1, get_context("spawn")) as process,
            ):
                got = process.submit(load, name, shard, cache).result()
            print(
                f"| {name.rpartition('/')[2]} | {shard.name} | {got.fetched / 2**20:.0f} MiB "
                f"| {got.fetched / got.share:.3f}x | {got.weights / 2**20:.0f} MiB "
                f"| {got.peak / got.weights:.2f}x | {got.interpreter / 2**20:.0f} MiB "
                f"| {got.seconds:.1f} s |",
                flush=True,
            )


if __name__ == "__main__":
    main()
