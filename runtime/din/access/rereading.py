"""Files that may change under a running scheduler, as a mounted Secret's do."""

import logging
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from din.errors import DinError

LOOK_SECONDS = 1.0

log = logging.getLogger(__name__)


class Reread[T]:
    """What `load` makes of some files. A bad change leaves the last good value in use."""

    def __init__(self, paths: Sequence[Path], load: Callable[[], T], first: T | None = None) -> None:
        """`first` stands in for files that are bad from the start."""
        self._paths, self._load = paths, load
        self._seen, self._looked_at = self._contents(), time.monotonic()
        self._value = load() if first is None else first

    def get(self) -> T:
        if time.monotonic() - self._looked_at >= LOOK_SECONDS:
            before, self._seen, self._looked_at = self._seen, self._contents(), time.monotonic()
            if self._seen != before:
                try:
                    self._value = self._load()
                except DinError as error:
                    log.warning("a change is not taken: %s", error)
        return self._value

    def _contents(self) -> list[bytes | None]:
        return [_content(path) for path in self._paths]


def _content(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:
        return None
