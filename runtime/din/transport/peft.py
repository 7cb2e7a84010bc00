"""What a LoRA adapter's files and tensors are called, in the format of the PEFT library."""

import re
from typing import Literal

CONFIG_FILE = "adapter_config.json"
WEIGHTS_FILE = "adapter_model.safetensors"
MAX_RANK = 256

_PREFIX = "base_model.model."
_TENSOR = re.compile(rf"{re.escape(_PREFIX)}(.+)\.lora_[AB]\.weight")


def tensor_name(path: str, factor: Literal["A", "B"]) -> str:
    """For the projection at this path in the model. A is [rank, inputs], and B is [outputs, rank]."""
    return f"{_PREFIX}{path}.lora_{factor}.weight"


def path_of(name: str) -> str | None:
    """The inverse of `tensor_name`. None for any other tensor."""
    return found[1] if (found := _TENSOR.fullmatch(name)) else None
