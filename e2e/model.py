"""The models that are served. `python -m e2e.model [--bench]` downloads a real one and prints its folder."""

import sys

from huggingface_hub import snapshot_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LAYERS = 30
BENCH_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
# Random weights, for the tests to which a real model would add only time.
TINY, OTHER_TINY = "tiny/first", "tiny/second"
TINY_LAYERS = 4

if __name__ == "__main__":
    model = BENCH_MODEL if "--bench" in sys.argv else MODEL
    print(
        snapshot_download(
            model, allow_patterns=["*.json", "*.txt", "model.safetensors"], ignore_patterns="*/*"
        )
    )
