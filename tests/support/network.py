"""A real scheduler and real executors, over gRPC and HTTP, as threads of the test's process."""

import asyncio
import itertools
import threading
import time
from contextlib import suppress
from dataclasses import replace
from functools import cache

import openai
from prometheus_client.parser import text_string_to_metric_families

from din.access.server import HttpOptions
from din.cli.adapters import AdapterOptions
from din.cli.scheduler import Scheduler, SchedulerOptions
from din.errors import DinError
from din.execution.executor import Executor
from din.execution.follower import Follower
from din.execution.model import open_model
from din.execution.options import ExecutorOptions
from din.planner.ranks import Rank
from din.spec.choices import Device, DType, Quantization, Role
from din.spec.layers import LayerRange
from din.spec.scheduling import SchedulerSettings
from din.transport.channels import LOOPBACK, bind, join_address, reserve_port
from din.transport.description import describe
from tests.support.http import call
from tests.support.models import tokens_of

# A starved machine passes the usual limits with nothing amiss. A test that is about one of them sets it.
PATIENT = {
    "health": {"timeoutSeconds": 30},
    "deadline": {"floorSeconds": 30},
    "recovery": {"takeoverSeconds": 3600},
}


@cache
def _loop():
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def on_loop(coroutine):
    return asyncio.run_coroutine_threadsafe(coroutine, _loop())


def eventually(holds, seconds=120):
    """It looks ever less often, or looking would starve what it waits for."""
    began = time.monotonic()
    while not (result := holds()):
        waited = time.monotonic() - began
        assert waited < seconds, "the condition never came true"
        time.sleep(min(0.01 + waited / 20, 0.25))
    return result


def read_metrics(url, key=None):
    """By name, or by (name, label's value)."""
    reply = call(f"{url}/metrics", headers={"Authorization": f"Bearer {key}"})
    assert reply.status == 200
    families = text_string_to_metric_families(reply.text)
    return {
        (sample.name, *sample.labels.values()) if sample.labels else sample.name: sample.value
        for family in families
        for sample in family.samples
    }


class Network:
    def __init__(
        self,
        folder,
        stages=0,
        dtype=DType.FLOAT32,
        kv_tokens=4096,
        key=None,
        http=None,
        ranks=1,
        quantization=Quantization.NONE,
        storage=None,
        adapters=None,
        **settings,
    ):
        self.storage, self.adapter_options = storage, adapters or AdapterOptions()
        self.name, self.dtype, self.kv_tokens = str(folder), dtype, kv_tokens
        self.http = http or HttpOptions(key=key)
        self.model = open_model(self.name, None, dtype, quantization)
        self.settings = SchedulerSettings.model_validate(
            settings | {group: fields | settings.get(group, {}) for group, fields in PATIENT.items()}
        )
        self.executors = {}  # and their further ranks, as NAME/1 and so on
        self._threads = {}
        # Held throughout, or another process could take one while the scheduler restarts.
        self._ports = [reserve_port(LOOPBACK) for _ in ("HTTP", "gRPC")]
        self.start_scheduler()
        self.client = openai.OpenAI(base_url=f"{self.url}/v1", api_key=key or "none", max_retries=0)
        if stages:
            bounds = [self.model.profile.layer_count * stage // stages for stage in range(stages + 1)]
            for index, (start, after) in enumerate(itertools.pairwise(bounds)):
                self.add(f"stage{index}", start, after - 1, ranks=ranks)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()
        for name in list(self.executors):
            self.remove(name)
        self.stop_scheduler()
        for holder in self._ports:
            holder.close()

    def start_scheduler(self):
        port, grpc_port = (holder.getsockname()[1] for holder in self._ports)

        async def make():
            options = SchedulerOptions(
                self.name, None, self.dtype, self.model.profile.quantization, "alias",
                replace(self.http, port=port), grpc_port=grpc_port, settings=self.settings,
                storage=self.storage, adapters=self.adapter_options,
            )  # fmt: skip
            return Scheduler(options)

        self.scheduler = on_loop(make()).result()
        self.url, self.address = self.scheduler.http.url, self.scheduler.address
        self._running = on_loop(self.scheduler.run())
        eventually(lambda: self.scheduler.service.leading)

    def stop_scheduler(self):
        self.scheduler.stop()
        self._running.result()

    def add(self, name, start, end, memory=None, wait=True, ranks=1, role=Role.DECODE, site=""):
        layers = LayerRange(start, end)
        memory = memory or self.model.profile.for_ranks(ranks).memory_needed(layers, self.kv_tokens)
        listener = bind("127.0.0.1", 0) if ranks > 1 else None
        options = ExecutorOptions(
            self.name, layers, self.address, device=Device.CPU, memory=memory, threads=1, node_id=name,
            rank=Rank(0, ranks), rendezvous=join_address(*listener.getsockname()) if listener else "",
            role=role, site=site,
        )  # fmt: skip
        self._start(Executor(options, self.model, listener))
        for number in range(1, ranks):
            self._start(
                Follower(replace(options, rank=Rank(number, ranks), node_id=f"{name}/{number}"), self.model)
            )
        if wait:
            eventually(lambda: name in self.ready())
        return self.executors[name]

    def _start(self, worker):
        def run():
            with suppress(DinError):
                worker.run()

        self.executors[worker.node_id] = worker
        self._threads[worker.node_id] = threading.Thread(target=run, daemon=True)
        self._threads[worker.node_id].start()

    def remove(self, name):
        self.executors.pop(name).stop()
        self._threads.pop(name).join()

    def has_exited(self, name):
        return not self._threads[name].is_alive()

    def describe(self):
        return on_loop(describe(self.address, timeout=30)).result()

    def ready(self):
        """The layers of each executor that is ready."""
        return {each.node_id: tuple(each.layers) for each in self.describe().executors if each.ready}

    def metrics(self):
        return read_metrics(self.url, self.http.key)

    def pages_used(self):
        """Once they have had time to come back: a copy of KV keeps its pages past its request's end."""

        def used():
            return sum(value for name, value in self.metrics().items() if name[0] == "din_kv_pages_used")

        with suppress(AssertionError):
            eventually(lambda: used() == 0, seconds=60)
            return 0  # a second look could meet the store's save, which borrows pages once they are idle
        return used()

    def complete(self, prompt, count, temperature=0, ignore_eos=True, extra=None, **options):
        return self.client.completions.create(
            model=self.name,
            prompt=prompt,
            max_tokens=count,
            temperature=temperature,
            extra_body={"ignore_eos": ignore_eos, **(extra or {})},
            **options,
        )

    def generate(self, prompt, count, **options):
        return tokens_of(self.complete(prompt, count, **options).choices[0].text)


class Gate:
    """Lets a test decide how many steps an executor runs, and how long each takes."""

    def __init__(self, executor, steps=None):
        self.delay = 0.0
        self._factors = itertools.repeat(1)
        self.waiting = threading.Event()
        self._permits = threading.Semaphore(steps or 0)
        self._open = steps is None
        runner = executor._runner
        run = runner.stage.run

        def gated(*args):
            if not self._open and not self._permits.acquire(blocking=False):
                self.waiting.set()
                self._permits.acquire()
            time.sleep(self.delay and self.delay * next(self._factors))
            return run(*args)

        runner.stage.run = gated

    def wait(self):
        """Until the executor has used its steps, and is stuck in the next."""
        assert self.waiting.wait(60)

    def slow_down(self):
        """Ever more, until `delay` is 0: what counts as slow depends on how fast the machine has been."""
        self._factors, self.delay = (2**step for step in itertools.count()), 0.1

    def open(self):
        self._open = True
        self._permits.release()
