"""The pause before another try."""

import asyncio


class Backoff:
    """Each pause is twice the last, up to the longest."""

    def __init__(self, first_seconds: float = 1.0, longest_seconds: float = 30.0) -> None:
        self._first, self._longest = first_seconds, longest_seconds
        self.reset()

    def reset(self) -> None:
        self._next = self._first

    async def pause(self) -> None:
        await asyncio.sleep(self._next)
        self._next = min(2 * self._next, self._longest)
