"""Holds training to its share of the time, by resting between products."""

import ctypes
import sys
import threading
import time
from collections.abc import Callable

SPELL_SECONDS = 0.004  # shorter spells of work would lose more to cold caches, here and in serving
BEAT_SECONDS = 1.0
OMP_PAUSE_SOFT = 1


class Stopped(Exception):
    """The sitting is over."""


class Breath:
    def __init__(self, beat: Callable[[], None], settle: Callable[[], None]) -> None:
        """`beat` is called now and then during work and rest. `settle` waits for what a GPU was given."""
        self._beat, self._settle = beat, settle
        self._pause_threads = getattr(ctypes.CDLL(None), "omp_pause_resource_all", None)
        self._share = 1.0
        self._is_stopped = False
        self._changed = threading.Condition()
        self._worked = 0.0  # seconds, since the last rest
        self._since = self._beaten_at = time.monotonic()

    def set_share(self, share: float) -> None:
        with self._changed:
            self._share = share
            self._changed.notify_all()

    def stop(self) -> None:
        with self._changed:
            self._is_stopped = True
            self._changed.notify_all()

    def resume(self) -> None:
        """The time since the last breath was spent waiting."""
        self._since = time.monotonic()

    def __call__(self) -> None:
        if self._share < 1:
            self._settle()
            self._worked += time.monotonic() - self._since
            if self._worked >= SPELL_SECONDS:
                self._rest(time.monotonic() + self._worked * (1 / self._share - 1))
                self._worked = 0
        else:
            self._worked = SPELL_SECONDS  # so that it gives way at once
        self._since = self._pulse()

    def make_way(self) -> None:
        """Before a wait. Ends this thread's OpenMP team, which would spin on serving's cores.

        And while there are more threads than cores, serving's own team sleeps between its kernels.
        """
        if self._share < 1 and self._pause_threads and sys.platform == "linux":
            self._pause_threads(OMP_PAUSE_SOFT)

    def _rest(self, until: float) -> None:
        self.make_way()
        with self._changed:
            while (left := until - self._pulse()) > 0 and self._share < 1:
                self._changed.wait(min(left, BEAT_SECONDS))

    def _pulse(self) -> float:
        if self._is_stopped:
            raise Stopped
        if (now := time.monotonic()) - self._beaten_at >= BEAT_SECONDS:
            self._beaten_at = now
            self._beat()
        return now
