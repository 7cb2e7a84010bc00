"""Trains the draft, scores it and gives it its tenants' adapters, through any number of its processes."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from operator import eq
from pathlib import Path

from din.errors import DinError
from din.scheduling.drafting.keeper import CHUNK_TOKENS, DraftKeeper
from din.scheduling.drafting.line import GONE, Line
from din.scheduling.engine import Engine
from din.scheduling.replica import Holding
from din.scheduling.tuning.course import Course, Example, Recipe, Update, longest_example
from din.scheduling.tuning.desk import Desk, Interrupted
from din.scheduling.tuning.exercises import MOST_TOKENS
from din.scheduling.tuning.teacher import FRUITLESS_SITTINGS, teach
from din.scheduling.tuning.tuner import BUSY_SHARE, LINGER_SECONDS, LOOK_SECONDS
from din.spec.learning import LearningSettings
from din.transport.din_pb2 import DraftCall, Draw, Hop, Lesson, Pace, Step
from din.transport.drafts import Schooling
from din.transport.steps import PAGE_TOKENS, pages_for

log = logging.getLogger(__name__)


def schooling_for(learning: LearningSettings) -> Schooling:
    return Schooling(rank=Recipe().rank, tokens=max(MOST_TOKENS, learning.max_tokens))


class School:
    def __init__(self, keeper: DraftKeeper, engine: Engine) -> None:
        self._keeper, self._batcher = keeper, engine.batcher
        self._folders: dict[str, Path] = {}  # by tenant
        self._turn, self._changing = asyncio.Lock(), asyncio.Lock()
        self._busy_until = 0.0
        self._restoring: asyncio.Task[None] | None = None
        engine.on_result.append(self._note_work)
        keeper.on_ready.append(self._welcome)

    async def use(self, tenant: str, folder: Path | None) -> None:
        """A draft that is not ready gets it when it is."""
        self._folders.pop(tenant, None)
        if folder:
            self._folders[tenant] = folder
        await self._supply(tenant)

    async def tune(
        self, examples: Sequence[Example], recipe: Recipe, folder: Path, on_update: Callable[[Update], None]
    ) -> Path:
        """As `Tuner.tune`."""
        async with self._turn:
            line = await self._ready()
            course = await asyncio.to_thread(Course, _fitting(examples, line), recipe, line.profile)
            return await teach(course, self._seat, folder, self._keeper.name, on_update)

    async def guessed(self, folders: Sequence[Path | None], examples: Sequence[Example]) -> list[float]:
        """With each adapter, the share of the last answers' tokens that it would have guessed."""
        async with self._turn:  # it has training's share of the time
            for _ in range(FRUITLESS_SITTINGS):
                line = await self._ready()
                with suppress(Interrupted):
                    return [await self._score(line, each, _fitting(examples, line)) for each in folders]
        raise DinError(f"scoring keeps being interrupted: {GONE}")

    @property
    def _share(self) -> float:
        return BUSY_SHARE if self._batcher.requests or time.monotonic() < self._busy_until else 1

    def _note_work(self, *_: object) -> None:
        self._busy_until = time.monotonic() + LINGER_SECONDS

    async def _ready(self) -> Line:
        while not (line := self._keeper.line):
            if self._keeper.refusal:
                raise DinError(self._keeper.refusal)
            await asyncio.sleep(LOOK_SECONDS)
        return line

    async def _supply(self, tenant: str) -> None:
        async with self._changing:
            if line := self._keeper.line:
                line.drop(line.adapters.pop(tenant, ""))
                if folder := self._folders.get(tenant):
                    with suppress(Interrupted):
                        line.adapters[tenant] = await line.load(folder)

    def _welcome(self) -> None:
        async def restore() -> None:
            for tenant in list(self._folders):
                try:
                    await self._supply(tenant)
                except DinError as error:
                    log.error("the draft goes without a learned adapter: %s", error)

        if self._restoring:
            self._restoring.cancel()
        self._restoring = asyncio.create_task(restore())

    @asynccontextmanager
    async def _seat(self) -> AsyncIterator[Sequence[Desk]]:
        async def pace() -> None:
            share = 1.0
            while True:
                if share != self._share:
                    await desk.lessons.put(Lesson(pace=Pace(share=(share := self._share))))
                await asyncio.sleep(LOOK_SECONDS)

        async with (await self._ready()).desk() as desk:
            pacing = asyncio.create_task(pace())
            try:
                yield [desk]
            finally:
                pacing.cancel()

    async def _score(self, line: Line, folder: Path | None, examples: Sequence[Example]) -> float:
        version = await line.load(folder) if folder else ""
        try:
            right = [await self._count_right(line, version, each) for each in examples]
        finally:
            line.drop(version)
        return sum(right) / sum(len(each.answers[-1]) for each in examples)

    async def _count_right(self, line: Line, version: str, example: Example) -> int:
        """In short steps like those of a prompt, so that guesses go between them."""
        tokens, answer, holding, right = example.tokens, example.answers[-1], Holding(line.small), 0
        try:
            while line.small.pool.free < pages_for(answer.stop):
                await asyncio.sleep(LOOK_SECONDS)
                if line is not self._keeper.line:
                    raise Interrupted(GONE)
            holding.pages += line.small.pool.take(pages_for(answer.stop))
            for start in range(0, answer.stop - 1, CHUNK_TOKENS):
                end, began = min(start + CHUNK_TOKENS, answer.stop - 1), time.monotonic()
                wanted = range(max(answer.start, start + 1), end + 1)
                step = Step(starts=[start], counts=[end - start], token_ids=tokens[start:end])
                step.adapters.append(version)
                step.hops.append(Hop(pages=holding.pages[: pages_for(end)]))
                step.draws.extend(Draw(behind=end - position) for position in wanted)
                drawn = (await line.ask(DraftCall(step=step))).result.tokens
                right += sum(map(eq, drawn, tokens[wanted.start : wanted.stop]))
                await asyncio.sleep((time.monotonic() - began) * (1 / self._share - 1))
        finally:
            holding.release()
        return right


def _fitting(examples: Sequence[Example], line: Line) -> list[Example]:
    """The draft may have a shorter context than the large model."""
    longest = min(longest_example(line.profile), line.small.pool.size * PAGE_TOKENS)
    if fitting := [each for each in examples if len(each.tokens) <= longest]:
        return fitting
    raise DinError(f"no example fits the draft, which takes {longest:,} tokens")
