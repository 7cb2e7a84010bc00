"""Opens a model and measures it, without reading a weight."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch

from din.execution.adapters.reading import read_adapter
from din.execution.architecture import Architecture, read_architecture
from din.execution.checkpoint import Checkpoint, open_checkpoint
from din.execution.quantized import HEAD_PART_ROWS
from din.execution.weights import Weights
from din.planner.profile import ModelProfile
from din.spec.choices import DType, Quantization
from din.transport.din_pb2 import AdapterPiece
from din.transport.steps import MAX_STEP_SEQUENCES, MAX_STEP_TOKENS

FLOAT32_BYTES = 4


@dataclass(frozen=True)
class Model:
    checkpoint: Checkpoint
    architecture: Architecture
    weights: Weights
    profile: ModelProfile

    def read_adapter(self, folder: Path) -> Iterator[AdapterPiece]:
        return read_adapter(self.architecture, self.profile, folder)


def open_model(
    name: str,
    revision: str | None = None,
    dtype: DType = DType.AUTO,
    quantization: Quantization = Quantization.NONE,
) -> Model:
    checkpoint = open_checkpoint(name, revision)
    architecture = read_architecture(checkpoint)
    weights = Weights(checkpoint, architecture.model)
    for path in (*architecture.embeddings, *architecture.layers, *architecture.head):
        weights.stored_rows(path, {})  # a missing tensor is reported now, before any download
    profile = _measure(architecture, dtype, quantization, checkpoint.identity(), checkpoint.revision)
    return Model(checkpoint, architecture, weights, profile)


def read_profile(
    name: str,
    revision: str | None = None,
    dtype: DType = DType.AUTO,
    quantization: Quantization = Quantization.NONE,
) -> ModelProfile:
    """From config.json alone, for a plan. Its fingerprint is not that of any weights."""
    checkpoint = open_checkpoint(name, revision)
    return _measure(read_architecture(checkpoint), dtype, quantization, b"", checkpoint.revision)


def _measure(
    architecture: Architecture,
    dtype: DType,
    quantization: Quantization,
    identity: bytes,
    revision: str | None,
) -> ModelProfile:
    if dtype == DType.AUTO:
        # Weights trained in float32 need float16's precision more than bfloat16's range.
        dtype = DType.BFLOAT16 if architecture.config.dtype == torch.bfloat16 else DType.FLOAT16
    model, itemsize = architecture.model, getattr(torch, dtype).itemsize

    def size(*paths: str, quantized: bool = quantization is Quantization.INT8) -> int:
        return sum(architecture.weight_bytes(path, itemsize, quantized) for path in paths)

    layer_bytes = tuple(map(size, architecture.layers))
    in_layer = model.get_submodule(architecture.layers[-1]).parameters()
    widest = max(max(parameter.shape) for parameter in in_layer)
    stepping = MAX_STEP_TOKENS * FLOAT32_BYTES * (3 * widest + 8 * model.config.hidden_size)
    sampling = MAX_STEP_SEQUENCES * model.config.vocab_size * (itemsize + FLOAT32_BYTES)
    # While a module is packed, a joined or converted copy of its matrices stands beside it.
    converted = architecture.config.dtype != getattr(torch, dtype)
    unrounded = [size(path, quantized=False) for path in architecture.layers]
    loading = max(*unrounded, size(*architecture.head, quantized=False)) * 2 if converted else max(unrounded)
    if quantization is Quantization.INT8:
        loading = max(
            loading, FLOAT32_BYTES * min(HEAD_PART_ROWS, model.config.vocab_size) * model.config.hidden_size
        )
    attention = size(f"{architecture.layers[0]}.{architecture.attention_path}")
    shared_by_heads = attention if architecture.has_separate_heads else 0
    return ModelProfile(
        fingerprint=hashlib.sha256(identity + f"{dtype} {quantization}".encode()).hexdigest()[:16],
        revision=revision,
        dtype=dtype,
        context=architecture.context,
        vocabulary=model.config.vocab_size,
        layer_bytes=layer_bytes,
        embedding_bytes=size(*architecture.embeddings),
        head_bytes=size(*architecture.head),
        kv_bytes_per_layer=2 * architecture.kv_heads * architecture.head_dim * itemsize,
        boundary_bytes=FLOAT32_BYTES * model.config.hidden_size,
        working_bytes=max(stepping, sampling, loading),
        hidden_size=model.config.hidden_size,
        heads=architecture.heads,
        kv_heads=architecture.kv_heads,
        attention_bytes=shared_by_heads,
        copied_bytes=layer_bytes[0] - shared_by_heads - size(f"{architecture.layers[0]}.mlp"),
        active_share=1 - itemsize * _idle_parameters(model) / sum(unrounded),
        quantization=quantization,
    )


def _idle_parameters(model: torch.nn.Module) -> float:
    """Those of the experts that a token is not routed to."""
    chosen = getattr(model.config, "num_experts_per_tok", 0)
    stacked = (tensor for name, tensor in model.named_parameters() if ".experts." in name)
    return float(sum(tensor.numel() * (1 - chosen / len(tensor)) for tensor in stacked))
