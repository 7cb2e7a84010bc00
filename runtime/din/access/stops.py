"""Stop strings in a stream of text."""

from collections.abc import Iterable


class StopFilter:
    """Holds back any text that may turn out to begin a stop string."""

    def __init__(self, stops: Iterable[str]) -> None:
        # For each, how much of it the text ends with. No place before that is ever tried again.
        self._matched = {stop: 0 for stop in stops if stop}
        self.held = ""
        self.stopped = False

    def feed(self, text: str, armed: bool = True) -> str:
        """The text that is safe to send. A stop string that ends in it counts only if it is `armed`."""
        if not self._matched:
            return text
        old, text = len(self.held), self.held + text
        # The stop string that is complete first wins, however the text was cut into pieces.
        places = ((text.find(stop, old - matched), stop) for stop, matched in self._matched.items())
        if armed and (found := [(at + len(stop), at) for at, stop in places if at >= 0]):
            self.held, self.stopped = "", True
            return text[: min(found)[1]]
        self._matched = {stop: _overlap(text, stop, old - matched) for stop, matched in self._matched.items()}
        safe = len(text) - max(self._matched.values())
        self.held = text[safe:]
        return text[:safe]


def _overlap(text: str, stop: str, earliest: int) -> int:
    """The length of the longest end of `text` that `stop` begins with, and is longer than."""
    at = text.find(stop[0], max(earliest, len(text) - len(stop) + 1))
    while at >= 0 and not stop.startswith(text[at:]):
        at = text.find(stop[0], at + 1)
    return len(text) - at if at >= 0 else 0
