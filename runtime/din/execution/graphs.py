"""CUDA graphs for the steps in which every sequence has one token, or a few.

Launching a layer's kernels from Python takes longer than a GPU needs to run them. A graph launches a whole
stage at once, but always on the same memory and the same number of rows. So a step is written to fixed
buffers and padded to the next size that has a graph. Padding is token 0 at position 0 of a scratch page.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from din.execution.batch import Batch, Integers
from din.execution.kernels.cuda import CudaKernels, Layout
from din.execution.stage import Stage
from din.execution.transfers import to_device
from din.transport.steps import MAX_GUESSES, MAX_STEP_SEQUENCES, MAX_STEP_TOKENS, PAGE_TOKENS, pages_for

SIZES = (1, 2, 4, 8, 16, 32, 48, 64, 96, 128, 192, MAX_STEP_SEQUENCES)

Work = Callable[[], None]


def record(works: Sequence[Work], device: torch.device) -> list[Work]:
    """For each piece of work, a call that replays it. They share their temporaries."""
    # Links draw their streams from the pool of ordinary priority, and must never be given this one.
    stream, pool, replays = torch.cuda.Stream(device, priority=-1), torch.cuda.graph_pool_handle(), []
    stream.wait_stream(torch.cuda.current_stream(device))
    for work in works:
        with torch.cuda.stream(stream):
            work()  # Triton compiles and cuBLAS sets itself up, which neither can do while recording
        graph = torch.cuda.CUDAGraph()
        # By default, a call into CUDA from a link's thread would spoil the recording.
        with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
            work()
        replays.append(graph.replay)
    return replays


def pages_beside_graphs(stage: Stage, pages: int) -> int:
    """What is left of the cache when the graphs have their memory, but never less than a prompt needs."""
    profile, layers = stage.profile, stage.layers
    # The output buffer, and the two temporaries of its size that capping the logits takes.
    outputs = 3 * SIZES[-1] * _output_width(stage) * stage.arithmetic.activations.itemsize
    taken = outputs + profile.working_bytes * SIZES[-1] // MAX_STEP_TOKENS
    left = profile.kv_tokens_within(layers, profile.memory_needed(layers, pages * PAGE_TOKENS) - taken)
    return max(left // PAGE_TOKENS - 1, min(pages, pages_for(profile.min_kv_tokens)))


def _output_width(stage: Stage) -> int:
    return stage.profile.vocabulary if stage.is_last else stage.hidden_size


class DecodeGraphs:
    @torch.inference_mode()
    def __init__(self, stage: Stage, caches: Sequence[Tensor], scratch_page: int) -> None:
        self._stage, self._scratch_page = stage, scratch_page
        device, rows = stage.arithmetic.device, SIZES[-1]
        # Token ids, positions and tables, and then the pages: the scratch page and each sequence's.
        size = 3 * rows + 1 + rows * pages_for(stage.profile.context)
        self._integers = torch.zeros(size, dtype=torch.int64, device=device)
        self._integers[3 * rows] = scratch_page
        self._hidden = torch.zeros(rows, stage.hidden_size, dtype=stage.arithmetic.activations, device=device)
        self._output = self._hidden.new_empty(rows, _output_width(stage))
        self._tiles = torch.tensor([(row, 1) for row in range(rows)], device=device)
        # The largest first, so that the others fit in its temporaries.
        self._replays = record([partial(self._compute, size, caches) for size in SIZES[::-1]], device)[::-1]

    @staticmethod
    def covers(batch: Batch) -> bool:
        """Guesses too: a step's keys are all stored before any is read, so each can go as a single token."""
        return bool(batch.counts.max() <= 1 + MAX_GUESSES) and batch.size <= SIZES[-1]

    @torch.inference_mode()
    def run(self, inputs: Tensor, batch: Batch, logit_rows: Integers | None) -> Tensor:
        """As `Stage.run`. The result is a copy, since a link may still be sending it during the next step."""
        device, which = self._output.device, bisect_left(SIZES, batch.size)
        by_row = np.zeros((3, SIZES[-1]), np.int64)
        by_row[1:, : batch.size] = batch.positions, batch.tables + 1
        if self._stage.layers.start:
            self._hidden[: batch.size] = to_device(inputs, device)
            self._hidden[batch.size : SIZES[which]].zero_()
        else:
            by_row[0, : batch.size] = inputs.numpy()
        integers = np.concatenate([by_row.ravel(), [self._scratch_page], batch.pages])
        self._integers[: len(integers)] = to_device(torch.from_numpy(integers), device)
        self._replays[which]()
        if logit_rows is None:
            return self._output[: batch.size].clone()
        return self._output[to_device(torch.from_numpy(logit_rows), device)]

    def _compute(self, size: int, caches: Sequence[Tensor]) -> None:
        stage, rows, entry = self._stage, SIZES[-1], self._stage.layers.start
        ids, positions, tables = self._integers[: 3 * rows].view(3, rows)[:, :size]
        layout = Layout(positions, tables, self._integers[3 * rows :], self._tiles[:size], self._tiles[:0])
        padding = Batch(
            [0] * size, [1] * size, [self._scratch_page] * size, self._scratch_page + 1, context=1
        )
        inputs, every_row = self._hidden[:size] if entry else ids, 0 if stage.is_last else None
        self._output[:size] = stage.compute(
            inputs, positions, CudaKernels(padding, layout), caches, entry, every_row
        )
