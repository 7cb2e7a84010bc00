"""Takes stages through a course, in as many sittings as their losses make it need. It holds no tensor."""

import asyncio
import logging
import math
import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path
from typing import Any

from din.errors import DinError
from din.scheduling.tuning.checkpoints import Checkpoints
from din.scheduling.tuning.course import MAX_GRADIENT_NORM, Course, Update
from din.scheduling.tuning.desk import Desk, Interrupted, StageFails
from din.scheduling.tuning.exercises import cut
from din.transport.din_pb2 import Adjustment, Lesson, Setup

CHECKPOINT_SECONDS = 15.0
CHECKPOINT_SHARE = 0.05  # of the time, at the most
WATCH_SECONDS = 0.1
SILENCE_SECONDS = 60.0  # of all stages at once; longer with each sitting that gets no further
FRUITLESS_SITTINGS = 10  # in a row, with no new checkpoint
PATIENCE_SECONDS = 3600.0  # before a course that has a checkpoint is given up
PAUSE_SECONDS = 0.1  # doubled by each fruitless sitting
LONGEST_PAUSE_SECONDS = 30.0

# Waits for stages that join up from the first layer to the last. They forget the course when it is left.
Seating = Callable[[], AbstractAsyncContextManager[Sequence[Desk]]]

log = logging.getLogger(__name__)


async def teach(
    course: Course,
    seat: Seating,
    folder: Path,
    model: str,
    on_update: Callable[[Update], None],
    on_setback: Callable[[str], None] = lambda _: None,
) -> Path:
    """Resumes from the checkpoint in `folder`, and returns the PEFT folder within it.

    The callbacks run in a thread, one at a time, so they may write to a disk.
    """
    try:
        checkpoints = await asyncio.to_thread(Checkpoints, folder, course)
        return await _Teacher(course, checkpoints, on_update).finish(seat, model, on_setback)
    except OSError as error:
        raise DinError(f"cannot keep checkpoints in {folder}: {error.strerror or error}") from None


class _Teacher:
    def __init__(self, course: Course, checkpoints: Checkpoints, on_update: Callable[[Update], None]) -> None:
        self._course, self._checkpoints, self._on_update = course, checkpoints, on_update
        self._setbacks: list[float] = []  # the time of each since the last checkpoint
        self._disk: asyncio.Future[Any] | None = None

    async def finish(self, seat: Seating, model: str, on_setback: Callable[[str], None]) -> Path:
        while True:
            try:
                if self._checkpoints.updates < self._course.updates:
                    async with seat() as desks:
                        await self._supervise(desks)
                return await asyncio.to_thread(self._checkpoints.export, model)
            except (Interrupted, StageFails, OSError) as error:
                if not (self._checkpoints.updates or isinstance(error, Interrupted)):
                    raise  # nothing is lost, and it is likely to last
                reason = f"the storage fails: {error.strerror}" if isinstance(error, OSError) else str(error)
            self._setbacks.append(now := time.monotonic())
            patience = PATIENCE_SECONDS if self._checkpoints.updates else 0
            if len(self._setbacks) >= FRUITLESS_SITTINGS and now - self._setbacks[0] >= patience:
                raise DinError(f"training keeps being interrupted; the last time, {reason}")
            log.warning("training goes back to update %d: %s", self._checkpoints.updates, reason)
            with suppress(OSError):
                await asyncio.to_thread(on_setback, f"Back to step {self._checkpoints.updates}: {reason}")
            await asyncio.sleep(min(PAUSE_SECONDS * 2 ** len(self._setbacks), LONGEST_PAUSE_SECONDS))

    async def _supervise(self, desks: Sequence[Desk]) -> None:
        sitting = asyncio.create_task(self._sit(desks))
        try:
            while (await asyncio.wait([sitting], timeout=WATCH_SECONDS))[1]:
                if troubles := [desk.trouble for desk in desks if desk.trouble]:
                    raise max(troubles, key=lambda each: isinstance(each, DinError))
                patience = SILENCE_SECONDS * (1 + len(self._setbacks))
                if time.monotonic() - max(desk.heard_at for desk in desks) > patience:
                    raise Interrupted(f"no stage has done anything for {patience:.0f} s")
            sitting.result()
        finally:
            sitting.cancel()
            # A write that outlived its sitting would meet the next one's.
            await asyncio.wait([sitting, self._disk or sitting])

    async def _sit(self, desks: Sequence[Desk]) -> None:
        sitting, done = secrets.randbits(64), self._checkpoints.updates
        addresses, recipe = ["", *(desk.address for desk in desks), ""], self._course.recipe
        for index, desk in enumerate(desks):
            setup = Setup(sitting=sitting, rank=recipe.rank, alpha=recipe.alpha, seed=str(recipe.seed))
            setup.updates, setup.in_flight = done, len(desks) - index + 1
            setup.before, setup.after = addresses[index], addresses[index + 2]
            await desk.lessons.put(Lesson(setup=setup))
        for desk in desks:
            for layer in desk.layers.indices if done else ():
                for part in await self._on_disk(self._checkpoints.pieces, layer):
                    await desk.lessons.put(Lesson(part=part))
        for desk in desks:
            await desk.answers.get()
        due = time.monotonic() + CHECKPOINT_SECONDS
        for number in range(done + 1, self._course.updates + 1):
            update = await self._update(desks, sitting, number)
            await self._on_disk(self._on_update, update)  # first, so that no checkpoint is ahead of it
            if (began := time.monotonic()) >= due or number == self._course.updates:
                await self._save(desks, number)
                due = began + max(CHECKPOINT_SECONDS, (time.monotonic() - began) / CHECKPOINT_SHARE)

    async def _update(self, desks: Sequence[Desk], sitting: int, number: int) -> Update:
        batch = await asyncio.to_thread(self._course.batch, number)
        for text, labels in await asyncio.to_thread(cut, batch, len(desks), sitting, number):
            await desks[0].lessons.put(Lesson(text=text))
            await desks[-1].lessons.put(Lesson(labels=labels))
        marks = [(await desk.answers.get()).marks for desk in desks]
        loss, norm = marks[-1].loss, math.sqrt(sum(abs(each.gradient_squares) for each in marks))
        if not math.isfinite(loss + norm):
            raise DinError(
                f"the loss or its gradient is not finite at update {number}; try a lower learning rate"
            )
        scale = min(1, MAX_GRADIENT_NORM / (norm + 1e-6))
        adjustment = Adjustment(learning_rate=self._course.learning_rate(number), gradient_scale=scale)
        for desk in desks:
            await desk.lessons.put(Lesson(adjustment=adjustment))
        return Update(number, self._course.updates, loss, sum(len(example.tokens) for example in batch))

    async def _save(self, desks: Sequence[Desk], updates: int) -> None:
        draft = await self._on_disk(self._checkpoints.draft)
        for desk in desks:
            await desk.lessons.put(Lesson(save=True))
        for desk in desks:
            for layer in desk.layers.indices:
                while (part := (await desk.answers.get()).part).piece:
                    part.layer = layer  # a stage has no say in another's layers
                    await self._on_disk(self._checkpoints.add, draft, part)
        await self._on_disk(self._checkpoints.commit, draft, updates)
        self._setbacks.clear()

    async def _on_disk[**P, T](self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        self._disk = doing = asyncio.ensure_future(asyncio.to_thread(work, *args, **kwargs))
        return await asyncio.shield(doing)
