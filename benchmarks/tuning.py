"""A fine-tuning job with the defaults: what it learns, its speed beside PEFT, and what it costs serving."""

import argparse
import json
import random
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import openai
import torch
from openai.types.fine_tuning import FineTuningJob
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from benchmarks.compare import download
from din.access.tokenizer import Tokenizer
from din.access.tuning.examples import to_example
from din.bench.figures import print_table
from din.bench.pinned import await_quiet, first_cores, on, start
from din.scheduling.tuning.course import MAX_GRADIENT_NORM, Recipe
from examples.orders import orders
from tests.support.tuning import padded

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DATA = Path(__file__).parents[1] / "examples" / "orders.jsonl"
SEEN = 100
ANSWER_TOKENS = 32
POLL_SECONDS = 0.5
# The mean seconds from one answer to the next request. Sparse ones find the job at full speed.
CLIENTS = {"one after another": 0.0, "sparse": 1.5}


class Tuned:
    def __init__(self, url: str, model: str) -> None:
        self._client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)
        self._jobs, self._model = self._client.fine_tuning.jobs, model
        self._file = self._client.files.create(file=DATA, purpose="fine-tune").id

    def ask(self, prompt: str, model: str | None = None, ignore_eos: bool = False) -> str:
        reply = self._client.chat.completions.create(
            model=model or self._model,
            messages=[{"role": "user", "content": prompt}],
            max_tokens=ANSWER_TOKENS,
            temperature=0,
            extra_body={"ignore_eos": ignore_eos},
        )
        return reply.choices[0].message.content or ""

    def right(self, unseen: dict[str, str], model: str | None = None) -> str:
        return f"{sum(self.ask(prompt, model) == answer for prompt, answer in unseen.items())}/{len(unseen)}"

    def tune(self, name: str) -> float:
        """Tokens a second, from the job's creation until its adapter is served."""
        began = time.perf_counter()
        job = self._jobs.create(model=self._model, training_file=self._file, suffix=name)
        while (job := self._look(job)).status != "succeeded":
            pass
        return (job.trained_tokens or 0) / (time.perf_counter() - began)

    @contextmanager
    def long_job(self) -> Iterator[FineTuningJob]:
        job = self._jobs.create(
            model=self._model, training_file=self._file, hyperparameters={"n_epochs": 100}
        )
        while not self.steps(self._look(job)):
            pass
        yield job
        self._jobs.cancel(job.id)
        time.sleep(POLL_SECONDS)

    def steps(self, job: FineTuningJob) -> int:
        events = self._jobs.list_events(job.id, limit=5).data
        return max((dict(each.data or {}).get("step", 0) for each in events), default=0)

    def latencies(self, prompts: list[str], pause: float) -> list[float]:
        chance, seconds = random.Random(0), []
        for prompt in prompts:
            time.sleep(pause * chance.uniform(0.5, 1.5))
            began = time.perf_counter()
            self.ask(prompt, ignore_eos=True)
            seconds.append(time.perf_counter() - began)
        return seconds

    def _look(self, job: FineTuningJob) -> FineTuningJob:
        time.sleep(POLL_SECONDS)
        if (job := self._jobs.retrieve(job.id)).status == "failed":
            raise SystemExit(f"the job failed: {job.error}")
        return job


def serving_row(tuned: Tuned, pause: float, rounds: int, requests: int) -> list[str]:
    """With and without a job in turn, so that a drift of the machine's speed meets both."""
    alone, beside, steps, seconds = [], [], 0, 0.0
    prompts = [prompt for prompt, _ in orders(requests)]
    for _ in range(rounds):
        alone += tuned.latencies(prompts, pause)
        with tuned.long_job() as job:
            before, began = tuned.steps(job), time.perf_counter()
            beside += tuned.latencies(prompts, pause)
            steps, seconds = steps + tuned.steps(job) - before, seconds + time.perf_counter() - began
    without, during = statistics.median(alone), statistics.median(beside)
    times = (f"{1000 * each:.0f}" for each in (without, during))
    return [*times, f"{during / without - 1:+.0%}", f"{60 * steps / seconds:.0f}"]


def peft_rate(model: Path, threads: int) -> float:
    """Of one epoch of the same course, in float32, without loading or saving."""
    torch.set_num_threads(threads)
    recipe, tokenizer = Recipe(), Tokenizer(str(model), model)
    examples = [
        to_example(json.loads(line)["messages"], [], tokenizer) for line in DATA.read_text().splitlines()
    ]
    config = LoraConfig(r=recipe.rank, lora_alpha=recipe.alpha, target_modules="all-linear")
    adapted = get_peft_model(AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32), config)
    trained = [each for each in adapted.parameters() if each.requires_grad]
    optimizer, began = torch.optim.Adam(trained, recipe.learning_rate), time.perf_counter()
    for first in range(0, len(examples), recipe.batch_size):
        adapted(**padded(examples[first : first + recipe.batch_size])).loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, MAX_GRADIENT_NORM)
        optimizer.step()
        optimizer.zero_grad()
    return sum(len(each.tokens) for each in examples) / (time.perf_counter() - began)


def print_training(tuned: Tuned, model: Path, cores: int, count: int) -> None:
    seen = dict(orders(SEEN))
    unseen = dict([each for each in orders(10 * SEEN) if each[0] not in seen][:count])
    before, rate = tuned.right(unseen), tuned.tune("orders")
    theirs = peft_rate(model, cores)  # straight after, since the machine's speed drifts
    rows = [["DIN", f"{rate:.0f}", before, tuned.right(unseen, "orders")], ["PEFT", f"{theirs:.0f}", "", ""]]
    print_table(["Training", "Tokens/s", "Right before", "Right after"], rows)
    print(flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--stages", type=int, default=2)
    parser.add_argument("--unseen", type=int, default=50, help="prompts, on which the rule is tried")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--requests", type=int, default=12, help="in a round")
    parser.add_argument("--only-serving", action="store_true")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "deprecated$")  # as the openai client calls its fine-tuning API
    model, processors = download(options.model), set().union(*first_cores(options.cores))
    with (
        tempfile.TemporaryDirectory() as storage,
        start(str(model), processors, "--stages", options.stages, "--storage", storage) as server,
    ):
        tuned = Tuned(await_quiet(server), str(model))
        if not options.only_serving:
            with on(processors):
                print_training(tuned, model, options.cores, options.unseen)
        rows = []
        for client, pause in CLIENTS.items():
            rows.append([client, *serving_row(tuned, pause, options.rounds, options.requests)])
            print(*rows[-1], file=sys.stderr)
    print_table(["Requests", "P50 alone, ms", "During a job", "Change", "Job's steps a minute"], rows)


if __name__ == "__main__":
    main()
