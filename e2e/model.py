"""The models that are served. `python -m e2e.model [--bench | --core]` downloads the real ones."""

import sys

from din.execution.checkpoint import DESCRIPTIVE_FILES, SINGLE_FILE
from din.execution.hub_client import download_files

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LAYERS = 30
LARGE_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
BENCH_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
# Random weights, for the tests to which a real model would add only time.
TINY, OTHER_TINY = "tiny/first", "tiny/second"
TINY_LAYERS = 4


def folder_of(model, download=False):
    return download_files(model, [*DESCRIPTIVE_FILES, SINGLE_FILE], offline=not download)


if __name__ == "__main__":
    further = [] if "--core" in sys.argv else [BENCH_MODEL if "--bench" in sys.argv else LARGE_MODEL]
    for name in [MODEL, *further]:
        folder_of(name, download=True)
