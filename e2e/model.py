"""The model that the suite serves. `python -m e2e.model` downloads it and prints its folder."""

from huggingface_hub import snapshot_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LAYERS = 30

if __name__ == "__main__":
    print(
        snapshot_download(
            MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"], ignore_patterns="*/*"
        )
    )
