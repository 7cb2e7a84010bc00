"""What each of the API's features costs in tokens a second, for one stream and for sixteen."""

import statistics
from itertools import product

from benchmarks.compare import download, serving
from din.bench.client import Body
from din.bench.figures import print_table
from din.bench.timing import run_round
from din.bench.workloads import Workload, greedy

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROUNDS = 3
# It cannot be finished within an answer, so that all are of one length.
_WORDS = {"type": "array", "items": {"type": "string", "maxLength": 40}, "minItems": 200}
FEATURES: dict[str, Body] = {
    "none": {},
    "logprobs, with 20 alternatives": {"logprobs": 20},
    "the same for the prompt too": {"logprobs": 20, "echo": True},
    "three penalties": {"presence_penalty": 0.5, "frequency_penalty": 0.5, "repetition_penalty": 1.1},
    "a JSON schema": {
        "ignore_eos": False,
        "response_format": {"type": "json_schema", "json_schema": {"schema": _WORDS}},
    },
}


def main() -> None:
    download(MODEL)
    rates: dict[tuple[str, int], list[float]] = {}
    with serving("din-split", MODEL) as (_, endpoint, _):
        for _, clients, (name, fields) in product(range(ROUNDS), (1, 16), FEATURES.items()):
            workload = Workload(clients, 32, 64, lambda *size, fields=fields: greedy(*size) | fields)
            rates.setdefault((name, clients), []).append(run_round(endpoint, workload).tokens_per_second)
    rows = [[name, *(f"{statistics.median(rates[name, n]):.1f}" for n in (1, 16))] for name in FEATURES]
    print_table(["Feature", "One stream", "16 streams"], rows)


if __name__ == "__main__":
    main()
