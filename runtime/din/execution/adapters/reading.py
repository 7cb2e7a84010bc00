"""Checks a PEFT folder against a model, and turns it into the pieces that executors take."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from din.errors import DinError
from din.execution.adapters.config import LoraConfig, read_config
from din.execution.adapters.targets import Target, find_targets
from din.execution.architecture import Architecture
from din.planner.profile import ModelProfile
from din.spec.quantity import format_memory
from din.transport.din_pb2 import AdapterPiece
from din.transport.peft import CONFIG_FILE, WEIGHTS_FILE, path_of, tensor_name

PICKLE_FILE = "adapter_model.bin"
FLOATS = ("F32", "BF16", "F16")
# Where the language model's own `model.` may lie in a multimodal checkpoint, such as Gemma 3's.
NESTS = ("model.language_model.", "language_model.model.")
# What lies beside it. PEFT adapts that too, but no text passes through it.
VISION = re.compile(r"(model\.)?(vision_tower|multi_modal_projector)\.")


def read_adapter(architecture: Architecture, profile: ModelProfile, folder: Path) -> Iterator[AdapterPiece]:
    """One projection at a time, in the order of the layers. Names and shapes are all checked first."""
    try:
        config = read_config(folder)
        with _open_weights(folder) as tensors:
            names = sorted(tensors.keys())
            chosen = _choose(config, find_targets(architecture), names)
            ranks = config.ranks(list(chosen))
            _check_shapes(tensors, ranks, chosen, profile.adapter_room)
            scales, dtype = config.scales(ranks), getattr(torch, profile.dtype)
            for path, target in chosen.items():
                a = _read(tensors, tensor_name(path, "A"), 1, dtype)
                b = _read(tensors, tensor_name(path, "B"), scales[path], dtype)
                yield AdapterPiece(
                    layer=target.layer, path=target.within, a=a.numpy().tobytes(), b=b.numpy().tobytes()
                )
    except SafetensorError as error:
        raise DinError(f"{WEIGHTS_FILE} is truncated or damaged: {error}") from None
    except OSError as error:
        raise DinError(f"cannot read the adapter: {error}") from None


def _open_weights(folder: Path) -> Any:
    if (folder / WEIGHTS_FILE).is_file():
        # A mapped file that is overwritten meanwhile would end the process.
        return safe_open(folder / WEIGHTS_FILE, framework="pt", backend="pread")
    if (folder / PICKLE_FILE).exists():
        raise DinError(f"{PICKLE_FILE} is a pickle, which is never loaded; save it as {WEIGHTS_FILE}")
    raise DinError(f"there is no {WEIGHTS_FILE} in {folder}")


def _choose(config: LoraConfig, targets: dict[str, Target], names: list[str]) -> dict[str, Target]:
    """By their paths in the file. PEFT would pass over a tensor too many or too few."""
    paths = {name: path_of(name) or "" for name in names}
    if nest := next((each for each in NESTS for path in paths.values() if path.startswith(each)), None):
        targets = {nest + path.removeprefix("model."): target for path, target in targets.items()}
        paths = {name: path for name, path in paths.items() if not VISION.match(path)}
    for name, path in paths.items():
        if path not in targets:
            raise DinError(f"{WEIGHTS_FILE} has {name!r:.200}, {_why_not(name)}")
    if not paths:
        raise DinError(f"{WEIGHTS_FILE} has no tensors")
    # With no target_modules PEFT has a list for each architecture, and the tensors are what it chose.
    present = set(paths.values())
    layers = {path: target.layer for path, target in targets.items()}
    wanted = config.choose(layers) if config.target_modules else present
    chosen = {path: target for path, target in targets.items() if path in wanted}
    if surplus := present - chosen.keys():
        raise DinError(f"{WEIGHTS_FILE} adapts {min(surplus)}, which {CONFIG_FILE} does not target")
    for name in (tensor_name(path, factor) for path in chosen for factor in ("A", "B")):
        if name not in paths:
            raise DinError(f"{WEIGHTS_FILE} lacks {name}, which {CONFIG_FILE} implies for this model")
    return chosen


def _why_not(name: str) -> str:
    if re.search(r"\.(lm_head|embed_\w+|wte|wpe)\.", name):
        return "but adapting the embeddings or the head is not supported"
    if ".experts." in name:
        return "but adapting experts is not supported"
    if path_of(name):
        return "but the model has no such projection; was it made for another model?"
    return "which is not a factor of plain LoRA"


def _check_shapes(tensors: Any, ranks: dict[str, int], chosen: dict[str, Target], room: int) -> None:
    size = 0
    for path, target in chosen.items():
        rank = ranks[path]
        size += torch.float32.itemsize * rank * (target.inputs + target.outputs)
        for name, shape in (
            (tensor_name(path, "A"), [rank, target.inputs]),
            (tensor_name(path, "B"), [target.outputs, rank]),
        ):
            found = tensors.get_slice(name)
            if found.get_shape() != shape:
                raise DinError(
                    f"{name} has the shape {found.get_shape()}, but this model and rank {rank} need {shape}"
                )
            if found.get_dtype() not in FLOATS:
                raise DinError(f"{name} is {found.get_dtype()}, and must be one of {', '.join(FLOATS)}")
    if size > room:
        raise DinError(f"the adapter takes {format_memory(size)}, and the limit is {format_memory(room)}")


def _read(tensors: Any, name: str, scale: float, dtype: torch.dtype) -> Tensor:
    values: Tensor = tensors.get_tensor(name).float() * scale
    if not values.to(dtype).isfinite().all():
        raise DinError(f"{name} has a NaN, or a number that is too large for {dtype}")
    return values
