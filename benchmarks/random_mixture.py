"""Writes a Qwen3-MoE with random weights to a folder, for `benchmarks.compare --model FOLDER`."""

import sys

import torch
from transformers import AutoTokenizer, Qwen3MoeConfig, Qwen3MoeForCausalLM

from benchmarks.compare import MODEL

# 590M parameters, of which a token uses 140M.
SIZES = {
    "hidden_size": 1024,
    "num_hidden_layers": 12,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
    "num_experts": 32,
    "num_experts_per_tok": 4,
    "moe_intermediate_size": 384,
    "max_position_embeddings": 8192,
}

if __name__ == "__main__":
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = Qwen3MoeForCausalLM(Qwen3MoeConfig(vocab_size=len(tokenizer), **SIZES))
    model.bfloat16().save_pretrained(sys.argv[1])
    tokenizer.save_pretrained(sys.argv[1])
