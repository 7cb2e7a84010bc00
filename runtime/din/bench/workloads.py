"""Times any OpenAI-compatible server.

Prompts are fresh random token ids, so that no prefix cache helps. The client parses as little as it can,
because it shares the cores with the server.
"""

import json
import random
import statistics
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple
from urllib.error import HTTPError

from din.errors import DinError

OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))
# Past the special tokens of most vocabularies, and within the smallest.
PROMPT_TOKENS = range(20, 250)


class Workload(NamedTuple):
    clients: int
    prompt: int
    output: int

    @property
    def counted_tokens(self) -> int:
        return self.clients * (self.prompt if self.output == 1 else self.output)


WORKLOADS = {
    "single": Workload(1, 32, 96),
    "batch": Workload(16, 32, 96),
    "prefill": Workload(1, 1024, 1),
    "long": Workload(4, 1024, 64),
}


def is_healthy(url: str) -> bool:
    try:
        OPENER.open(f"{url}/health", timeout=5).close()
    except OSError:
        return False
    return True


def complete(url: str, prompt: int, output: int) -> None:
    body = {
        "prompt": random.choices(PROMPT_TOKENS, k=prompt),
        "max_tokens": output,
        "temperature": 0,
        "ignore_eos": True,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    request = urllib.request.Request(
        f"{url}/v1/completions", json.dumps(body).encode(), {"Content-Type": "application/json"}
    )
    try:
        with OPENER.open(request, timeout=600) as reply:
            events = [line for line in reply if line.startswith(b"data: {")]
    except HTTPError as error:
        raise DinError(f"{url} answered {error.code}: {error.read().decode(errors='replace')}") from None
    last = json.loads(events[-1].removeprefix(b"data: "))
    if last.get("usage", {}).get("completion_tokens") != output:
        raise DinError(f"{url} was asked for {output} tokens, and its answer ended with {last}")


def tokens_per_second(url: str, workload: Workload, rounds: int) -> float:
    """The median round's."""
    seconds = []
    for _ in range(rounds):
        began = time.perf_counter()
        with ThreadPoolExecutor(workload.clients) as clients:
            runs = [
                clients.submit(complete, url, workload.prompt, workload.output)
                for _ in range(workload.clients)
            ]
        seconds.append(time.perf_counter() - began)
        for run in runs:
            run.result()
    return workload.counted_tokens / statistics.median(seconds)
