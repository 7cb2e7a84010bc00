"""A request while the engine has it."""

import asyncio
from collections.abc import AsyncIterator

from din.scheduling.request import Request


class Generation:
    """Iterating gives the tokens drawn since the last time, until the request ends."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.prompt_length = len(request.tokens)
        self.changed = asyncio.Event()
        self._stuck: tuple[int, float] | None = None  # how far it had got, and when it is given up

    def is_hopeless(self, now: float, give_up_at: float) -> bool:
        """Call this whenever it is held up. The first `give_up_at` since its last progress counts."""
        if self._stuck is None or self._stuck[0] != self.request.furthest:
            self._stuck = (self.request.furthest, give_up_at)
        return now >= self._stuck[1]

    async def __aiter__(self) -> AsyncIterator[list[int]]:
        read = self.prompt_length
        while True:
            await self.changed.wait()
            self.changed.clear()
            tokens, ended = self.request.tokens[read:], self.request.ending is not None
            read += len(tokens)
            if tokens:
                yield tokens
            if ended:
                return
