"""Stop strings in a stream of text."""

from collections.abc import Iterable


class StopFilter:
    """Holds back any text that may turn out to begin a stop string."""

    def __init__(self, stops: Iterable[str]) -> None:
        self._stops = [stop for stop in stops if stop]
        self.held = ""
        self.stopped = False

    def feed(self, text: str, armed: bool = True) -> str:
        """The text that is safe to send. A stop string that ends in it counts only if it is `armed`."""
        if not self._stops:
            return text
        old, text = len(self.held), self.held + text
        # The stop string that is complete first wins, however the text was cut into pieces.
        places = ((text.find(stop, max(0, old - len(stop) + 1)), stop) for stop in self._stops)
        if armed and (found := [(at + len(stop), at) for at, stop in places if at >= 0]):
            self.held, self.stopped = "", True
            return text[: min(found)[1]]
        safe = min(_partial_match(text, stop) for stop in self._stops)
        self.held = text[safe:]
        return text[:safe]


def _partial_match(text: str, stop: str) -> int:
    """Where the longest end of `text` starts that `stop` begins with."""
    at = text.find(stop[0], max(0, len(text) - len(stop)))
    while at >= 0 and not stop.startswith(text[at:]):
        at = text.find(stop[0], at + 1)
    return at if at >= 0 else len(text)
