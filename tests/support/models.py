"""Small random checkpoints, made with transformers, and what transformers generates from them."""

import random
import re

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

VOCABULARY = 301
CONTEXT = 512
BOS, EOS = 1, 2
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEMPLATE = (
    "t1 {% for message in messages %}"
    "{% if message.name == 'nobody' %}{{ raise_exception('nobody may not speak') }}{% endif %}"
    "t3 {{ message.content }} t4 {% endfor %}{% if add_generation_prompt %}t5{% endif %}"
)

COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 48,
    "num_hidden_layers": 4,
    "num_attention_heads": 6,
    "max_position_embeddings": CONTEXT,
    "bos_token_id": BOS,
    "eos_token_id": EOS,
    "pad_token_id": 0,
    "initializer_range": 0.15,
}
GROUPED = {"num_key_value_heads": 2, "intermediate_size": 80}
EVERY_OTHER = {"sliding_window": 40, "layer_types": ["sliding_attention", "full_attention"] * 2}
ARCHITECTURES = {
    "llama": GROUPED | {"tie_word_embeddings": True},
    "mistral": GROUPED | {"sliding_window": 24, "head_dim": 16},
    "qwen2": GROUPED | {"use_sliding_window": True, "sliding_window": 33, "max_window_layers": 2},
    "qwen3": GROUPED | {"head_dim": 40},
    "qwen3_moe": GROUPED
    | {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 24, "mlp_only_layers": [1]},
    "gemma3_text": GROUPED | EVERY_OTHER | {"head_dim": 16, "num_key_value_heads": 1},
    "phi3": GROUPED | {"partial_rotary_factor": 0.5, "sliding_window": 50},
    "gpt2": {"scale_attn_by_inverse_layer_idx": True},
}
# Given to any other architecture that has such a setting.
SMALL = GROUPED | {
    "head_dim": 8,
    "sliding_window": 20,
    "attn_logit_softcapping": 2.0,
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.5,
    "logits_scaling": 2.0,
    "moe_intermediate_size": 24,
    "shared_expert_intermediate_size": 24,
    "num_experts": 4,
    "num_local_experts": 4,
    "n_routed_experts": 4,
    "num_experts_per_tok": 2,
}


def make_checkpoint(folder, kind, seed=0, shard_size="1GB", **changes):
    declared = AutoConfig.for_model(kind).to_dict()
    special = ARCHITECTURES.get(kind) or {name: value for name, value in SMALL.items() if name in declared}
    settings = COMMON | special | changes
    torch.manual_seed(seed)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **settings))
    save_checkpoint(model, folder, shard_size)
    return folder


def save_checkpoint(model, folder, shard_size="1GB"):
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.ndim == 1:  # norms and biases start as ones and zeros, which would hide mistakes
                parameter += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder, max_shard_size=shard_size)
    # Token n is the word "tn", so that a text gives its tokens away.
    words = Tokenizer(models.WordLevel({f"t{n}": n for n in range(VOCABULARY)}, unk_token="t0"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    PreTrainedTokenizerFast(tokenizer_object=words, chat_template=TEMPLATE).save_pretrained(folder)


def load_reference(folder):
    return AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    ).eval()


def greedy(reference, prompt, count):
    reference.generation_config.eos_token_id = None
    ids = torch.tensor([prompt])
    output = reference.generate(
        ids, attention_mask=torch.ones_like(ids), max_new_tokens=count, do_sample=False
    )
    return output[0, len(prompt) :].tolist()


def random_prompt(length, seed=0):
    return random.Random(f"{length}/{seed}").choices(range(6, VOCABULARY), k=length)


def tokens_of(text):
    return [int(number) for number in re.findall(r"t(\d+)", text)]
