"""`din bench cascade` on SmolLM2-135M and 360M. It measures no time, so the machine may be busy.

The questions in cascade.jsonl were written by a model, and their answers are model-labelled.
"""

import math
from pathlib import Path
from statistics import fmean

from din.access.cascade.confidence import confidence
from din.bench.cascade.quality import at_threshold
from din.bench.cascade.run import Comparison
from din.bench.client import Endpoint
from din.bench.figures import print_table
from din.bench.processes import Din

ROOT = Path(__file__).parents[1]
WINDOWS = (4, 8, 16, 32)
MEASURES = {
    "geometric mean": confidence,
    "mean": lambda likeliest, window: fmean(map(math.exp, likeliest[:window])),
    "least": lambda likeliest, window: math.exp(min(likeliest[:window])),
}


def gain(trials, measure, window) -> str:
    """In points of quality over passing on at random, averaged over all shares."""
    judged = [each._replace(confidence=measure(each.likeliest, window)) for each in trials]
    points = (at_threshold(judged, each.confidence) for each in judged)
    return f"{100 * fmean(each.quality - each.at_random for each in points):.1f}"


def serving(size: str, *options: str, memory: str = "2Gi") -> Din:
    """Two servers share the cores, so a thread that spins for its fellow would hold up the other's."""
    model, patient = f"HuggingFaceTB/SmolLM2-{size}-Instruct", {"OMP_WAIT_POLICY": "PASSIVE"}
    return Din("serve", model, "--port=0", "--stages=1", f"--memory={memory}", *options, environment=patient)


if __name__ == "__main__":
    with serving("135M") as small, serving("360M") as large:
        endpoints = (Endpoint(f"{server.await_serving()}/v1") for server in (small, large))
        comparison = Comparison(*endpoints, max_tokens=32, clients=16)
        trials = comparison.run(ROOT / "benchmarks/cascade.jsonl", ROOT / "docs/cascade.png")
    rows = ([name, *(gain(trials, each, window) for window in WINDOWS)] for name, each in MEASURES.items())
    print_table(["Measure, by window", *map(str, WINDOWS)], rows)
