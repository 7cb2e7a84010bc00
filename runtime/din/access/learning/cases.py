"""One tenant's examples: a file for each, and an index of them in memory. All of this blocks."""

import hashlib
import logging
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from din.access.learning.case import Case, is_held_out
from din.access.learning.records import entries, remove
from din.access.messages import Json
from din.state.durable import UNFINISHED
from din.state.versioned import Damaged

log = logging.getLogger(__name__)


class Entry(NamedTuple):
    id: str
    topic: int
    created: float
    changed: float
    is_correction: bool


class Cases:
    def __init__(self, folder: Path) -> None:
        self.index: dict[str, Entry] = {}
        self._folder = folder

    def load(self) -> None:
        self.index = {}
        for path in entries(self._folder):
            try:
                if path.name.startswith(UNFINISHED):
                    remove(path)
                else:
                    self._note(Case.read(path))
            except Damaged as error:
                log.warning("%s, and is deleted", error)
                remove(path)

    def read(self, id: str) -> Case:
        return Case.read(self._path(id))

    def page(self, after: str | None, limit: int) -> tuple[list[Json], bool]:
        """The newest first, and whether there are more."""
        ids = [each.id for each in sorted(self.index.values(), key=attrgetter("created", "id"), reverse=True)]
        rest = ids[ids.index(after) + 1 :] if after else ids
        return [self.read(id).shown() for id in rest[:limit]], len(rest) > limit

    def put(self, case: Case) -> None:
        case.write(self._path(case.id))
        self._note(case)

    def delete(self, id: str) -> None:
        remove(self._path(id))
        del self.index[id]

    def prune(self, changed_after: float, most: int) -> None:
        for entry in [each for each in self.index.values() if each.changed <= changed_after]:
            self.delete(entry.id)
        if (excess := len(self.index) - most) > 0:
            for entry in self._by_worth()[:excess]:
                self.delete(entry.id)

    def split(self) -> tuple[list[Entry], list[Entry]]:
        """Those to train on, and those held out. Of a prompt's, the last correction or else answer."""
        best = sorted({each.topic: each for each in self._by_worth()}.values(), key=attrgetter("topic"))
        return (
            [each for each in best if not is_held_out(each.topic)],
            [each for each in best if is_held_out(each.topic)],
        )

    def count_new(self, since: float) -> int:
        """Prompts that were first stored, or corrected, after that time."""
        entries = self.index.values()
        known = {each.topic for each in entries if each.created <= since}
        corrected = {each.topic for each in entries if each.is_correction and each.changed > since}
        return len(({each.topic for each in entries} - known) | corrected)

    def _by_worth(self) -> list[Entry]:
        return sorted(self.index.values(), key=attrgetter("is_correction", "changed"))

    def _note(self, case: Case) -> None:
        is_correction = case.source == "correction"
        self.index[case.id] = Entry(case.id, case.topic, case.created, case.changed, is_correction)

    def _path(self, id: str) -> Path:
        """A caller may have chosen the id."""
        return self._folder / f"{hashlib.sha256(id.encode()).hexdigest()[:32]}.json"
