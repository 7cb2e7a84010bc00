"""Finds a module's tensors in a checkpoint, under whichever names they were saved."""

from typing import Any

import torch
from torch import nn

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
        """The module's tensors become views of the checkpoint's files, in the checkpoint's dtype."""
        for name in self._names_under(path):
            within = name.removeprefix(f"{path}.")
            owner, _, leaf = within.rpartition(".")
            tensor, holder = self._read(name, cuts.get(within)), module.get_submodule(owner)
            setattr(holder, leaf, nn.Parameter(tensor, False) if leaf in holder._parameters else tensor)

    def _names_under(self, path: str) -> list[str]:
        return [name for name in self._shapes if name.startswith(f"{path}.")]

    def _read(self, name: str, cut: Cut | None) -> torch.Tensor:
        shape, pieces = self._shapes[name], self._pieces(name, cut)
        stacked = len(pieces) > 1
        wanted = (shape[0] * shape[1] // len(pieces), shape[2]) if stacked else shape
        parts = []
        for stored, part_cut in pieces:
            part = self._checkpoint.read(stored)
            if part.shape != wanted:
                raise DinError(
                    f"{stored} of {self._checkpoint.name} has the shape {list(part.shape)}, "
                    f"but config.json implies {list(wanted)}"
                )
            parts.append(part_cut.take(part) if part_cut else part)
        return torch.cat(parts).unflatten(0, (shape[0], -1)) if stacked else parts[0]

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
