"""All that is kept for one API key's name, in a folder of its own. Each change is made under its lock."""

import asyncio
import hashlib
import logging
import time
from collections.abc import Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any

from din.access.keys import Caller
from din.access.learning.cases import Cases
from din.access.learning.history import History, Plan, Round, State
from din.access.learning.pupil import Pupil
from din.access.learning.records import remove
from din.errors import DinError
from din.scheduling.tuning.course import Update
from din.spec.keys import DEFAULT_NAME
from din.state.durable import unfinished_in

HISTORY, EXAMPLES, ROUNDS, PLAN, ADAPTER = "history.json", "examples", "rounds", "plan.json", "adapter"

log = logging.getLogger(__name__)


def folder_name(tenant: str) -> str:
    """A name may be `..`, or differ from another only in its case."""
    return hashlib.sha256(tenant.encode()).hexdigest()[:32]


def seal_of(caller: Caller) -> str:
    """The default key is the owner's, and may be a new one at each start."""
    if caller.name == DEFAULT_NAME and caller.key.admin:
        return DEFAULT_NAME
    return hashlib.sha256(f"learning {caller.name} {caller.key.key}".encode()).hexdigest()


class Tenant:
    def __init__(self, folder: Path, pupil: Pupil | None) -> None:
        """With no pupil, learning is off."""
        self.lock = asyncio.Lock()
        self.history: History | None = None  # while nothing is stored
        self.cases = Cases(folder / EXAMPLES)
        self.problem: str | None = None  # why its files cannot be used
        self.unserved: str | None = None  # why its adapter is not served, for now
        self.progress: Update | None = None
        self._folder, self._pupil = folder, pupil
        self._task: asyncio.Task[None] | None = None

    @property
    def is_studying(self) -> bool:
        return self._task is not None and not self._task.done()

    def is_of(self, caller: Caller) -> bool:
        return not self.history or self.history.seal == seal_of(caller)

    def round_folder(self, number: int) -> Path:
        return self._folder / ROUNDS / str(number)

    def adapter(self) -> Path | None:
        number = self.history and self.history.in_use
        return self.round_folder(number) / ADAPTER if number else None

    async def count_new(self) -> int:
        return await asyncio.to_thread(
            self.cases.count_new, self.history.studied_until if self.history else 0
        )

    async def open(self) -> None:
        try:
            self.history = await asyncio.to_thread(History.read, self._folder / HISTORY)
        except FileNotFoundError:  # it is written first, so nothing is stored
            await self.erase()
        else:
            await self.serve()

    async def serve(self) -> None:
        assert self.history
        try:
            if self._pupil:
                await self._pupil.use(self.history.tenant, self.adapter())
            self.unserved = None
        except DinError as error:
            if self.unserved != str(error):
                log.error("a learned adapter cannot be served: %s", error)
            self.unserved = str(error)

    async def claim(self, caller: Caller) -> None:
        await self._write(
            (self.history or History(tenant=caller.name, seal="")).model_copy(
                update={"seal": seal_of(caller)}
            )
        )

    def run(self, study: Coroutine[Any, Any, None]) -> None:
        self._task = asyncio.create_task(study)

    async def stop(self) -> None:
        """Its round stays on record as running."""
        if task := self._task:
            task.cancel()
            await asyncio.wait([task])
        self._task = self.progress = None

    async def record(self, *rounds: Round) -> None:
        """Requests then get the adapter that this leaves in use, and files that are not needed are gone."""
        assert self.history
        before = self.adapter()
        await self._write(self.history.with_rounds(*rounds))
        if self.adapter() != before:
            await self.serve()
        await asyncio.to_thread(self.tidy)

    async def roll_back(self) -> None:
        assert self.history
        last = self.history.promoted[-1].model_copy(update={"state": State.ROLLED_BACK})
        await self.record(last, *await self._interrupt(State.CANCELLED, "its incumbent was rolled back"))

    async def forget(self, id: str) -> bool:
        """Whether anything had it. The example goes last, so after a crash the call can be made again."""
        if not self.history:
            return False
        plans = {each.number: await self.plan(each) for each in self.history.rounds if each.has_files}
        used = {number: plan.training for number, plan in plans.items()}
        if running := self.history.running:
            used[running.number] |= plans[running.number].held_out
        topics = {each[id] for each in used.values() if id in each}
        if stored := self.cases.index.get(id):
            topics.add(stored.topic)
        tainted = {number for number, each in used.items() if not topics.isdisjoint(each.values())}
        if tainted:
            changes = {"state": State.DELETED, "reason": "one of its examples was deleted"}
            ended = [
                each.model_copy(update=changes) for each in self.history.promoted if each.number in tainted
            ]
            await self.record(
                *ended, *await self._interrupt(State.DELETED, "an example was deleted meanwhile")
            )
        if stored:
            await asyncio.to_thread(self.cases.delete, id)
        return bool(topics)

    async def erase(self) -> None:
        await self.stop()
        doomed = unfinished_in(self._folder.parent)
        with suppress(FileNotFoundError):
            await asyncio.to_thread(self._folder.rename, doomed)
        if self.history and self._pupil:
            await self._pupil.use(self.history.tenant, None)
        self.history = self.problem = self.unserved = None
        self.cases = Cases(self._folder / EXAMPLES)
        await asyncio.to_thread(remove, doomed)

    async def plan(self, round: Round) -> Plan:
        return await asyncio.to_thread(Plan.read, self.round_folder(round.number) / PLAN)

    def tidy(self) -> None:
        """Blocks."""
        assert self.history
        states = {str(each.number): each.state for each in self.history.rounds if each.has_files}
        for folder in list((self._folder / ROUNDS).glob("*")):
            if folder.name not in states:
                remove(folder)
            elif states[folder.name] is State.PROMOTED:
                for each in set(folder.iterdir()) - {folder / PLAN, folder / ADAPTER}:
                    remove(each)

    async def _interrupt(self, state: State, reason: str) -> list[Round]:
        assert self.history
        await self.stop()
        changes = {"state": state, "reason": reason, "ended": time.time()}
        return [running.model_copy(update=changes)] if (running := self.history.running) else []

    async def _write(self, history: History) -> None:
        await asyncio.to_thread(history.write, self._folder / HISTORY)
        self.history = history
