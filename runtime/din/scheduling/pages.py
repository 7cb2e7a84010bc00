"""One executor's KV pages. A full page is named by the tokens that lead up to its end, and can be shared.

A page is bare if its KV was copied in. It then lacks the activations that the executor could replay.
"""

import hashlib
from array import array
from collections import Counter, OrderedDict
from collections.abc import Sequence
from itertools import takewhile

from din.transport.steps import PAGE_TOKENS


def extend_names(names: list[bytes], tokens: Sequence[int], tenant: str, adapter: str) -> None:
    """Adds the names of the pages that the tokens now fill. Tenants share none, and so cannot time any."""
    for start in range(len(names) * PAGE_TOKENS, len(tokens) - PAGE_TOKENS + 1, PAGE_TOKENS):
        content = array("i", tokens[start : start + PAGE_TOKENS]).tobytes()
        before = names[-1] if names else hashlib.blake2b(repr((tenant, adapter)).encode()).digest()
        names.append(hashlib.blake2b(before + content, digest_size=16).digest())


class PagePool:
    """The page freed last is used first, so that an executor touches no more memory than it has to."""

    def __init__(self, size: int, idle_limit: int = 0) -> None:
        """`idle_limit` is how many named pages are kept for a later request, while none uses them."""
        self.size = size
        self.returning = 0  # released, but still named by a step in flight
        self._idle_limit = idle_limit
        self._freed: list[int] = []
        self._untouched = 0  # the first page that has never been used
        self._users: Counter[int] = Counter()
        self._by_name: dict[bytes, int] = {}
        self._names: dict[int, bytes] = {}
        self._bare: set[bytes] = set()
        self._idle: OrderedDict[int, None] = OrderedDict()  # the longest unused first

    @property
    def free(self) -> int:
        return self.size - len(self._users)

    def take(self, count: int) -> list[int]:
        assert count <= self.free
        while len(self._freed) + self.size - self._untouched < count:
            self._evict()
        reused = [self._freed.pop() for _ in range(min(count, len(self._freed)))]
        fresh = range(self._untouched, self._untouched + count - len(reused))
        self._untouched += len(fresh)
        self._users.update(pages := [*reused, *fresh])
        return pages

    def share(self, name: bytes) -> int | None:
        """The page of this name, if there is one. It is given back like any other, and never written."""
        if (page := self._by_name.get(name)) is not None:
            self._idle.pop(page, None)
            self._users[page] += 1
        return page

    def __contains__(self, name: bytes) -> bool:
        return name in self._by_name

    def is_bare(self, name: bytes) -> bool:
        return name in self._bare

    def publish(self, page: int, name: bytes, bare: bool = False) -> None:
        if self._idle_limit and name not in self._by_name:
            self._by_name[name], self._names[page] = page, name
            if bare:
                self._bare.add(name)

    def withdraw(self, names: list[bytes]) -> None:
        """No later request is to get these pages."""
        for name in names:
            if (page := self._by_name.pop(name, None)) is not None:
                del self._names[page]
                self._bare.discard(name)
                if page in self._idle:
                    del self._idle[page]
                    self._freed.append(page)

    def held(self, names: list[bytes]) -> int:
        """How many of the first of these pages it has."""
        return len(list(takewhile(self._by_name.__contains__, names)))

    def in_use(self, names: list[bytes]) -> int:
        """How many of the first of these pages could be shared at no cost in free ones."""
        return sum(1 for _ in takewhile(lambda name: self._by_name.get(name) in self._users, names))

    def give_back(self, pages: list[int]) -> None:
        # The end of a sequence is evicted first, since it is of no use without the beginning.
        for page in reversed(pages):
            self._users[page] -= 1
            if self._users[page]:
                continue
            del self._users[page]
            if page in self._names:
                self._idle[page] = None
            else:
                self._freed.append(page)
        while len(self._idle) > self._idle_limit:
            self._evict()

    def _evict(self) -> None:
        self.withdraw([self._names[next(iter(self._idle))]])
