"""Follows what every scheduler says about its network, and asks for a pass when there is news."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from din.transport.certificates import Identity, flaw
from din.transport.channels import join_address
from din.transport.description import Description, watch
from din_operator.cache import FamilyKey
from din_operator.kinds import Body, label, name_of
from din_operator.names import COMPONENT_LABEL, SCHEDULER_PORT
from din_operator.plan.observed import Word

_RETRY_SECONDS = 0.5
_FIRST_ANSWER_SECONDS = 3.0


class _Line:
    """The stream from one pod, opened again whenever it ends."""

    def __init__(self, address: str, identity: Identity, on_news: Callable[[], None]) -> None:
        self.identity = identity  # for the next stream; an open one outlasts a rotation
        self.word: Word | None = None
        self._on_news = on_news
        self._tried = asyncio.Event()
        self.task = asyncio.create_task(self._follow(address))

    async def first_answer(self) -> None:
        """An operator that has just started must not take a scheduler that it has yet to hear for gone."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._tried.wait(), _FIRST_ANSWER_SECONDS)
        self._tried.set()

    async def _follow(self, address: str) -> None:
        while True:
            async for description in watch(address, self.identity):
                known, now = self.word.lost_since if self.word else {}, datetime.now(UTC)
                self._hear(Word(description, {name: known.get(name, now) for name in description.lost}))
            self._hear(None)
            await asyncio.sleep(_RETRY_SECONDS)

    def _hear(self, word: Word | None) -> None:
        before, self.word = self.word, word
        self._tried.set()
        if (before and _gist(before.description)) != (word and _gist(word.description)):
            self._on_news()


def _gist(description: Description) -> Body:
    """Without the bytes loaded, which change ten times a second."""
    return description.model_dump(exclude={"executors": {"__all__": {"done", "total"}}})


class Listener:
    def __init__(self, on_news: Callable[[FamilyKey], None]) -> None:
        self._on_news = on_news
        self._lines: dict[FamilyKey, dict[tuple[str, str], _Line]] = defaultdict(dict)

    async def words(self, key: FamilyKey, pods: list[Body], identity: Identity | None) -> dict[str, Word]:
        """By pod, from the schedulers among `pods` that answer. It stops following any others.

        Without a sound identity it calls no new one, and goes on hearing those that it has.
        """
        wanted = {
            (name_of(pod), join_address(ip, SCHEDULER_PORT))
            for pod in pods
            if label(pod, COMPONENT_LABEL) == "scheduler" and (ip := pod.get("status", {}).get("podIP"))
        }
        lines = self._lines[key]
        for gone in lines.keys() - wanted:
            lines.pop(gone).task.cancel()
        if identity and not flaw(identity, datetime.now(UTC)):
            for line in lines.values():
                line.identity = identity
            for name, address in wanted - lines.keys():
                lines[name, address] = _Line(address, identity, lambda: self._on_news(key))
        if not lines:
            del self._lines[key]
        await asyncio.gather(*(line.first_answer() for line in lines.values()))
        return {name: line.word for (name, _), line in lines.items() if line.word}
