"""Seats a course on a route of the serving executors, and slows it down while they have requests."""

import asyncio
import secrets
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import grpc

from din.planner.profile import ModelProfile
from din.scheduling.engine import Engine
from din.scheduling.hooks import Hook
from din.scheduling.link_map import LinkMap
from din.scheduling.replica import Replica
from din.scheduling.routes import cheapest_route
from din.scheduling.tuning.course import Course, Example, Recipe, Update
from din.scheduling.tuning.desk import Desk
from din.scheduling.tuning.teacher import teach
from din.transport import din_pb2_grpc
from din.transport.din_pb2 import Lesson, Note, Pace, Step

# Of the time, while there are requests. The stages divide it, since a token meets each of them.
BUSY_SHARE = 0.1
LINK_SHARE = 0.25  # of a slow link meanwhile, which activations and gradients may cross at once
LINGER_SECONDS = 0.25  # for which another request is expected after the last
LOOK_SECONDS = 0.05
CROSSING_COST = 10  # of a link between sites, against 1 for a stage
AVOIDED_COST = 1000


class Tuner:
    def __init__(
        self, profile: ModelProfile, engine: Engine, links: LinkMap, send: Callable[[Replica, Step], None]
    ) -> None:
        self.model = ""  # its name, for the adapters' configs
        self.courses = 0  # running, or waiting their turn
        self.on_course = Hook[[]]()
        self._profile, self._batcher, self._links, self._send = profile, engine.batcher, links, send
        self._turn = asyncio.Lock()
        self._summoned: dict[int, Desk] = {}  # by ticket
        self._sittings = Counter[Replica]()  # of this course; each one broke, so others are tried next
        self._arrival = asyncio.Event()
        engine.on_submit.append(lambda _: self._arrival.set())

    async def tune(
        self,
        examples: Sequence[Example],
        recipe: Recipe,
        folder: Path,
        on_update: Callable[[Update], None],
        on_setback: Callable[[str], None] = lambda _: None,
    ) -> Path:
        """As `teach`. It waits for executors for as long as it takes. DinError says why it cannot be done."""
        self.courses += 1
        try:
            self.on_course()
            async with self._turn:
                course = await asyncio.to_thread(Course, examples, recipe, self._profile)
                self._sittings.clear()
                return await teach(course, self._seat, folder, self.model, on_update, on_setback)
        finally:
            self.courses -= 1

    def admit(self, ticket: int) -> Desk | None:
        """Only the executor that was summoned knows its ticket, so no other is sent its text or labels."""
        return self._summoned.pop(ticket, None)

    @asynccontextmanager
    async def _seat(self) -> AsyncIterator[Sequence[Desk]]:
        while not (route := self._route()):
            await asyncio.sleep(LOOK_SECONDS)
        self._sittings.update(route)
        desks = {replica: Desk(replica.layers, replica.address) for replica in route}
        for replica, desk in desks.items():
            self._summoned[ticket := secrets.randbits(64)] = desk
            self._send(replica, Step(summons=ticket))
        watching = asyncio.create_task(self._watch(desks))
        try:
            yield list(desks.values())
        finally:
            watching.cancel()
            self._summoned.clear()
            for desk in desks.values():
                desk.lessons.shutdown(immediate=True)

    def _route(self) -> list[Replica] | None:
        return cheapest_route(
            (replica for replica in self._batcher.replicas if not replica.draining),
            self._profile.layer_count,
            lambda replica: 1 + self._sittings[replica] + AVOIDED_COST * replica.avoided,
            lambda one, other: CROSSING_COST * bool(one and other and one.site != other.site),
        )

    async def _watch(self, desks: dict[Replica, Desk]) -> None:
        busy_until, was_busy = 0.0, False
        while True:
            if self._arrival.is_set() or self._batcher.requests:
                busy_until = time.monotonic() + LINGER_SECONDS
            self._arrival.clear()
            for replica, desk in desks.items():
                if replica not in self._batcher.replicas:
                    desk.interrupt(f"{replica.name} is out")
            is_busy = time.monotonic() < busy_until
            if is_busy != was_busy and not any(desk.lessons.full() for desk in desks.values()):
                was_busy = is_busy
                for replica, desk in desks.items():
                    share = BUSY_SHARE / len(desks) if is_busy else 1
                    pace = Pace(share=share, bytes_per_second=self._rates(replica, list(desks)))
                    desk.lessons.put_nowait(Lesson(pace=pace))
            with suppress(TimeoutError):
                async with asyncio.timeout(LOOK_SECONDS):
                    await (asyncio.Future() if was_busy else self._arrival.wait())

    def _rates(self, replica: Replica, route: Sequence[Replica]) -> dict[str, float]:
        """Links are measured only forwards."""
        return {
            ends[ends[0] is replica].address: LINK_SHARE * self._links.between(*ends).bytes_per_second
            for ends in pairwise(route)
            if replica in ends
        }


class TuningService(din_pb2_grpc.TuningServicer):
    def __init__(self, tuner: Callable[[], Tuner | None]) -> None:
        self._tuner = tuner

    async def Sit(
        self, notes: AsyncIterator[Note], context: grpc.aio.ServicerContext[Any, Any]
    ) -> AsyncIterator[Lesson]:
        hello, tuner = await anext(notes, Note()), self._tuner()
        if not (desk := tuner.admit(hello.ticket) if tuner else None):
            await context.abort(grpc.StatusCode.NOT_FOUND, "no course awaits this executor")

        async def listen() -> None:
            async for note in notes:
                await desk.hear(note)
            desk.interrupt("its executor has left")

        listening = asyncio.create_task(listen())
        try:
            with suppress(asyncio.QueueShutDown):
                while True:
                    yield await desk.lessons.get()
        finally:
            listening.cancel()
            desk.interrupt("its link to the scheduler broke")
