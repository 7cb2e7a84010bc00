"""An executor as the scheduling core sees it: a range of layers and a pool of KV pages."""

from dataclasses import dataclass, field

from din.spec.layers import LayerRange


class PagePool:
    """The page freed last is used first, so that an executor touches no more memory than its peak needs."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.returning = 0  # released, but still named by a step in flight
        self._freed: list[int] = []
        self._untouched = 0  # the first page that has never been used

    @property
    def free(self) -> int:
        return self.size - self._untouched + len(self._freed)

    def take(self, count: int) -> list[int]:
        assert count <= self.free
        reused = [self._freed.pop() for _ in range(min(count, len(self._freed)))]
        fresh = range(self._untouched, self._untouched + count - len(reused))
        self._untouched += len(fresh)
        return [*reused, *fresh]

    def give_back(self, pages: list[int]) -> None:
        self._freed.extend(reversed(pages))


@dataclass(eq=False)
class Replica:
    name: str
    address: str
    layers: LayerRange
    step_tokens: int
    pool: PagePool
    holdings: set["Holding"] = field(default_factory=set)
    computed_tokens: int = 0
    last_routed: int = 0  # the number of the last request sent here
    tripped: bool = False  # its breaker is open
    draining: bool = False

    @property
    def avoided(self) -> bool:
        """It gets only work that no other replica can take."""
        return self.tripped or self.draining


@dataclass(eq=False)
class Holding:
    """One request's KV on one replica."""

    replica: Replica
    pages: list[int] = field(default_factory=list)
    computed: int = 0  # tokens whose KV is known to be there
    steps: int = 0  # in flight, and naming these pages
    released: bool = False

    def __post_init__(self) -> None:
        self.replica.holdings.add(self)

    def release(self) -> None:
        self.released = True
        self.replica.holdings.remove(self)
        self.replica.pool.returning += len(self.pages)
        self._return_pages()

    def step_ended(self) -> None:
        self.steps -= 1
        self._return_pages()

    def _return_pages(self) -> None:
        if self.released and not self.steps:
            self.replica.pool.returning -= len(self.pages)
            self.replica.pool.give_back(self.pages)
            self.pages = []
