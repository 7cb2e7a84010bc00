"""Kills, freezes and cuts off the executors of a running `din serve`, and watches what its clients see."""

import asyncio
import random
import signal
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise

import openai
import psutil

from din.bench.processes import Din
from din.transport.description import describe


@dataclass
class Stream:
    text: str = ""
    arrivals: list[float] = field(default_factory=list)

    def longest_gap(self) -> float:
        return max(later - earlier for earlier, later in pairwise(self.arrivals))


def read_stream(client: openai.OpenAI, number: int, tokens: int, into: Stream | None = None) -> Stream:
    """The same number always asks for the same thing. Odd ones are sampled."""
    stream = into or Stream()
    chunks = client.completions.create(
        model="",
        prompt=random.Random(number).choices(range(10, 300), k=32),
        max_tokens=tokens,
        temperature=number % 2,
        seed=number,
        stream=True,
        extra_body={"ignore_eos": True},
    )
    for chunk in chunks:
        stream.text += chunk.choices[0].text
        stream.arrivals.append(time.monotonic())
    return stream


def connect(server: Din) -> openai.OpenAI:
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)


def executors(server: Din) -> dict[str, psutil.Process]:
    """Those that are ready, by node id."""
    description = asyncio.run(describe(server.address, timeout=30))
    ports = (
        {int(e.address.rpartition(":")[2]): e.node_id for e in description.executors if e.ready}
        if description
        else {}
    )
    found = {}
    for child in server.children():
        with suppress(psutil.NoSuchProcess):
            listening = [each.laddr.port for each in child.net_connections() if each.status == "LISTEN"]
            found |= {ports[port]: child for port in listening if port in ports}
    return dict(sorted(found.items()))


def kill(process: psutil.Process) -> None:
    process.kill()


def freeze(process: psutil.Process) -> None:
    """For good: `din serve` must notice, and end it."""
    process.send_signal(signal.SIGSTOP)


def pause(process: psutil.Process, seconds: float) -> None:
    """Silent, and then back with its old work."""
    freeze(process)
    time.sleep(seconds)
    with suppress(psutil.NoSuchProcess):
        process.send_signal(signal.SIGCONT)


def partition(process: psutil.Process, seconds: float) -> None:
    """Drops the packets of its connections. Only for use in a network namespace of the benchmark's own."""
    ports = {connection.laddr.port for connection in process.net_connections()}
    rules = [
        ["INPUT", "-p", "tcp", end, str(port), "-j", "DROP"]
        for port in ports
        for end in ("--sport", "--dport")
    ]
    for rule in rules:
        subprocess.run(["iptables", "-w", "-A", *rule], check=True)
    time.sleep(seconds)
    for rule in rules:
        subprocess.run(["iptables", "-w", "-D", *rule], check=True)
