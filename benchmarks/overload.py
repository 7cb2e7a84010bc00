"""The front door under load: 1,000 open streams, ten times the rate that it can serve, and bad neighbours."""

import argparse
import asyncio
import json
import re
import resource
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from itertools import pairwise

import uvloop

from benchmarks.compare import download
from din.bench.client import Body
from din.bench.figures import percentile, print_table
from din.bench.processes import Din
from din.bench.workloads import greedy
from din.transport.channels import split_address

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT, OUTPUT = 32, 16
STREAMS, EXCESS, SECONDS = 1000, 10, 60
PEAK_CLIENTS = (16, 64, 256)
PEAK_SECONDS = NEIGHBOUR_SECONDS = 30

Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


@dataclass
class Outcome:
    status: int = 0
    seconds: float = 0.0  # until its status came
    retry_after: bool = False
    body: bytes = b""
    arrivals: list[float] = field(default_factory=list)

    @property
    def whole(self) -> bool:
        return b"[DONE]" in self.body


class Client:
    """Bare sockets, since it shares the server's cores. It reuses connections, as OpenAI's client does."""

    def __init__(self, server: Din) -> None:
        self._address = split_address(server.await_serving().removeprefix("http://"))
        self._idle: list[Connection] = []
        self._processes = server.children()
        [self._scheduler] = [each for each in self._processes if "scheduler" in each.cmdline()]

    async def send(self, method: str, body: bytes) -> Connection:
        reader, writer = self._idle.pop() if self._idle else await asyncio.open_connection(*self._address)
        head = f"{method} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
        writer.write(head.encode() + body)
        return reader, writer

    async def call(self, method: str, body: bytes) -> Outcome:
        outcome, began = Outcome(), time.monotonic()
        reader, writer = await self.send(method, body)
        try:
            head = await reader.readuntil(b"\r\n\r\n")
            outcome.status, outcome.seconds = int(head.split()[1]), time.monotonic() - began
            outcome.retry_after = b"retry-after" in head
            if length := re.search(rb"content-length: (\d+)", head):
                outcome.body = await reader.readexactly(int(length[1]))
            while not length and not outcome.body.endswith(b"\r\n0\r\n\r\n"):
                outcome.body += await reader.read(2**16) or await reader.readexactly(1)
                outcome.arrivals.append(time.monotonic())
        except BaseException:
            writer.close()
            raise
        self._idle.append((reader, writer))
        return outcome

    async def ask(self, body: Body | bytes) -> Outcome:
        return await self.call("POST /v1/completions", body if isinstance(body, bytes) else streamed(body))

    async def metric(self, prefix: str) -> list[float]:
        lines = (await self.call("GET /metrics", b"")).body.decode().splitlines()
        return [float(line.split()[-1]) for line in lines if line.startswith(prefix)]

    def close_idle(self) -> None:
        """Before the server does."""
        while self._idle:
            self._idle.pop()[1].close()

    async def throughput(self, seconds: float) -> float:
        """In requests a second, from the tokens that the stages compute."""
        before, began = min(await self.metric("din_computed_tokens_total")), time.monotonic()
        await asyncio.sleep(seconds)
        tokens = min(await self.metric("din_computed_tokens_total")) - before
        return tokens / (time.monotonic() - began) / (PROMPT + OUTPUT - 1)

    def megabytes(self) -> str:
        """Of the scheduler, and of all the processes."""
        every = sum(each.memory_full_info().pss for each in self._processes)
        return f"{self._scheduler.memory_info().rss / 1e6:.0f}, {every / 1e6:.0f}"


def streamed(body: Body) -> bytes:
    return json.dumps(body | {"stream": True}).encode()


async def cancel(tasks: list[asyncio.Task[object]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    await asyncio.sleep(2)


async def peak_rate(client: Client) -> float:
    async def ask_again_and_again() -> None:
        while True:
            await client.ask(greedy(PROMPT, OUTPUT))

    rates = []
    for clients in PEAK_CLIENTS:
        client.close_idle()
        tasks = [asyncio.create_task(ask_again_and_again()) for _ in range(clients)]
        await asyncio.sleep(5)
        rates.append(await client.throughput(PEAK_SECONDS))
        await cancel(tasks)
    print(
        "Requests a second:",
        ", ".join(f"{r:.1f} from {n} clients" for r, n in zip(rates, PEAK_CLIENTS, strict=True)),
    )
    return max(rates)


async def many_streams(client: Client, peak: float) -> list[str]:
    client.close_idle()
    began, memory = time.monotonic(), []
    answers = asyncio.gather(*(client.ask(greedy(PROMPT, OUTPUT)) for _ in range(STREAMS)))
    while not (await asyncio.wait([answers], timeout=20))[0]:
        memory.append(client.megabytes())
    whole, rate = sum(each.whole for each in answers.result()), STREAMS / (time.monotonic() - began)
    return [f"{STREAMS} streams at once", f"{whole} whole", f"{rate / peak:.0%}", "; ".join(memory)]


async def overload(client: Client, peak: float) -> list[str]:
    client.close_idle()
    tasks: list[asyncio.Task[Outcome]] = []
    began, memory = time.monotonic(), []
    measuring = asyncio.create_task(client.throughput(SECONDS))
    while not measuring.done():
        while len(tasks) < (time.monotonic() - began) * EXCESS * peak:
            tasks.append(asyncio.create_task(client.ask(greedy(PROMPT, OUTPUT))))
        if time.monotonic() - began > 19 * (len(memory) + 1):
            memory.append(await asyncio.to_thread(client.megabytes))
        await asyncio.sleep(0.02)
    outcomes = await asyncio.gather(*tasks)
    statuses = Counter(each.status if each.whole or each.retry_after else "broken" for each in outcomes)
    refusals = [each.seconds for each in outcomes if each.status == 429]
    said = f"{dict(statuses)}; P99 of a 429: {1000 * percentile(refusals, 99):.0f} ms"
    return [
        f"{EXCESS}x the peak rate for {SECONDS} s",
        said,
        f"{measuring.result() / peak:.0%}",
        "; ".join(memory),
    ]


def neighbours(client: Client, context: int) -> dict[str, Callable[[], Awaitable[object]]]:
    async def deaf() -> None:
        body = greedy(64, 1) | {"echo": True, "logprobs": 20, "n": 8, "max_tokens": 64}
        _, writer = await client.send("POST /v1/completions", streamed(body))
        writer.transport.pause_reading()  # type: ignore[attr-defined]
        try:
            await asyncio.Future()
        finally:
            writer.close()

    async def huge_prompts() -> None:
        while True:
            await client.ask(greedy(context - 1, 1))

    def asking(body: Body) -> Callable[[], Awaitable[None]]:
        data = streamed(body)

        async def ask() -> None:
            while True:
                await client.ask(data)

        return ask

    def schema(wanted: Body) -> Body:
        return {
            "prompt": "JSON:",
            "response_format": {"type": "json_schema", "json_schema": {"schema": wanted}},
        }

    return {
        "nobody": asyncio.Future,
        "a client that reads nothing": deaf,
        f"prompts of {context - 1} tokens": huge_prompts,
        "bodies of 8 MiB": asking({"prompt": [1] * (2**23 // 3 - 99)}),
        "schemas that never compile": asking(schema({"type": "integer", "multipleOf": 99_999_989})),
        "schemas with slow masks": asking(schema({"const": "a" * 280_000})),
    }


async def beside(client: Client, name: str, neighbour: Callable[[], Awaitable[object]]) -> list[str]:
    client.close_idle()
    task = asyncio.ensure_future(neighbour())
    await asyncio.sleep(1)
    outcomes, ends = [], time.monotonic() + NEIGHBOUR_SECONDS
    while time.monotonic() < ends:
        outcomes.append(await client.ask(greedy(PROMPT, OUTPUT)))
    await cancel([task])
    gaps = [later - earlier for each in outcomes for earlier, later in pairwise(each.arrivals)]
    figures = max(each.seconds for each in outcomes), percentile(gaps, 50), max(gaps)
    return [name, *(f"{1000 * seconds:.0f} ms" for seconds in figures)]


async def measure(server: Din, parts: list[str]) -> None:
    client = Client(server)
    await client.ask(greedy(PROMPT, OUTPUT))
    if "neighbours" in parts:
        rows = [await beside(client, *each) for each in neighbours(client, 8192).items()]
        print_table(["A short request beside", "Slowest first token", "Median gap", "Longest gap"], rows)
    if "load" in parts:
        peak = await peak_rate(client)
        rows = [await many_streams(client, peak), await overload(client, peak)]
        print_table(["Load", "Answers", "Of peak throughput", "MB every 20 s: scheduler, all"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=["neighbours", "load"], default=["neighbours", "load"])
    parts = parser.parse_args().parts
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    download(MODEL)
    with Din("serve", MODEL, "--stages", 2, "--port", 0) as server:
        uvloop.run(measure(server, parts))


if __name__ == "__main__":
    main()
