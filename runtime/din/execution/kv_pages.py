"""Takes KV out of a stage's cache and puts it in, in a form that suits any split, rank and device."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from din.execution.batch import BadInput, Integers
from din.execution.parcels import unwrap
from din.execution.stage import Stage
from din.transport.din_pb2 import Send, Span
from din.transport.steps import MAX_STEP_TOKENS, PAGE_TOKENS, Parcel

# Is given one layer of a Send, as [tokens, 2 * KV heads * head size].
KvSink = Callable[[Send, int, Tensor], None]


class KvPages:
    """All the ranks of a stage make the same calls, and each has only its own heads."""

    def __init__(self, stage: Stage, caches: Sequence[Any], pages: int) -> None:
        self._stage = stage
        self._kernels = stage.arithmetic.kernels
        self._caches = dict(zip(stage.layers.indices, caches, strict=True))
        self._pages = pages

    def check(self, sends: Sequence[Send]) -> None:
        for send in sends:
            self._slots(send.source)
            self._cache(send.layers.start)
            self._cache(send.layers.end)

    @torch.inference_mode()
    def read(self, sends: Sequence[Send], sink: KvSink | None, layer: int) -> None:
        for send in sends:
            if send.layers.start <= layer <= send.layers.end:
                part = self._kernels.read_cache(self._cache(layer), self._slots(send.source))
                whole = self._stage.share.whole_kv(part)
                if sink:
                    sink(send, layer, whole.flatten(1))

    def read_all(self, sends: Sequence[Send], sink: KvSink | None) -> None:
        self.check(sends)
        for layer in self._caches:
            self.read(sends, sink, layer)
            self._stage.progressed_at = time.monotonic()

    @torch.inference_mode()
    def write(self, parcel: Parcel) -> None:
        stage, write, kv = self._stage, parcel.step.write, unwrap(parcel)
        slots, dtype = self._slots(write.target), stage.arithmetic.storage
        shape = (len(slots), 2 * stage.profile.kv_heads * stage.head_dim)
        if kv.shape != shape or kv.dtype != dtype:
            raise BadInput(f"KV must be {dtype} {list(shape)}, not {kv.dtype} {list(kv.shape)}")
        own = stage.share.own_kv(kv.view(len(slots), 2, -1, stage.head_dim))
        self._kernels.write_cache(self._cache(write.layer), slots, own)

    def _cache(self, layer: int) -> Any:
        if layer not in self._caches:
            raise BadInput(f"layer {layer} is not here; held: {self._stage.layers}")
        return self._caches[layer]

    def _slots(self, span: Span) -> Integers:
        pages, end = np.fromiter(span.pages, np.int64), span.start + span.count
        fits = 0 <= span.start < end <= len(pages) * PAGE_TOKENS and span.count <= MAX_STEP_TOKENS
        if not fits or pages.min() < 0 or pages.max() >= self._pages:
            raise BadInput("a span of KV does not match its pages or the cache")
        page, slot = np.divmod(np.arange(span.start, end), PAGE_TOKENS)
        slots: Integers = pages[page] * PAGE_TOKENS + slot
        return slots
