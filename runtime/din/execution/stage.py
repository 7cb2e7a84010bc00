"""Runs a range of a model's layers.

The model's own `forward` runs on every stage, so that positions, embedding scales and logit caps stay
transformers' business. Its layers are replaced by slots: those before the range do nothing, the first in
the range takes the incoming activations, and the last ends the pass unless logits are wanted.
"""

import copy
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from din.execution.attention import LayerContext
from din.execution.batch import Batch, Integers
from din.execution.checkpoint import Progress
from din.execution.fused_layer import KNOWN_NORMS, FusedLayer, FusedNorm, can_fuse
from din.execution.kernels.base import Arithmetic, Kernels
from din.execution.linear import PackedLinear, Socket
from din.execution.model import Model
from din.execution.packing import pack_module
from din.execution.quantized import Int8Head
from din.execution.ranks.share import AddUp, Share
from din.execution.transfers import to_device
from din.planner.ranks import SOLE_RANK, Rank
from din.spec.layers import LayerRange


@dataclass(frozen=True)
class _Pass:
    contexts: dict[int, LayerContext]  # of the layers to run
    entry: int
    activations: Tensor | None  # for the entry layer; None when the embedding feeds it
    exit: int | None  # None to run on into the head
    stage: "Stage"
    after_layer: Callable[[int], None] | None


class _EndOfStage(Exception):
    def __init__(self, hidden: Tensor) -> None:
        self.hidden = hidden


class _Slot(nn.Module):
    def __init__(self, index: int, layer: Callable[..., Tensor] | None) -> None:
        super().__init__()
        self.index = index
        self.layer = layer

    # Not `forward`: a slot has no hooks, and looking for them would cost as much as a kernel.
    def __call__(self, hidden: Tensor, *args: Any, din: _Pass, **kwargs: Any) -> Tensor:
        if self.layer is None or self.index < din.entry:
            return hidden
        if self.index == din.entry and din.activations is not None:
            hidden = din.activations
        hidden = self.layer(hidden, *args, din=din.contexts[self.index], **kwargs)
        din.stage.progressed_at = time.monotonic()
        if din.after_layer:
            din.after_layer(self.index)
        if self.index == din.exit:
            raise _EndOfStage(hidden)
        return hidden


class _Stack(nn.ModuleList):
    """A model slices its layers on every pass, and a ModuleList would check each one anew."""

    def __getitem__(self, index: Any) -> Any:
        return list(self._modules.values())[index]


class Absent(nn.Module):
    """Stands in for an embedding or a head that another stage holds."""

    def forward(self, ids: Tensor, *_args: Any, **_kwargs: Any) -> Tensor:
        return torch.zeros((), device=ids.device)


class Stage:
    """Holds nothing until `hold` is called."""

    def __init__(
        self, model: Model, arithmetic: Arithmetic, rank: Rank = SOLE_RANK, add_up: AddUp | None = None
    ) -> None:
        self.layers = LayerRange(0, -1)
        self.rank = rank
        self.profile = model.profile.for_ranks(rank.of)
        self.arithmetic = arithmetic
        self.hidden_size = int(model.architecture.config.hidden_size)
        self.progressed_at = 0.0  # when a layer last finished
        self.architecture = model.architecture
        self.source = model
        self._model = copy.deepcopy(model.architecture.model)
        # GPT-2 looks for padding among the token ids, which would wait for a GPU and spoil a graph.
        self._model.base_model.warn_if_padding_and_no_attention_mask = lambda *_: None
        stack = model.architecture.layers[0].rpartition(".")[0]
        self._model.set_submodule(stack, _Stack(self._model.get_submodule(stack)))
        self._held: set[str] = set()
        self.share = Share(model.architecture, arithmetic, rank, add_up)
        self.head_dim = model.architecture.head_dim
        self._kv_shape = (len(self.share.kv_heads), self.head_dim)
        self._windows = [model.architecture.window(index) for index in range(self.profile.layer_count)]
        compute_buffers(self._model, self._model, arithmetic.device)

    @property
    def is_last(self) -> bool:
        return self.layers.end == self.profile.layer_count - 1

    @property
    def is_replayable(self) -> bool:
        """Whether a CUDA graph can record it. A dynamic rotation asks the host."""
        rotations = [str(getattr(module, "rope_type", "")) for module in self._model.base_model.children()]
        dynamic = any("dynamic" in kind for kind in rotations)
        return self.arithmetic.kernels.replayable and self.rank.of == 1 and not dynamic

    def hold(self, layers: LayerRange, progress: Progress) -> None:
        """Drops what it holds outside these layers, and loads what it lacks of them."""
        self.layers = layers
        parts, weights = self.source.architecture, self.source.weights
        wanted = [
            *(parts.embeddings if layers.start == 0 else []),
            *parts.layers[layers.start : layers.end + 1],
            *(parts.head if self.is_last else []),
        ]
        for path in {*parts.embeddings, *parts.layers, *parts.head} - set(wanted):
            self._model.set_submodule(path, _Slot(-1, None) if path in parts.layers else Absent())
        # Or new weights would be cut from the blocks of the old cache, and leave none whole for the new one.
        torch.cuda.empty_cache()
        lacking, self._held = [path for path in wanted if path not in self._held], set(wanted)
        rows = [weights.stored_rows(path, self.share.cuts(path)) for path in lacking]
        self.source.checkpoint.fetch({name: part for each in rows for name, part in each.items()}, progress)

        itemsize, quantized = self.arithmetic.storage.itemsize, self.arithmetic.quantized
        sizes = [parts.weight_bytes(path, itemsize, quantized) // self.rank.of for path in lacking]
        for count, path in enumerate(lacking):
            progress("loading", sum(sizes[:count]), sum(sizes))
            self._model.set_submodule(path, self._load(path))

    def sockets(self, index: int) -> dict[tuple[str, ...], Socket]:
        """A layer's products, by the paths of the projections that lie side by side in each."""
        layer = self._model.get_submodule(self.architecture.layers[index]).layer
        if isinstance(layer, FusedLayer):
            return layer.sockets
        return {
            (path,): each.socket for path, each in layer.named_modules() if isinstance(each, PackedLinear)
        }

    def allocate_cache(self, pages: int) -> Any:
        """The KV cache of one layer."""
        return self.arithmetic.kernels.allocate(pages, *self._kv_shape, self.arithmetic)

    @torch.inference_mode()
    def run(
        self,
        inputs: Tensor,
        batch: Batch,
        caches: Sequence[Any],
        entry: int,
        logit_rows: Integers | None,
        after_layer: Callable[[int], None] | None = None,
    ) -> Tensor:
        """From token ids (layer 0) or activations, to activations, or to the logits of `logit_rows`.

        Activations are [tokens, hidden], and the input may be overwritten.
        """
        device, kernels = self.arithmetic.device, self.arithmetic.kernels(batch)
        positions = to_device(torch.from_numpy(batch.positions), device)
        rows = None if logit_rows is None else to_device(torch.from_numpy(logit_rows), device)
        return self.compute(to_device(inputs, device), positions, kernels, caches, entry, rows, after_layer)

    def compute(
        self,
        inputs: Tensor,
        positions: Tensor,
        kernels: Kernels,
        caches: Sequence[Any],
        entry: int,
        logit_rows: Tensor | int | None,
        after_layer: Callable[[int], None] | None = None,
    ) -> Tensor:
        """The part of `run` that stays on the device. As `logit_rows`, 0 means every row."""
        contexts = {
            index: LayerContext(kernels, cache, self._kv_shape, self._windows[index])
            for index, cache in zip(self.layers.indices, caches, strict=True)
        }
        hidden = inputs.to(self.arithmetic.activations).contiguous()[None] if entry else None
        try:
            output = self._model(
                input_ids=None if entry else inputs[None],
                inputs_embeds=hidden,
                position_ids=positions[None],
                use_cache=False,
                logits_to_keep=0 if logit_rows is None else logit_rows,
                din=_Pass(
                    contexts,
                    entry,
                    hidden,
                    self.layers.end if logit_rows is None else None,
                    self,
                    after_layer,
                ),
            )
        except _EndOfStage as end:
            return end.hidden[0]
        logits: Tensor = output.logits[0]
        return logits

    def _load(self, path: str) -> nn.Module:
        parts = self.source.architecture
        module = copy.deepcopy(parts.model.get_submodule(path))
        compute_buffers(module, self._model, self.arithmetic.device)
        self.source.weights.load_into(module, path, self.share.cuts(path))
        if type(module).__name__ in KNOWN_NORMS:
            return FusedNorm(module, self.arithmetic)
        if isinstance(module, nn.Linear) and self.arithmetic.quantized:
            return self.share.join(path, Int8Head(module, self.arithmetic))
        if path not in parts.layers:
            return self.share.join(path, pack_module(module, self.arithmetic))
        index = parts.layers.index(path)
        if can_fuse(module):
            return _Slot(index, FusedLayer(module, self._windows[index], self.arithmetic, self.share))
        return _Slot(index, self.share.join(path, pack_module(module, self.arithmetic)))


def compute_buffers(root: nn.Module, model: Any, device: torch.device) -> None:
    """Fills in what no checkpoint stores, such as the rotation's frequencies."""
    for module in root.modules():
        for name in list(module._non_persistent_buffers_set):
            if (buffer := getattr(module, name)) is not None:
                setattr(module, name, torch.empty_like(buffer, device=device))
        if module._non_persistent_buffers_set:
            for parameter in module.parameters(recurse=False):  # or it would be filled with noise
                vars(parameter)["_is_hf_initialized"] = True
            model._init_weights(module)
