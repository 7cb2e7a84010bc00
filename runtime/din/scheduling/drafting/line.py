"""One process of the draft, for the calls that go between its guesses."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from itertools import count
from pathlib import Path

from din.errors import DinError
from din.planner.profile import ModelProfile
from din.scheduling.replica import Replica
from din.scheduling.tuning.desk import Desk, Interrupted
from din.spec.layers import LayerRange
from din.transport.din_pb2 import DraftCall, DraftReply
from din.transport.drafts import framed

HUNG_SECONDS = 60.0
GONE = "the draft has stopped"


class Line:
    def __init__(
        self, writer: asyncio.StreamWriter, profile: ModelProfile, small: Replica, adapters: dict[str, str]
    ) -> None:
        self.profile, self.small = profile, small
        self.adapters = adapters  # the versions that it guesses with, by tenant
        self._writer = writer
        self._ids = count(1)
        self._replies: dict[int, asyncio.Queue[DraftReply]] = {}
        self._is_closed = False

    def send(self, call: DraftCall) -> None:
        if not self._writer.is_closing():
            self._writer.write(framed(call.SerializeToString()))

    def hear(self, reply: DraftReply) -> None:
        if (replies := self._replies.get(reply.id)) is not None:
            replies.put_nowait(reply)

    def close(self) -> None:
        self._is_closed = True
        for replies in self._replies.values():
            replies.shutdown()

    async def ask(self, call: DraftCall) -> DraftReply:
        """Gives the call its id. Raises `Interrupted` if the process ends first."""
        with self._listening() as (call.id, replies):
            self.send(call)
            hung = asyncio.get_running_loop().call_later(HUNG_SECONDS, self._writer.transport.abort)
            try:
                return await replies.get()
            except asyncio.QueueShutDown:
                raise Interrupted(GONE) from None
            finally:
                hung.cancel()

    async def load(self, folder: Path) -> str:
        """Returns the adapter's version, which this process never gives to another."""
        call = DraftCall(load=os.fsencode(folder))
        try:
            if error := (await self.ask(call)).error:
                raise DinError(error)
        except asyncio.CancelledError:
            self.drop(str(call.id))
            raise
        return str(call.id)

    def drop(self, version: str) -> None:
        if version:
            self.send(DraftCall(drop=version))

    @asynccontextmanager
    async def desk(self) -> AsyncIterator[Desk]:
        """One at a time."""
        desk = Desk(LayerRange(0, self.profile.layer_count - 1))

        async def tell() -> None:
            while True:
                self.send(DraftCall(id=id, lesson=await desk.lessons.get()))

        async def listen() -> None:
            with suppress(asyncio.QueueShutDown):
                while True:
                    await desk.hear((await replies.get()).note)
            desk.interrupt(GONE)

        with self._listening() as (id, replies):
            tasks = [asyncio.create_task(each()) for each in (tell, listen)]
            try:
                yield desk
            finally:
                for task in tasks:
                    task.cancel()
                self.send(DraftCall(id=id, leave=True))

    @contextmanager
    def _listening(self) -> Iterator[tuple[int, asyncio.Queue[DraftReply]]]:
        self._replies[id := next(self._ids)] = replies = asyncio.Queue[DraftReply]()
        if self._is_closed:
            replies.shutdown()
        try:
            yield id, replies
        finally:
            del self._replies[id]
