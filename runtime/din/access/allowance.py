"""A limit for each minute, as a bucket that drains evenly. Reads no clock."""

import math
from dataclasses import dataclass


@dataclass
class Allowance:
    per_minute: int | None = None  # None for no limit
    _used: float = 0.0
    _at: float = 0.0

    def wait(self, amount: int, now: float) -> float:
        """The seconds until `amount` may be spent."""
        if self.per_minute is None:
            return 0
        return max(0.0, self._used_at(now) + amount - self.per_minute) * 60 / self.per_minute

    def spend(self, amount: int, now: float) -> None:
        """It may go into debt. A negative amount gives back."""
        self._used, self._at = max(0.0, self._used_at(now) + amount), now

    def headers(self, unit: str, now: float) -> dict[str, str]:
        """As OpenAI sends them."""
        if self.per_minute is None:
            return {}
        return {
            f"x-ratelimit-limit-{unit}": str(self.per_minute),
            f"x-ratelimit-remaining-{unit}": str(max(0, math.floor(self.per_minute - self._used_at(now)))),
            f"x-ratelimit-reset-{unit}": f"{math.ceil(self.wait(self.per_minute, now))}s",
        }

    def _used_at(self, now: float) -> float:
        if self.per_minute is None:
            return 0
        return max(0.0, self._used - (now - self._at) * self.per_minute / 60)
