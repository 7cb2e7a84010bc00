"""One stream with and without a draft, on a model split between an edge and a cloud that have a core each.

Two such networks run on the same cores, and take turns at each prompt.
"""

import argparse
import sys
import time
from typing import NamedTuple

import openai

from benchmarks.compare import download
from benchmarks.wan import Wan
from din.bench.client import Endpoint
from din.bench.pinned import first_cores

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
DRAFT = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = [
    "Explain how a refrigerator keeps food cold.",
    "Plan a weekend in Rome for two people on a small budget.",
    "Write a Python function that checks whether a number is prime.",
    "Write a thank-you note to a neighbour who watered my plants.",
    "What are the pros and cons of working from home?",
    "A train travels 180 km in 2 hours. How long does it need for 450 km? Show your steps.",
    "What caused the First World War?",
    "Write a short poem about autumn.",
]
WARM_UP = "Tell me about the Moon."


class Timing(NamedTuple):
    text: str
    tokens: int  # after the first
    seconds: float  # of those
    first_token_seconds: float


def ask(url: str, prompt: str, tokens: int, temperature: float) -> Timing:
    with openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0) as client:
        began, text, arrivals = time.perf_counter(), "", []
        for chunk in client.chat.completions.create(
            model="",
            messages=[{"role": "user", "content": prompt}],
            max_tokens=tokens,
            temperature=temperature,
            seed=0,
            stream=True,
            stream_options={"include_usage": True},
        ):
            if chunk.choices and (piece := chunk.choices[0].delta.content):
                text += piece
                arrivals.append(time.perf_counter())
    return Timing(
        text, chunk.usage.completion_tokens - 1, time.perf_counter() - arrivals[0], arrivals[0] - began
    )


def start(wan: Wan, arguments: argparse.Namespace, *draft: str) -> tuple[str, str]:
    """Returns its URL, and the edge's layers."""
    cores, edge, cloud = first_cores(2), wan.add_site(), wan.add_site()
    near, far, link = edge.add_machine(), cloud.add_machine(), wan.link(edge, cloud)
    options = ["--machines", 2, "--stages", 2, "--quantize", arguments.quantize, *draft]
    on_edge = ["--site", "edge", "--device", "cpu", "--memory", arguments.edge_memory]
    on_cloud = ["--site", "cloud", "--device", "cpu", "--memory", arguments.cloud_memory]
    first = wan.serve(near, download(arguments.model), *options, *on_edge, processors=cores[0])
    wan.join(far, *on_cloud, processors=cores[1])
    url = wan.await_serving()
    link.set(round_trip_ms=arguments.round_trip_ms)
    return url, first.await_line("^Holding (.*)")[1]


def compare(plain: str, drafted: str, arguments: argparse.Namespace) -> None:
    timings: dict[str, list[Timing]] = {plain: [], drafted: []}
    for url in timings:
        ask(url, WARM_UP, 12, arguments.temperature)
    print(f"| Prompt | Tokens | Without | With a draft | Ratio |\n| --- |{' ---: |' * 4}")
    for number, prompt in enumerate(PROMPTS[: arguments.prompts]):
        for url in list(timings)[:: -1 if number % 2 else 1]:
            timings[url].append(ask(url, prompt, arguments.tokens, arguments.temperature))
        if timings[plain][-1].text != timings[drafted][-1].text:
            sys.exit(f"the draft changed the answer to {prompt!r}")
        show(prompt, timings[plain][-1:], timings[drafted][-1:])
    show("All (target 2x)", *timings.values())
    without, with_draft = (sum(t.seconds + t.first_token_seconds for t in each) for each in timings.values())
    right, guesses = (Endpoint(drafted).metric(f"din_{name}_total") for name in ("right_guesses", "guesses"))
    print(f"\nTokens a second after the first. With the prompts, the ratio is {without / with_draft:.2f}.")
    print(f"Of {guesses:.0f} guesses, {right:.0f} were right. All answers are the same with and without.")


def show(name: str, plain: list[Timing], drafted: list[Timing]) -> None:
    tokens = sum(each.tokens for each in plain)
    slow, fast = (tokens / sum(each.seconds for each in side) for side in (plain, drafted))
    print(f"| {name} | {tokens} | {slow:.1f} | {fast:.1f} | {fast / slow:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--draft", default=DRAFT)
    parser.add_argument("--quantize", default="none", help="for the large model, in both networks")
    parser.add_argument("--edge-memory", default="2700Mi", help="which decides how many layers the edge has")
    parser.add_argument("--cloud-memory", default="6Gi")
    parser.add_argument("--round-trip-ms", type=float, default=50)
    parser.add_argument("--temperature", type=float, default=0)
    parser.add_argument("--tokens", type=int, default=72, help="at most, in each answer")
    parser.add_argument("--prompts", type=int, default=len(PROMPTS))
    arguments = parser.parse_args()
    with Wan() as one, Wan() as other:
        plain, layers = start(one, arguments)
        drafted, same_layers = start(other, arguments, "--draft", str(download(arguments.draft)))
        print(f"The edge holds {layers} without a draft, and {same_layers} with one.\n")
        compare(plain, drafted, arguments)


if __name__ == "__main__":
    main()
