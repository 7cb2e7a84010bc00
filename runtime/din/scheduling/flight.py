"""The steps that have been sent and are not back."""

from collections import Counter
from itertools import count

from din.scheduling.step import Entry, Path, Step


class InFlight(dict[int, Step]):
    """By id, the oldest first. Each keeps its pages from being given to another request."""

    def __init__(self) -> None:
        self.on_path: Counter[Path] = Counter()  # without the void ones
        self.void: dict[int, Step] = {}  # their results count for nothing, but they still write their KV
        self._ids = count()

    def live(self) -> list[Step]:
        return [step for step in self.values() if step.id not in self.void]

    def launch(self, epoch: int, path: Path, entries: list[Entry]) -> Step:
        for entry in entries:
            entry.request.ahead += entry.tokens
            entry.request.began = True
            for holding in entry.need.hops:
                holding.steps += 1
        step = Step(next(self._ids), epoch, path, entries)
        self[step.id] = step
        self.on_path[path] += 1
        return step

    def land(self, step: Step) -> list[Entry]:
        """Returns the entries that count."""
        del self[step.id]
        for entry in step.entries:
            for holding in entry.need.hops:
                holding.step_ended()
        if self.void.pop(step.id, None):
            return []
        self._free_place(step.path)
        return step.entries

    def make_void(self, step: Step) -> None:
        self.void[step.id] = step
        self._free_place(step.path)

    def has_overtaken(self, step_id: int) -> bool:
        """An earlier step was lost with a link, and this one is back before the news of that."""
        if step_id not in self or step_id in self.void:
            return False
        step = self[step_id]
        for void in self.void.values():  # it may yet overwrite what this one wrote
            if void.id < step_id and step.has(void.entries[0].request):
                return True
        starts = ((entry.need.start, entry.need.holdings[0]) for entry in step.entries)
        return any(start != holding.computed and not holding.released for start, holding in starts)

    def _free_place(self, path: Path) -> None:
        self.on_path[path] -= 1
        if not self.on_path[path]:
            del self.on_path[path]
