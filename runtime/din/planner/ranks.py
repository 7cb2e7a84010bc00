"""How the ranks of a stage share its heads, and any other width."""

from typing import NamedTuple

# Shares of a wide matrix are multiples of this, so that no kernel's tile is left part full.
ALIGNMENT = 32


class Rank(NamedTuple):
    number: int
    of: int

    def share(self, width: int) -> range:
        unit = ALIGNMENT if width >= 8 * ALIGNMENT * self.of else 1
        units = -(-width // unit)
        start, stop = (unit * (units * each // self.of) for each in (self.number, self.number + 1))
        return range(start, min(stop, width))

    def heads(self, heads: int, kv_heads: int) -> tuple[range, range]:
        """Its query heads and its KV heads. With too few KV heads, several ranks have a copy of each."""
        sharing = heads // kv_heads
        if self.of <= kv_heads:
            kv = self.share(kv_heads)
            return range(kv.start * sharing, kv.stop * sharing), kv
        holders = [Rank(kv_head, kv_heads).share(self.of) for kv_head in range(kv_heads)]
        kv_head = next(kv_head for kv_head, ranks in enumerate(holders) if self.number in ranks)
        within = Rank(holders[kv_head].index(self.number), len(holders[kv_head])).share(sharing)
        first = kv_head * sharing
        return range(first + within.start, first + within.stop), range(kv_head, kv_head + 1)


SOLE_RANK = Rank(0, 1)
