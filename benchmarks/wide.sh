#!/usr/bin/env bash
# The split servers on other models and other loads than the headline's, one round each.
set -euo pipefail
cd "$(dirname "$0")/.."
compare() { echo "== $*"; .venv/bin/python -m benchmarks.compare --rounds 1 "$@"; }

CONTEXT=7168 compare --servers din-split vllm-split llama-split \
  --workloads batch sampled chat crowd context arrivals --latency
compare --servers din-split din-three
compare --model HuggingFaceTB/SmolLM2-135M-Instruct

# GPT-2's context is 1,024 tokens. llama.cpp is given only SmolLM2.
CONTEXT=1024 compare --model openai-community/gpt2 --servers din-split din-ranks vllm-split \
  --workloads single batch 1x960+1 4x896+64
mixture=$(mktemp -d)
trap 'rm -r "$mixture"' EXIT
.venv/bin/python -m benchmarks.random_mixture "$mixture"
compare --model "$mixture" --servers din-split din-ranks vllm-split

# All four at once would not fit in 24 GB.
for peer in vllm-split llama-split; do
  CONTEXT=1152 compare --model HuggingFaceTB/SmolLM2-1.7B-Instruct --servers din-split din-ranks $peer \
    --workloads single batch prefill
done
