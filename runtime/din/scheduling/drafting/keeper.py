"""Runs the small model as a child of the scheduler, and has it guess for as long as it is well.

As a child it is on the scheduler's site, needs no port, and cannot make the scheduler's pod unready.
"""

import asyncio
import logging
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from din.backoff import Backoff
from din.scheduling.drafting.drafter import Drafter
from din.scheduling.drafting.line import HUNG_SECONDS, Line
from din.scheduling.engine import Engine
from din.scheduling.hooks import Hook
from din.scheduling.pages import PagePool
from din.scheduling.replica import Replica
from din.scheduling.speculation import Speculator
from din.spec.draft import TOKEN_VARIABLE
from din.spec.layers import LayerRange
from din.transport import din_pb2
from din.transport.drafts import LENGTH_BYTES, PROFILE, DraftDescription, DraftTerms, framed

# A prompt's chunk is this short, since other requests' guesses are made in the same call.
CHUNK_TOKENS = 48
# Steps stop waiting for a call that takes this many times as long as expected, and this much more.
PATIENCE, PATIENCE_SECONDS = 2, 0.01
FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS = 1.0, 300.0

log = logging.getLogger(__name__)


@contextmanager
def start_draft(connection: socket.socket) -> Iterator[None]:
    """It exits when its standard input closes, however this process ends."""
    command = [sys.executable, "-P", "-m", "din", "draft", str(connection.fileno())]
    token = {"HF_TOKEN": os.environ[TOKEN_VARIABLE]} if os.environ.get(TOKEN_VARIABLE) else {}
    with connection:
        child = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[connection.fileno()],
            env=os.environ | token,
        )
    try:
        yield
    finally:
        child.kill()
        threading.Thread(target=child.communicate, daemon=True).start()  # freeing its memory takes a while


class DraftKeeper:
    def __init__(
        self, engine: Engine, terms: DraftTerms, announce: Callable[[DraftDescription], None]
    ) -> None:
        self.name = terms.spec.model.source
        self.line: Line | None = None  # while the draft is ready
        self.refusal = ""
        self.on_ready = Hook[[]]()
        self._engine = engine
        self._terms = terms
        self._announce = announce
        self._backoff = Backoff(FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS)

    async def run(self) -> None:
        """Returns only if the draft is refused."""
        while True:
            began = time.monotonic()
            try:
                end = await self._run_once()
            except (OSError, EOFError):
                reason = f"the draft {self.name} has stopped, or does not answer; it may lack memory"
                end = DraftDescription(model=self.name, state="failed", error=reason)
            log.info("%s", end.error)
            self._announce(end)
            if end.state == "refused":
                self.refusal = end.error
                return
            if time.monotonic() - began > LAST_RETRY_SECONDS:
                self._backoff.reset()
            await self._backoff.pause()

    async def _run_once(self) -> DraftDescription:
        ours, theirs = socket.socketpair()
        with ours, start_draft(theirs):
            reader, writer = await asyncio.open_unix_connection(sock=ours)
            try:
                writer.write(framed(self._terms.model_dump_json().encode()))
                while not (said := DraftDescription.model_validate_json(await _receive(reader))).error:
                    self._announce(said)
                    if said.state == "ready":
                        log.info("the draft %s is ready", self.name)
                        await self._guess_with(said, reader, writer)
                return said
            finally:
                writer.transport.abort()

    async def _guess_with(
        self, said: DraftDescription, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        """Ends only by an error."""
        engine, loop = self._engine, asyncio.get_running_loop()
        sent_at, timers = 0.0, list[asyncio.TimerHandle]()

        def send(call: din_pb2.Step, seconds: float) -> None:
            nonlocal sent_at
            sent_at = time.monotonic()
            line.send(din_pb2.DraftCall(step=call))
            timers.append(loop.call_later(PATIENCE * seconds + PATIENCE_SECONDS, stop_waiting))
            timers.append(loop.call_later(HUNG_SECONDS, writer.transport.abort))

        def stop_waiting() -> None:
            drafter.overdue()
            engine.wake()

        def stop_timers() -> None:
            while timers:
                timers.pop().cancel()

        profile = PROFILE.validate_json(await _receive(reader))
        pool = PagePool(said.kv_pages, said.kv_pages if self._terms.keeps_prefixes else 0)
        small = Replica(self.name, "", LayerRange(0, 0), CHUNK_TOKENS, pool)
        engine.batcher.guessing.speculator = drafter = Drafter(engine.batcher, small, said.context, send)
        engine.batcher.hooks.scheduling.append(drafter.review)
        engine.on_result.append(drafter.observe)
        self.line = line = Line(writer, profile, small, drafter.adapters)
        try:
            self.on_ready()
            while True:
                if (reply := din_pb2.DraftReply.FromString(await _receive(reader))).id:
                    line.hear(reply)
                    continue
                stop_timers()
                drafter.answered(reply.result, time.monotonic() - sent_at)
                engine.wake()
        finally:
            self.line = None
            line.close()
            stop_timers()
            stop_waiting()
            engine.batcher.guessing.speculator = Speculator()
            engine.batcher.hooks.scheduling.remove(drafter.review)
            engine.on_result.remove(drafter.observe)


async def _receive(reader: asyncio.StreamReader) -> bytes:
    return await reader.readexactly(int.from_bytes(await reader.readexactly(LENGTH_BYTES)))
