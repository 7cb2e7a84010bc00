"""Turns what arrives on the wire into a run of the stage, and the outcome into what is sent on."""

import time
from functools import partial
from typing import TYPE_CHECKING

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from din.execution.adapters.held import HeldAdapters
from din.execution.batch import BadInput, Batch
from din.execution.drawing import draw_tokens, drawn_rows
from din.execution.kernels import compile_kernels
from din.execution.kv_pages import KvPages, KvSink
from din.execution.parcels import WIRE_DTYPES, unwrap, wrap, wrap_as_int8
from din.execution.sampling import sample
from din.execution.stage import Stage
from din.execution.transfers import to_device
from din.transport.din_pb2 import Draw, Result, Score, Step
from din.transport.steps import MAX_STEP_TOKENS, PAGE_TOKENS, Parcel, pages_for

if TYPE_CHECKING:
    from din.execution.graphs import DecodeGraphs


class Runner:
    """Not safe to share between threads."""

    def __init__(self, stage: Stage, pages: int) -> None:
        """Graphs, where the stage can have them, take their memory from `pages`."""
        self.stage = stage
        self.adapters = HeldAdapters(stage)
        self._graphs: DecodeGraphs | None = None
        if stage.is_replayable:
            from din.execution import graphs  # on demand, as it needs Triton

            pages = graphs.pages_beside_graphs(stage, pages)
            self._caches = [stage.allocate_cache(pages + 1) for _ in stage.layers.indices]
            self._graphs = graphs.DecodeGraphs(stage, self._caches, scratch_page=pages)
        else:
            self._caches = [stage.allocate_cache(pages) for _ in stage.layers.indices]
        self.pages = pages
        self.kv = KvPages(stage, self._caches, pages)
        # What this stage passed on, in the same pages as the KV. If the next stage is lost, its replacement
        # is fed from here, and no other stage computes anything again.
        rows = 0 if stage.is_last or stage.rank.number else pages * PAGE_TOKENS
        arithmetic = stage.arithmetic
        self._kept = torch.empty(
            rows, stage.hidden_size, dtype=arithmetic.activations, device=arithmetic.device
        )

    @torch.inference_mode()
    def step(self, parcel: Parcel, sink: KvSink | None = None, int8_if_far: bool = False) -> Parcel | Result:
        """The parcel for the next hop or, on the last, the tokens drawn."""
        began, stage, step = time.perf_counter(), self.stage, parcel.step
        batch = self._batch(step)
        tokens: list[int] = []
        scores: list[Score] = []
        if step.replay:
            output = self._kept[self._slots(batch)]
        else:
            output = self._compute(parcel, batch, sink)
            if not stage.is_last:
                self._kept[self._slots(batch)] = output
            elif step.draws:
                positions = batch.positions[drawn_rows(step.draws, batch)] + 1
                tokens, scores = draw_tokens(output, step.draws, positions.tolist())
        # This waits for a GPU, so that its time counts.
        onward = None
        if len(step.hops) > 1:
            onward = (wrap_as_int8 if int8_if_far and step.hops[1].far else wrap)(step, output)
        step.compute_times_ms.append(1000 * (time.perf_counter() - began))
        if onward is None:
            return Result(step=step.id, tokens=tokens, scores=scores, compute_times_ms=step.compute_times_ms)

        del step.hops[0], step.token_ids[:]
        step.replay = False
        return onward

    def assist(self, parcel: Parcel) -> None:
        """A later rank's part in a step or an errand."""
        if not parcel.step.HasField("errand"):
            self._compute(parcel, self._batch(parcel.step), None)
        elif parcel.step.HasField("write"):
            self.kv.write(parcel)
        else:
            self.kv.read_all(parcel.step.sends.sends, None)

    def forward(self, data: bytes, layer: int) -> bytes:
        """The `Forward` call: one whole sequence, which leaves the KV cache alone."""
        try:
            [inputs] = safetensors.torch.load(data).values()
        except (SafetensorError, ValueError, KeyError):
            raise BadInput("data must be a safetensors file with exactly one tensor") from None
        if layer not in self.stage.layers.indices:  # they changed while the call waited
            raise BadInput(f"layer {layer} is not here; held: {self.stage.layers}")
        limit = min(MAX_STEP_TOKENS, self.stage.profile.context)
        if not inputs.ndim or not 0 < len(inputs) <= limit:
            raise BadInput(f"data must have 1 to {limit} tokens, but its shape is {list(inputs.shape)}")
        output = self._run_alone(self._checked(inputs, layer, len(inputs)).clone(), layer)
        name, tensor = ("logits", output[0]) if self.stage.is_last else ("hidden", output)
        return safetensors.torch.save({name: tensor.cpu().contiguous()})

    def warm_up(self) -> None:
        """Compiles the kernels, so that the first request does not wait for them."""
        compile_kernels(self.stage.arithmetic)
        start = self.stage.layers.start
        inputs = torch.zeros(2, self.stage.hidden_size) if start else torch.zeros(2, dtype=torch.int64)
        if not self._kept.is_cpu:  # a GPU has other kernels for a sequence's single token
            self._run_alone(inputs[:1], start)
        output = self._run_alone(inputs, start)
        if self.stage.is_last:
            sample(output, [Draw(temperature=1, top_p=1)], [0])

    def _batch(self, step: Step) -> Batch:
        return Batch(step.starts, step.counts, step.hops[0].pages, self.pages, self.stage.profile.context)

    def _slots(self, batch: Batch) -> Tensor:
        return to_device(torch.from_numpy(batch.slots), self._kept.device)

    def _compute(self, parcel: Parcel, batch: Batch, sink: KvSink | None) -> Tensor:
        if not parcel.step.adapters:
            return self._run(parcel, batch, sink, self._graphs)
        with self.adapters.applied(parcel.step.adapters, batch):
            return self._run(parcel, batch, sink, graphs=None)  # they have recorded the plain products

    def _run(
        self, parcel: Parcel, batch: Batch, sink: KvSink | None, graphs: "DecodeGraphs | None"
    ) -> Tensor:
        stage = self.stage
        inputs = self._checked(unwrap(parcel), stage.layers.start, batch.size)
        rows = drawn_rows(parcel.step.draws, batch) if stage.is_last and parcel.step.draws else None
        if sends := parcel.step.hops[0].sends:
            self.kv.check(sends)
            after_layer = partial(self.kv.read, sends, sink)
            return stage.run(inputs, batch, self._caches, stage.layers.start, rows, after_layer)
        if graphs and graphs.covers(batch):
            return graphs.run(inputs, batch, rows)
        return stage.run(inputs, batch, self._caches, stage.layers.start, rows)

    def _run_alone(self, inputs: Tensor, layer: int) -> Tensor:
        stage, pages = self.stage, pages_for(len(inputs))
        batch = Batch([0], [len(inputs)], range(pages), pages, stage.profile.context)
        # No layer needs its keys again, so they all write to the same scratch pages.
        caches = [stage.allocate_cache(pages)] * len(stage.layers.indices)
        return stage.run(inputs, batch, caches, layer, batch.last_rows if stage.is_last else None)

    def _checked(self, inputs: Tensor, layer: int, tokens: int) -> Tensor:
        found = f"{inputs.dtype} {list(inputs.shape)}"
        if layer:
            shape = (tokens, self.stage.hidden_size)
            if inputs.shape != shape or inputs.dtype not in WIRE_DTYPES.values():
                raise BadInput(f"layer {layer} takes activations of shape {list(shape)}, not {found}")
        elif inputs.shape != (tokens,) or inputs.dtype != torch.int64:
            raise BadInput(f"layer 0 takes int64 token ids of shape [{tokens}], not {found}")
        elif min(ids := inputs.tolist()) < 0 or max(ids) >= self.stage.profile.vocabulary:
            raise BadInput(f"token ids must be from 0 to {self.stage.profile.vocabulary - 1}")
        return inputs
