"""Turns what arrives on the wire into a run of the stage, and the outcome into what is sent on."""

import time

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from din.execution.batch import Batch
from din.execution.kernels import compile_kernels
from din.execution.sampling import sample
from din.execution.stage import Stage
from din.transport.din_pb2 import Draw, Result, TensorHeader
from din.transport.steps import MAX_STEP_TOKENS, PAGE_TOKENS, Parcel, pages_for

WIRE_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


class BadInput(ValueError):
    """A tensor from the wire does not fit the model."""


class Runner:
    """Not safe to share between threads."""

    def __init__(self, stage: Stage, pages: int) -> None:
        self.stage = stage
        self.pages = pages
        self._caches = [stage.allocate_cache(pages) for _ in stage.layers.indices]
        # What this stage passed on, in the same pages as the KV. If the next stage is lost, its replacement
        # is fed from here, and no other stage computes anything again.
        rows = 0 if stage.is_last else pages * PAGE_TOKENS
        self._kept = torch.empty(rows, stage.hidden_size, dtype=stage.arithmetic.activations)

    @torch.inference_mode()
    def step(self, parcel: Parcel) -> Parcel | Result:
        """The parcel for the next hop or, on the last, the tokens drawn."""
        began, stage, step = time.perf_counter(), self.stage, parcel.step
        batch = Batch(step.starts, step.counts, step.hops[0].pages, self.pages, stage.profile.context)
        drawing = [draw.sequence for draw in step.draws] if stage.is_last else []
        if step.replay:
            output = self._kept[torch.from_numpy(batch.slots)]
        else:
            inputs = self._checked(_inputs(parcel), stage.layers.start, batch.size)
            rows = batch.last_rows[drawing] if drawing else None
            output = stage.run(inputs, batch, self._caches, stage.layers.start, rows)
            if not stage.is_last:
                output = self._kept[torch.from_numpy(batch.slots)] = output.cpu()
        tokens = sample(output, step.draws, batch.lengths[drawing].tolist()) if drawing else []
        step.compute_times_ms.append(1000 * (time.perf_counter() - began))
        if len(step.hops) == 1:
            return Result(step=step.id, tokens=tokens, compute_times_ms=step.compute_times_ms)

        payload = output.view(torch.uint8).numpy().data.cast("B")
        dtype = str(output.dtype).removeprefix("torch.")
        del step.hops[0], step.token_ids[:]
        step.replay = False
        step.activations.CopyFrom(TensorHeader(dtype=dtype, shape=output.shape, size=len(payload)))
        return Parcel(step, payload)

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
        output = self._run_alone(inputs, start)
        if self.stage.is_last:
            sample(output, [Draw(temperature=1, top_p=1)], [0])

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
        elif inputs.min() < 0 or inputs.max() >= self.stage.profile.vocabulary:
            raise BadInput(f"token ids must be from 0 to {self.stage.profile.vocabulary - 1}")
        return inputs


def _inputs(parcel: Parcel) -> Tensor:
    step, payload = parcel
    if not step.HasField("activations"):
        return torch.tensor(list(step.token_ids), dtype=torch.int64)
    header = step.activations
    return torch.frombuffer(payload, dtype=WIRE_DTYPES[header.dtype]).view(*header.shape)
