"""Servers and their clients, confined to some of this machine's cores."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from din import machine
from din.bench.processes import Din
from din.errors import DinError

QUIET_SECONDS = 1.5  # longer than `din serve` waits before it starts a spare
QUIET_SHARE = 0.1  # of a core


def first_cores(count: int) -> list[set[int]]:
    if machine.core_quota() < count:
        raise DinError(f"this needs {count} cores, and may use only {machine.core_quota()}")
    return [set(core) for core in machine.usable_cores()[:count]]


@contextmanager
def on(processors: set[int]) -> Iterator[None]:
    """Holds for this thread, and for the threads and processes that it starts."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, processors)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def start(model: str, processors: set[int], *options: object) -> Din:
    print(f"Starting {' '.join(map(str, options))} on processors {sorted(processors)}", file=sys.stderr)
    with on(processors):
        return Din("serve", *options, "--device", "cpu", "--port", 0, "--", model)


def await_quiet(server: Din) -> str:
    """Returns its URL, once it serves and has finished starting its spare executors."""

    def busy_seconds() -> float:
        total = 0.0
        for child in server.children():
            with suppress(psutil.NoSuchProcess):
                total += sum(child.cpu_times()[:2])
        return total

    url, before = server.await_serving(), -QUIET_SECONDS
    while (now := busy_seconds()) - before > QUIET_SHARE * QUIET_SECONDS:
        before = now
        time.sleep(QUIET_SECONDS)
    return url
