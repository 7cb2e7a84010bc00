"""A model as transformers defines it, built without weights, and the parts into which it splits."""

import json
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import nn
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.models.auto.configuration_auto import CONFIG_MAPPING
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING

from din.errors import DinError
from din.execution.attention import ATTENTION_NAME
from din.execution.checkpoint import Checkpoint
from din.execution.experts import is_gated_experts

ATTENTION_LAYER_TYPES = {"full_attention", "sliding_attention"}


@dataclass(frozen=True)
class Architecture:
    """Modules are named by their path in `model`, whose parameters are on the meta device."""

    model: Any
    layers: list[str]
    embeddings: list[str]  # held by the first stage
    head: list[str]  # the final norm and the projection to logits, held by the last stage

    @property
    def config(self) -> Any:
        return self.model.config

    @property
    def heads(self) -> int:
        return int(self.config.num_attention_heads)

    @property
    def kv_heads(self) -> int:
        return int(getattr(self.config, "num_key_value_heads", None) or self.heads)

    @property
    def head_dim(self) -> int:
        return int(getattr(self.config, "head_dim", None) or self.config.hidden_size // self.heads)

    @property
    def context(self) -> int:
        rope = getattr(self.config, "rope_parameters", None) or {}
        # Past its original length LongRoPE changes every position's rotation, which spoils cached keys.
        if rope.get("rope_type") == "longrope":
            return int(rope["original_max_position_embeddings"])
        return int(self.config.max_position_embeddings)

    def parameter_count(self, path: str) -> int:
        return sum(parameter.numel() for parameter in self.model.get_submodule(path).parameters())

    def window(self, layer: int) -> int:
        """How many tokens this layer's attention looks back over, itself included; 0 for all."""
        kinds = getattr(self.config, "layer_types", None)
        # A key in config.json that the architecture does not declare has no effect in transformers.
        slides = (
            kinds[layer] == "sliding_attention" if kinds else hasattr(type(self.config), "sliding_window")
        )
        return int(self.config.sliding_window or 0) if slides else 0


def read_architecture(checkpoint: Checkpoint) -> Architecture:
    """Refuses, by name, whatever is not a stack of causal attention layers."""
    config = _read_config(checkpoint)

    def refuse_if(unsupported: object, reason: str) -> None:
        if unsupported:
            raise DinError(f"{checkpoint.name} ({config.model_type}) is not supported: {reason}")

    refuse_if(getattr(config, "is_encoder_decoder", False), "it is an encoder-decoder model")
    refuse_if(getattr(config, "quantization_config", None), "its weights are quantized")
    dtype, config = config.dtype, config.get_text_config()
    refuse_if(type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING, "it is not a causal language model")
    model_class: Any = MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
    is_encoder = not getattr(config, "is_decoder", True) or getattr(
        config, "use_bidirectional_attention", False
    )
    refuse_if(is_encoder, "it is an encoder")
    others = set(getattr(config, "layer_types", None) or ()) - ATTENTION_LAYER_TYPES
    refuse_if(others, f"it has state-space or other special layers ({', '.join(sorted(others))})")
    refuse_if(getattr(config, "kv_lora_rank", None), "it uses latent attention")
    refuse_if(getattr(config, "num_kv_shared_layers", None), "its layers share their keys and values")
    refuse_if(not model_class._supports_attention_backend, "transformers cannot replace its attention")

    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(
            config, dtype=torch.float32, attn_implementation=ATTENTION_NAME
        ).eval()
    model.config.dtype = dtype
    architecture = _find_parts(model)
    refuse_if(not architecture.layers, "it has no single stack of layers")
    refuse_if(len(architecture.head) > 2, f"it has {', '.join(architecture.head)} outside its layers")
    for name, module in model.named_modules():
        own = dict(module.named_parameters(recurse=False))
        refuse_if("sinks" in own, "it uses attention sinks")
        stacked = any(parameter.ndim > 2 for parameter in own.values())
        refuse_if(stacked and not is_gated_experts(module), f"{name} is a {type(module).__name__}")
    return architecture


def _read_config(checkpoint: Checkpoint) -> Any:
    transformers.logging.set_verbosity_error()
    try:
        kind = json.loads((checkpoint.folder / "config.json").read_bytes())["model_type"]
        if kind in CONFIG_MAPPING:
            return AutoConfig.from_pretrained(checkpoint.folder, trust_remote_code=False)
    except Exception as error:  # each architecture checks its config in its own way
        raise DinError(f"config.json of {checkpoint.name} is not valid: {error!r}") from None
    raise DinError(
        f"{checkpoint.name} ({kind}) is not supported: transformers {transformers.__version__} does not "
        "know this architecture, and a model's own code is never run"
    )


def _find_parts(model: Any) -> Architecture:
    stacks = [
        f"{model.base_model_prefix}.{name}."
        for name, module in model.base_model.named_children()
        if isinstance(module, nn.ModuleList) and len(module) == model.config.num_hidden_layers
    ]
    if len(stacks) != 1:
        return Architecture(model, [], [], [])
    owners = dict.fromkeys(
        name.rpartition(".")[0]
        for name, _ in model.named_parameters(remove_duplicate=False)
        if not name.startswith(stacks[0])
    )
    embeddings = [name for name in owners if isinstance(model.get_submodule(name), nn.Embedding)]
    return Architecture(
        model,
        layers=[f"{stacks[0]}{index}" for index in range(model.config.num_hidden_layers)],
        embeddings=embeddings,
        head=[name for name in owners if name not in embeddings],
    )
