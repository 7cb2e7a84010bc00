"""How long a step takes, as a straight line in its tokens that is fitted to the last few."""

# The share of a sample's weight that is left after the next.
MEMORY = 0.98
# Until sizes vary, this many tokens are taken to double the time, as on a CPU.
DOUBLING_TOKENS = 12
# The weight of that assumption, in samples that are one token from the mean.
PRIOR_WEIGHT = 2
# A sample counts as at most this many times the mean, or more if it is larger: it may have met a stall.
MOST_SURPRISE = 2
# It begins to fade after this many steps without a sample.
FRESH_STEPS = 16


class Cost:
    def __init__(self) -> None:
        self.each = 0.0  # seconds for a further token
        self._fixed = 0.0
        self._age = 0
        self._weight = self._tokens = self._seconds = self._variance = self._covariance = 0.0

    def seconds(self, tokens: float) -> float:
        """0 until there is a sample."""
        return self._fixed + self.each * tokens

    def hear(self, tokens: int, seconds: float) -> None:
        if self._seconds:
            seconds = min(seconds, MOST_SURPRISE * self._seconds * max(1, tokens / self._tokens))
        self._weight, self._age = MEMORY * self._weight + 1, 0
        off = tokens - self._tokens
        self._tokens += off / self._weight
        self._seconds += (seconds - self._seconds) / self._weight
        self._variance = MEMORY * self._variance + off * (tokens - self._tokens)
        self._covariance = MEMORY * self._covariance + off * (seconds - self._seconds)
        prior = self._seconds / (DOUBLING_TOKENS + self._tokens)
        fitted = (self._covariance + PRIOR_WEIGHT * prior) / (self._variance + PRIOR_WEIGHT)
        # Noise must not make a token cost all of a step, or no other size would ever be tried again.
        self.each = min(max(0.0, fitted), self._seconds / (self._tokens + 1))
        self._fixed = self._seconds - self.each * self._tokens

    def fade(self) -> None:
        """At each step, so that what has proved too costly is tried again in time."""
        self._age += 1
        if self._age <= FRESH_STEPS:
            return
        self._weight *= MEMORY
        self._seconds *= MEMORY
        self._covariance *= MEMORY
        self._fixed *= MEMORY
        self.each *= MEMORY
