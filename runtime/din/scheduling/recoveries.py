"""The last losses of serving executors, and how long each left the model without a route."""

import time
from collections import deque
from collections.abc import Callable

from din.scheduling.hooks import Hook
from din.scheduling.registry import Member
from din.spec.snapshot import Recovery

REMEMBERED = 32


class Recoveries(deque[Recovery]):
    """The oldest first."""

    def __init__(self, has_route: Callable[[], bool], clock: Callable[[], float] = time.monotonic) -> None:
        super().__init__(maxlen=REMEMBERED)
        self.losses = 0
        self.on_recovered = Hook[[float]]()  # with its seconds
        self._has_route, self._clock = has_route, clock
        self._open: deque[tuple[Recovery, float]] = deque(maxlen=REMEMBERED)

    def note_loss(self, member: Member, reason: str) -> None:
        """Call this once it is off every route. One that never served leaves nothing to recover."""
        if member.replica:
            self.losses += 1
            self.append(Recovery(node_id=member.node_id, layers=member.layers, reason=reason, at=time.time()))
            self._open.append((self[-1], now := self._clock()))
            self._close(now)

    def note_arrival(self, member: Member) -> None:
        self._close(self._clock())

    def _close(self, now: float) -> None:
        while self._open and self._has_route():
            recovery, began = self._open.popleft()
            recovery.seconds = now - began
            self.on_recovered(recovery.seconds)
