"""A model as transformers defines it, built without weights, and the parts into which it splits."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
import transformers
from torch import nn
from torch.overrides import TorchFunctionMode
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.models.auto.configuration_auto import CONFIG_MAPPING
from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING

from din.errors import DinError
from din.execution.attention import ATTENTION_NAME
from din.execution.checkpoint import Checkpoint

ATTENTION_LAYER_TYPES = {"full_attention", "sliding_attention"}
# Each is tested against transformers. Others may split without an error and still answer wrongly: one
# attends twice in a layer, another ignores the positions that it is given.
MODEL_TYPES = {
    *("apertus", "arcee", "cohere", "cohere2", "ernie4_5", "exaone4", "gemma", "gemma2", "gemma3_text"),
    *("glm", "glm4", "glm4_moe", "gpt2", "granite", "helium", "hunyuan_v1_dense", "llama", "ministral"),
    *("ministral3", "mistral", "mixtral", "olmo", "olmo2", "olmo3", "olmoe", "phi", "phi3", "qwen2"),
    *("qwen2_moe", "qwen3", "qwen3_moe", "seed_oss", "smollm3", "starcoder2"),
}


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

    @cached_property
    def attention_path(self) -> str:
        """Within a layer."""
        return "self_attn" if hasattr(self.model.get_submodule(self.layers[0]), "self_attn") else "attn"

    @cached_property
    def has_separate_heads(self) -> bool:
        """False where a norm spans the heads, so that none can be computed without the others."""
        attention = self.model.get_submodule(f"{self.layers[0]}.{self.attention_path}")
        norms = (each for name, each in attention.named_parameters() if "norm" in name)
        return all(norm.numel() == self.head_dim for norm in norms)

    def weight_bytes(self, path: str, itemsize: int, quantized: bool) -> int:
        """A quantized matrix has a float32 scale and offset for each row."""
        return sum(
            each.numel() + 8 * each.shape[:-1].numel()
            if quantized and each.ndim > 1
            else each.numel() * itemsize
            for each in self.model.get_submodule(path).parameters()
        )

    def window(self, layer: int) -> int:
        """How many tokens this layer's attention looks back over, itself included; 0 for all."""
        kinds = getattr(self.config, "layer_types", None)
        # A key in config.json that the architecture does not declare has no effect in transformers.
        slides = (
            kinds[layer] == "sliding_attention" if kinds else hasattr(type(self.config), "sliding_window")
        )
        return int(self.config.sliding_window or 0) if slides else 0


class _WithoutArithmetic(TorchFunctionMode):
    """Any arithmetic on the meta device would import torch's compiler. A model does some as it is built."""

    def __torch_function__(self, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function is getattr(nn.init, function.__name__, None):
            return kwargs["tensor"]
        has_values = function in (torch.arange, torch.tensor)  # as a rotation's frequencies do
        return function(*args, **kwargs | ({"device": "cpu"} if has_values else {}))


def read_architecture(checkpoint: Checkpoint) -> Architecture:
    config = _read_config(checkpoint)
    if reason := _why_unsupported(config):
        raise DinError(f"{checkpoint.name} ({config.model_type}) is not supported: {reason}")
    dtype = config.dtype or config.get_text_config().dtype
    with torch.device("meta"), _WithoutArithmetic():
        model = AutoModelForCausalLM.from_config(
            config.get_text_config(), dtype=torch.float32, attn_implementation=ATTENTION_NAME
        ).eval()
    model.config.dtype = dtype
    return _find_parts(model)


def _why_unsupported(config: Any) -> str | None:
    text = config.get_text_config()
    if getattr(config, "is_encoder_decoder", False):
        return "it is an encoder-decoder model"
    if getattr(config, "quantization_config", None):
        return "its weights are quantized"
    if special := set(getattr(text, "layer_types", None) or ()) - ATTENTION_LAYER_TYPES:
        return f"it has state-space or other special layers ({', '.join(sorted(special))})"
    if type(text) in MODEL_FOR_MASKED_LM_MAPPING or getattr(text, "use_bidirectional_attention", False):
        return "it is an encoder"
    if text.model_type not in MODEL_TYPES:
        return f"the supported model types are {', '.join(sorted(MODEL_TYPES))}"
    return None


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
    [stack] = [
        f"{model.base_model_prefix}.{name}."
        for name, module in model.base_model.named_children()
        if isinstance(module, nn.ModuleList) and len(module) == model.config.num_hidden_layers
    ]
    owners = dict.fromkeys(
        name.rpartition(".")[0]
        for name, _ in model.named_parameters(remove_duplicate=False)
        if not name.startswith(stack)
    )
    embeddings = [name for name in owners if isinstance(model.get_submodule(name), nn.Embedding)]
    return Architecture(
        model,
        layers=[f"{stack}{index}" for index in range(model.config.num_hidden_layers)],
        embeddings=embeddings,
        head=[name for name in owners if name not in embeddings],
    )
