"""Where each token of a step belongs: its sequence, its position and its place in the KV cache."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from din.transport.din_pb2 import Step
from din.transport.steps import MAX_STEP_TOKENS, PAGE_TOKENS

Integers = NDArray[np.int64]


class BadInput(ValueError):
    """What came over the wire does not fit the model. Nothing has been computed from it."""


class Outdated(BadInput):
    """What a step that was given up may find, such as that its adapter has gone. It is no sign of a fault."""


def check_route(step: Step, is_last: bool) -> None:
    if not step.hops:
        raise BadInput("a step has no hop")
    if is_last and (step.replay or len(step.hops) > 1):
        raise BadInput("the last stage keeps no activations, and passes none on")


class Batch:
    """Tokens lie one sequence after another. Kernels check no bounds, so every index is checked here."""

    def __init__(
        self,
        starts: Iterable[int],
        counts: Iterable[int],
        pages: Iterable[int],
        page_limit: int,
        context: int,
    ) -> None:
        self.starts: Integers = np.fromiter(starts, np.int64)
        self.counts: Integers = np.fromiter(counts, np.int64)
        self.pages: Integers = np.fromiter(pages, np.int64)
        if not 0 < len(self.starts) == len(self.counts):
            raise BadInput("a step needs a start and a count for each of its sequences")
        self.lengths = self.starts + self.counts
        self.size = int(self.counts.sum())
        if self.starts.min() < 0 or self.counts.min() < 1 or self.lengths.max() > context:
            raise BadInput(f"a step's positions must lie within the context of {context} tokens")
        if self.size > MAX_STEP_TOKENS:
            raise BadInput(f"a step has {self.size} tokens, and the limit is {MAX_STEP_TOKENS}")
        page_counts = -(-self.lengths // PAGE_TOKENS)
        if page_counts.sum() != len(self.pages) or self.pages.min() < 0 or self.pages.max() >= page_limit:
            raise BadInput("a step's block tables do not match its sequences or the cache")

        self.first_rows: Integers = self.counts.cumsum() - self.counts
        self.table_starts: Integers = page_counts.cumsum() - page_counts
        self.positions: Integers = np.arange(self.size) + (self.starts - self.first_rows).repeat(self.counts)
        # For each token, where its sequence's block table begins in `pages`.
        self.tables: Integers = self.table_starts.repeat(self.counts)

    @property
    def slots(self) -> Integers:
        """Each token's place, counting through the cache's pages."""
        return self.slots_at(self.tables, self.positions)

    def slots_at(self, tables: Integers, positions: Integers) -> Integers:
        pages: Integers = self.pages[tables + positions // PAGE_TOKENS]
        return pages * PAGE_TOKENS + positions % PAGE_TOKENS

    @property
    def last_rows(self) -> Integers:
        return self.first_rows + self.counts - 1
