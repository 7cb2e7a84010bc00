"""Spares requests the wait for a larger model that has just failed. Reads no clock."""

FIRST_REST_SECONDS = 5.0
LONGEST_REST_SECONDS = 60.0


class Breaker:
    """After a rest, one request tries again. Each such trial that fails doubles the rest."""

    def __init__(self, trial_seconds: float, strikes: int = 1) -> None:
        """The first rest begins after `strikes` failures in a row."""
        self.failure: str | None = None
        self._trial_seconds = trial_seconds
        self._strikes, self._in_a_row = strikes, 0
        self._rest = self._until = 0.0
        self._on_trial = False

    def lets_pass(self, now: float) -> bool:
        if self.failure is None:
            return True
        if now < self._until:
            return False
        self._until, self._on_trial = now + self._trial_seconds, True
        return True

    def succeed(self) -> None:
        self.failure, self._on_trial, self._in_a_row = None, False, 0

    def fail(self, reason: str, now: float, asked_seconds: float = 0) -> None:
        """`asked_seconds` is the server's Retry-After."""
        self._in_a_row += 1
        if self._in_a_row < self._strikes:
            return
        if self.failure is None:
            self._rest = FIRST_REST_SECONDS
        elif self._on_trial:
            self._rest = min(2 * self._rest, LONGEST_REST_SECONDS)
        self.failure, self._on_trial = reason, False
        self._until = now + max(self._rest, min(asked_seconds, LONGEST_REST_SECONDS))
