"""What LoRA adapters cost a model in two stages, beside transformers with PEFT on the same cores."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForCausalLM

from benchmarks.compare import download
from din.bench.client import Endpoint
from din.bench.figures import print_table
from din.bench.pinned import await_quiet, first_cores, on, start
from din.bench.timing import run_round
from din.bench.workloads import Workload, greedy

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
NAMES = ["first", "second", "third", "fourth"]
PLAIN = ""
STREAMS, PROMPT, LONG_PROMPT = 16, 32, 512


class Case(NamedTuple):
    adapters: list[str]  # of each stream
    prompt: int
    output: int


def make_adapters(model: Path, folder: Path, rank: int) -> PeftModel:
    """Random, on every projection. Each is saved under its name."""
    config = LoraConfig(task_type="CAUSAL_LM", r=rank, target_modules="all-linear", init_lora_weights=False)
    base = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    adapted = get_peft_model(base, config, NAMES[0])
    for name in NAMES[1:]:
        adapted.add_adapter(name, config)
    adapted.save_pretrained(folder)
    return adapted.eval()


def din_rate(url: str, case: Case) -> float:
    fields = ({} if name == PLAIN else {"model": name} for name in case.adapters)
    workload = Workload(len(case.adapters), *case[1:], lambda *size: greedy(*size) | next(fields))
    return run_round(Endpoint(url), workload).tokens_per_second


def peft_rate(model: PeftModel, case: Case) -> float:
    ids = torch.tensor([greedy(case.prompt, case.output)["prompt"] for _ in case.adapters])
    lengths = {"min_new_tokens": case.output, "max_new_tokens": case.output}
    names = set(case.adapters)
    mixed = {"adapter_names": case.adapters} if len(names) > 1 else {}  # which is its slower way
    with model.disable_adapter() if names == {PLAIN} else nullcontext():
        began = time.perf_counter()
        model.generate(
            input_ids=ids, attention_mask=torch.ones_like(ids), do_sample=False, **lengths, **mixed
        )
    return len(ids) * (case.prompt if case.output == 1 else case.output) / (time.perf_counter() - began)


def cases(names: list[str], tokens: int) -> list[Case | None]:
    """A lone stream has only one adapter."""
    batch = Case(list(islice(cycle(names), STREAMS)), PROMPT, tokens)
    return (
        [None, batch, None]
        if names[1:]
        else [Case(names, PROMPT, tokens), batch, Case(names, LONG_PROMPT, 1)]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--rank", type=int, default=16)
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    model, processors, rows = download(arguments.model), set().union(*first_cores(2)), []

    def measure(server: str, rate: Callable[[Case], float]) -> None:
        for label, names in {"none": [PLAIN], "one": NAMES[:1], "four": NAMES}.items():
            rate(Case(names, PROMPT, 2))
            cells = [
                f"{statistics.median(rate(case) for _ in range(arguments.rounds)):.1f}" if case else ""
                for case in cases(names, arguments.tokens)
            ]
            rows.append([server, label, *cells])

    with tempfile.TemporaryDirectory() as folder, on(processors):
        torch.set_num_threads(2)
        reference = make_adapters(model, Path(folder), arguments.rank)
        options = [f"--adapter={name}={folder}/{name}" for name in NAMES]
        with start(
            str(model), processors, "--stages", 2, "--storage", f"{folder}/storage", *options
        ) as server:
            measure("DIN, two stages", partial(din_rate, await_quiet(server)))
        measure("transformers and PEFT, float32", partial(peft_rate, reference))
    print("Tokens a second")
    print_table(
        ["Server", "Adapters", "One stream", f"{STREAMS} streams", f"A prompt of {LONG_PROMPT}"], rows
    )


if __name__ == "__main__":
    main()
