"""An executor as the scheduling core sees it: a range of layers and a pool of KV pages."""

from dataclasses import dataclass, field

from din.scheduling.pages import PagePool
from din.spec.layers import LayerRange
from din.transport.steps import PAGE_TOKENS

# Reading a stage's weights takes about as long as computing this share of a full step.
FIXED_SHARE = 1 / 8


@dataclass(eq=False)
class Replica:
    name: str
    address: str
    layers: LayerRange
    step_tokens: int
    pool: PagePool
    site: str = ""
    holdings: set["Holding"] = field(default_factory=set)
    computed_tokens: int = 0
    last_routed: int = 0  # the number of the last request sent here
    tripped: bool = False  # its breaker is open
    draining: bool = False
    ill_linked: bool = False  # a link of its own has degraded, and a replica's has not

    @property
    def avoided(self) -> bool:
        """It gets only work that no other replica can take."""
        return self.tripped or self.draining or self.ill_linked

    def step_cost(self, tokens: float) -> float:
        """In units of the time that it takes to read the weights."""
        return 1 + tokens / (FIXED_SHARE * self.step_tokens)


@dataclass(eq=False)
class Holding:
    """One request's KV on one replica."""

    replica: Replica
    pages: list[int] = field(default_factory=list)
    computed: int = 0  # tokens whose KV is known to be there
    bare: int = 0  # before this token, KV may have been copied in, and nothing can be replayed
    steps: int = 0  # steps and copies in flight that name these pages
    released: bool = False

    def __post_init__(self) -> None:
        self.replica.holdings.add(self)

    def advance(self, computed: int, names: list[bytes]) -> None:
        for index in range(self.computed // PAGE_TOKENS, computed // PAGE_TOKENS):
            self.replica.pool.publish(self.pages[index], names[index], index * PAGE_TOKENS < self.bare)
        self.computed = computed

    def reuse(self, names: list[bytes], limit: int, bare_limit: int) -> None:
        """Takes, in place of its own, the next pages that are already computed, up to these many tokens."""
        pool = self.replica.pool
        for index in range(self.computed // PAGE_TOKENS, limit // PAGE_TOKENS):
            end, is_bare = (index + 1) * PAGE_TOKENS, pool.is_bare(names[index])
            if (is_bare and end > bare_limit) or (page := pool.share(names[index])) is None:
                return
            pool.give_back(self.pages[index : index + 1])
            self.pages[index : index + 1] = [page]
            self.computed, self.bare = end, end if is_bare else self.bare

    def rewind(self, tokens: int) -> None:
        """To the start of the page that has this token, since named pages are never written again."""
        index = tokens // PAGE_TOKENS
        self.replica.pool.give_back(self.pages[index:])
        del self.pages[index:]
        self.computed = self.bare = index * PAGE_TOKENS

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
