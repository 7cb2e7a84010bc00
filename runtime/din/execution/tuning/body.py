"""A stage's modules as transformers wrote them, to be run a layer at a time under autograd.

As in serving, the model's own `forward` supplies positions, embedding scales and logit caps. Here its layers
only take down what they would be called with.
"""

import copy
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from din.execution.experts import is_gated_experts
from din.execution.model import Model
from din.execution.stage import Absent, compute_buffers
from din.execution.tuning.attention import ATTENTION_NAME, Spans, positions
from din.execution.tuning.frozen import Bench, Experts, Matrix, Projection, Table
from din.spec.layers import LayerRange
from din.transport.din_pb2 import Exercise

Layer = Callable[[Tensor], Tensor]


class _Slot(nn.Module):
    def __init__(self, index: int) -> None:
        super().__init__()
        self.index = index

    def __call__(self, hidden: Tensor, *args: Any, din: Callable[..., Tensor], **kwargs: Any) -> Tensor:
        return din(self.index, hidden, args, kwargs)


class _Enough(Exception):
    pass


class Body:
    def __init__(self, source: Model, layers: LayerRange, bench: Bench) -> None:
        self._source, self._layers, self._bench = source, layers, bench
        parts = source.architecture
        self.is_last = layers.end == source.profile.layer_count - 1
        self._model = model = copy.deepcopy(parts.model)
        model.config._attn_implementation = ATTENTION_NAME
        model.base_model.warn_if_padding_and_no_attention_mask = lambda *_: None
        compute_buffers(model, model, bench.device)
        own = parts.layers[layers.start : layers.end + 1]
        ends = [*(parts.embeddings if layers.start == 0 else []), *(parts.head if self.is_last else [])]
        # A first rank has only its share so far, and trains on whole layers.
        rows = {name: None for path in (*ends, *own) for name in source.weights.stored_rows(path, {})}
        source.checkpoint.fetch(rows, lambda *_: bench.breathe())
        self.modules = {index: self._load(path) for index, path in zip(layers.indices, own, strict=True)}
        for path in (*parts.embeddings, *parts.head):
            model.set_submodule(path, self._load(path) if path in ends else Absent())
        for index, path in enumerate(parts.layers):
            model.set_submodule(path, _Slot(index))

    def enter(self, inputs: Tensor, exercise: Exercise) -> tuple[Tensor, list[Layer]]:
        """From token ids or activations, to the first layer's [1, tokens, hidden] and each layer's call."""
        entry, calls = inputs[None], []
        spans = cache(partial(Spans, exercise, inputs.device))

        def take_down(index: int, hidden: Tensor, args: Any, kwargs: Any) -> Tensor:
            nonlocal entry
            if index == self._layers.start == 0:
                entry = hidden
            if index in self.modules:
                kwargs["din"] = spans(self._source.architecture.window(index))
                calls.append(partial(_call, self.modules[index], args, kwargs))
            if index == self._layers.end:
                raise _Enough
            return hidden

        places = positions(exercise).to(inputs.device)
        given = {"inputs_embeds" if self._layers.start else "input_ids": entry}
        try:
            self._model(**given, position_ids=places[None], use_cache=False, din=take_down)
        except _Enough:
            return entry, list(calls)
        raise AssertionError("the model did not call its layers")

    def logits(self, rows: Tensor) -> Tensor:
        """From some of the last layer's output."""
        hidden = rows[None]
        places = torch.zeros(hidden.shape[:2], dtype=torch.int64, device=rows.device)
        output = self._model(
            inputs_embeds=hidden.detach(), position_ids=places, use_cache=False, din=lambda *_: hidden
        )
        logits: Tensor = output.logits.squeeze(0)
        return logits

    def _load(self, path: str) -> nn.Module:
        module = self._model.get_submodule(path)
        self._source.weights.load_into(module, path, {})
        self._bench.breathe()
        return self._freeze(module, path)

    def _freeze(self, module: Any, path: str) -> nn.Module:
        bench = self._bench

        def own(tensor: Tensor) -> Tensor:
            return tensor.detach().to(bench.device, torch.float32, copy=True)

        def stack(name: str) -> list[Matrix]:
            return [Matrix(parts, bench) for parts in self._source.weights.expert_matrices(f"{path}.{name}")]

        if type(module) is nn.Linear or isinstance(module, Conv1D):
            weight = module.weight.T if isinstance(module, Conv1D) else module.weight
            return Projection(Matrix([weight], bench), None if module.bias is None else own(module.bias))
        if is_gated_experts(module):
            return Experts(stack("gate_up_proj"), module._apply_gate, stack("down_proj"))
        if isinstance(module, nn.Embedding):
            return Table(module)
        for name, parameter in module.named_parameters(recurse=False):
            setattr(module, name, nn.Parameter(own(parameter), False))
        for name, buffer in module.named_buffers(recurse=False):
            setattr(module, name, own(buffer))
        for name, child in module.named_children():
            setattr(module, name, self._freeze(child, f"{path}.{name}"))
        frozen: nn.Module = module
        return frozen


def _call(layer: nn.Module, args: Any, kwargs: Any, hidden: Tensor) -> Tensor:
    output: Tensor = layer(hidden, *args, **kwargs)
    return output
