"""Finds a module's tensors in a checkpoint, under whichever names they were saved."""

from typing import Any

import torch
from torch import nn

from din.errors import DinError
from din.execution.checkpoint import Checkpoint

# Experts are one stacked tensor in the model, and one matrix or two for each expert in a checkpoint.
EXPERT_PARTS = {"gate_up_proj": ("gate_proj", "up_proj"), "down_proj": ("down_proj",)}
MIXTRAL_NAMES = {".mlp.": ".block_sparse_moe.", "gate_proj": "w1", "down_proj": "w2", "up_proj": "w3"}


class Weights:
    def __init__(self, checkpoint: Checkpoint, model: Any) -> None:
        self._checkpoint = checkpoint
        self._shapes = {name: tensor.shape for name, tensor in model.state_dict().items()}
        self._prefix = f"{model.base_model_prefix}."
        self._tied: dict[str, str] = model.all_tied_weights_keys

    def stored_names(self, path: str) -> list[str]:
        """The checkpoint's names for all the tensors of the module at this path."""
        return [stored for name in self._names_under(path) for stored in self._locate(name)]

    def load_into(self, module: nn.Module, path: str) -> None:
        """The module's tensors become views of the checkpoint's files, in the checkpoint's dtype."""
        state = {name.removeprefix(f"{path}."): self._read(name) for name in self._names_under(path)}
        module.requires_grad_(False).load_state_dict(state, assign=True)

    def _names_under(self, path: str) -> list[str]:
        return [name for name in self._shapes if name.startswith(f"{path}.")]

    def _read(self, name: str) -> torch.Tensor:
        shape = self._shapes[name]
        parts = [self._checkpoint.read(stored) for stored in self._locate(name)]
        tensor = parts[0]
        if len(parts) > 1 and sum(part.numel() for part in parts) == shape.numel():
            tensor = torch.cat(parts).view(shape)
        if tensor.shape != shape:
            raise DinError(
                f"{name} of {self._checkpoint.name} has the shape {list(tensor.shape)}, "
                f"but config.json implies {list(shape)}"
            )
        return tensor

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
