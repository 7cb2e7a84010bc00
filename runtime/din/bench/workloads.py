"""What a server is asked. Prompts are fresh and random, so that no prefix cache helps by chance."""

import random
import re
from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple

from din.bench import texts
from din.bench.client import Body
from din.errors import DinError

# Past the special tokens of most vocabularies, and within the smallest.
PROMPT_TOKENS = range(20, 250)
MAX_CLIENTS, MAX_TOKENS = 4096, 2**20
SHARED_PREFIX = random.choices(PROMPT_TOKENS, k=1024)
# Of a chat's prompt, about this many tokens are its template's.
TEMPLATE_TOKENS = 30


def greedy(prompt: int, output: int) -> Body:
    tokens = random.choices(PROMPT_TOKENS, k=prompt)
    return {"prompt": tokens, "max_tokens": output, "temperature": 0, "ignore_eos": True}


def _sampled(prompt: int, output: int) -> Body:
    return greedy(prompt, output) | {"temperature": 1, "top_p": 0.9}


def _after_prefix(prompt: int, output: int) -> Body:
    body = greedy(prompt - len(SHARED_PREFIX), output)
    return body | {"prompt": SHARED_PREFIX + body["prompt"]}


def _chat(content: str, output: int) -> Body:
    return {"messages": [{"role": "user", "content": content}], "max_tokens": output, "temperature": 0}


def _random_chat(prompt: int, output: int) -> Body:
    words = random.choices(texts.WORDS, k=max(1, prompt - TEMPLATE_TOKENS))
    return _chat(" ".join(words), output) | {"ignore_eos": True}


# Each client sends its requests one after another, the first after this many seconds.
Script = list[tuple[float, list[Body]]]


class Workload(NamedTuple):
    """Clients that start together, with one request each."""

    clients: int
    prompt: int
    output: int
    body: Callable[[int, int], Body] = greedy

    def script(self) -> Script:
        return [(0, [self.body(self.prompt, self.output)]) for _ in range(self.clients)]


class Arrivals(NamedTuple):
    """Poisson arrivals of mixed lengths. Their times and lengths are the same in every run."""

    requests: int
    per_second: float

    def script(self) -> Script:
        draws = random.Random(0)
        delays = list(accumulate(draws.expovariate(self.per_second) for _ in range(self.requests)))
        sizes = ((int(2 ** draws.uniform(5, 10)), int(2 ** draws.uniform(4, 7))) for _ in delays)
        return [(delay, [greedy(*size)]) for delay, size in zip(delays, sizes, strict=True)]


class Conversation(NamedTuple):
    """One client with real prompts, whose answers end where the model ends them."""

    prompts: tuple[str, ...]
    output: int

    def script(self) -> Script:
        tagged = (f"Request {random.randrange(10**6)}.\n{prompt}" for prompt in self.prompts)
        return [(0, [_chat(prompt, self.output) for prompt in tagged])]


AnyWorkload = Workload | Arrivals | Conversation

USUAL = {
    "single": Workload(1, 32, 96),
    "batch": Workload(16, 32, 96),
    "prefill": Workload(1, 1024, 1),
    "long": Workload(4, 1024, 64),
}
WORKLOADS: dict[str, AnyWorkload] = {
    **USUAL,
    "context": Workload(1, 7000, 16),
    "crowd": Workload(128, 32, 32),
    "sampled": Workload(16, 32, 96, _sampled),
    "chat": Workload(16, 32, 96, _random_chat),
    "prefix": Workload(1, len(SHARED_PREFIX) + 16, 1, _after_prefix),
    "arrivals": Arrivals(30, 1.0),
    "editing": Conversation(texts.EDITING, 256),
    "writing": Conversation(texts.WRITING, 96),
}


def parse_workload(text: str) -> AnyWorkload:
    if text in WORKLOADS:
        return WORKLOADS[text]
    if match := re.fullmatch(r"(\d{1,9})x(\d{1,9})\+(\d{1,9})", text):
        clients, prompt, output = map(int, match.groups())
        if not (0 < clients <= MAX_CLIENTS and prompt and output and prompt + output <= MAX_TOKENS):
            raise DinError(f"{text} must have 1 to {MAX_CLIENTS} clients, and 1 to {MAX_TOKENS} tokens")
        return Workload(clients, prompt, output)
    raise DinError(
        f"{text!r} is neither CLIENTSxPROMPT+OUTPUT, such as 8x512+64, nor one of {', '.join(WORKLOADS)}"
    )
