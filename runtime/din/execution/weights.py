"""Finds a module's tensors in a checkpoint, under whichever names they were saved."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from din import machine
from din.errors import DinError
from din.execution.checkpoint import Checkpoint, Rows
from din.execution.ranks.cuts import Cut, Cuts

# Experts are one stacked tensor in the model, and one matrix or two for each expert in a checkpoint.
EXPERT_PARTS = {"gate_up_proj": ("gate_proj", "up_proj"), "down_proj": ("down_proj",)}
MIXTRAL_NAMES = {".mlp.": ".block_sparse_moe.", "gate_proj": "w1", "down_proj": "w2", "up_proj": "w3"}


class Weights:
    def __init__(self, checkpoint: Checkpoint, model: Any) -> None:
        self._checkpoint = checkpoint
        self._shapes = {name: tensor.shape for name, tensor in model.state_dict().items()}
        self._prefix = f"{model.base_model_prefix}."
        self._tied: dict[str, str] = model.all_tied_weights_keys

    def stored_rows(self, path: str, cuts: Cuts) -> Rows:
        """What must be fetched of the checkpoint for the module at this path."""
        return {
            stored: cut.ranges if cut and cut.dim == 0 else None
            for name in self._names_under(path)
            for stored, cut in self._pieces(name, cuts.get(name.removeprefix(f"{path}.")))
        }

    def load_into(self, module: nn.Module, path: str, cuts: Cuts) -> None:
        """The module's tensors become views of the checkpoint's files, in the checkpoint's dtype.

        A stack of experts becomes an iterator over their matrices, so that it is never in memory twice.
        """
        machine.return_freed_memory()  # what the download, or the module before, needed for a moment
        for name in self._names_under(path):
            within = name.removeprefix(f"{path}.")
            owner, _, leaf = within.rpartition(".")
            holder, shape = module.get_submodule(owner), self._shapes[name]
            pieces = self._pieces(name, cuts.get(within))
            if pieces[1:]:
                each = len(pieces) // shape[0]
                parts = [self._read(*piece, (shape[1] // each, shape[2])) for piece in pieces]
                delattr(holder, leaf)
                setattr(holder, leaf, _in_groups(parts, each))
            else:
                tensor = self._read(*pieces[0], shape)
                setattr(holder, leaf, nn.Parameter(tensor, False) if leaf in holder._parameters else tensor)

    def expert_matrices(self, name: str) -> list[list[torch.Tensor]]:
        """For each expert in this stack, views of the parts whose rows make up its matrix."""
        shape, stored = self._shapes[name], self._locate(name)
        if not stored[1:]:
            return [[matrix] for matrix in self._read(stored[0], None, shape)]
        each = len(stored) // shape[0]
        parts = [self._read(part, None, (shape[1] // each, shape[2])) for part in stored]
        return [parts[start : start + each] for start in range(0, len(parts), each)]

    def _names_under(self, path: str) -> list[str]:
        return [name for name in self._shapes if name.startswith(f"{path}.")]

    def _read(self, stored: str, cut: Cut | None, shape: tuple[int, ...]) -> torch.Tensor:
        tensor = self._checkpoint.read(stored)
        if tensor.shape != shape:
            raise DinError(
                f"{stored} of {self._checkpoint.name} has the shape {list(tensor.shape)}, "
                f"but config.json implies {list(shape)}"
            )
        return cut.take(tensor) if cut else tensor

    def _pieces(self, name: str, cut: Cut | None) -> list[tuple[str, Cut | None]]:
        stored = self._locate(name)
        if cut and len(stored) > 1:  # each expert's matrix lacks the first dimension, and is one segment
            cut = Cut(cut.dim - 1, cut.ranges[:1])
        return [(each, cut) for each in stored]

    def _locate(self, name: str) -> list[str]:
        if stored := self._find(name) or self._find(self._tied.get(name, name)):
            return [stored]
        owner, _, leaf = name.rpartition(".")
        if leaf in EXPERT_PARTS:
            experts = range(self._shapes[name][0])
            parts = [self._find(f"{owner}.{i}.{part}.weight") for i in experts for part in EXPERT_PARTS[leaf]]
            if all(parts):
                return [part for part in parts if part]
        raise DinError(f"{self._checkpoint.name} lacks the tensor {name}, which config.json implies")

    def _find(self, name: str) -> str | None:
        bare = name.removeprefix(self._prefix)  # GPT-2 is saved without its head's prefix
        mixtral = name
        for ours, theirs in MIXTRAL_NAMES.items():
            mixtral = mixtral.replace(ours, theirs)
        # A multimodal checkpoint, such as Gemma 3's, nests its language model.
        spellings = (name, bare, f"language_model.{name}", f"model.language_model.{bare}", mixtral)
        return next((spelling for spelling in spellings if spelling in self._checkpoint.files), None)


def _in_groups(parts: list[torch.Tensor], size: int) -> Iterator[torch.Tensor]:
    """Each group joined, and valid until the next. New buffers would leave holes between the packed ones."""
    buffer = parts[0].new_empty(size * len(parts[0]), parts[0].shape[1])
    for start in range(0, len(parts), size):
        yield torch.cat(parts[start : start + size], out=buffer) if size > 1 else parts[start]
