"""A request while the engine has it."""

import asyncio

from din.scheduling.request import Request


class Generation:
    def __init__(self, request: Request, changed: asyncio.Event) -> None:
        self.request = request
        self.changed = changed
        self._stuck: tuple[int, float] | None = None  # how far it had got, and when it is given up

    def wait_anew(self) -> None:
        self._stuck = None

    def is_hopeless(self, now: float, give_up_at: float) -> bool:
        """Call this whenever it is held up. The first `give_up_at` since its last progress counts."""
        if self._stuck is None or self._stuck[0] != self.request.furthest:
            self._stuck = (self.request.furthest, give_up_at)
        return now >= self._stuck[1]
