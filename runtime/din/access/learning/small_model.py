"""A cascade's small model as a pupil. It is scored by ordinary requests, which all others go before."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from itertools import batched
from pathlib import Path
from statistics import fmean

from din.access.admission import Visit
from din.access.cascade.confidence import confidence, likeliest_of
from din.access.learning.exam import Exam
from din.access.learning.pupil import Attempt
from din.access.learning.verdict import Result
from din.access.tuning.scoring import LAST_PRIORITY, run_through_outages
from din.errors import DinError
from din.scheduling.adapters.adapter import Adapter
from din.scheduling.adapters.library import MAX_VERSIONS
from din.scheduling.modes import Modes
from din.scheduling.request import Request, Scoring
from din.scheduling.tuning.course import Example, Recipe, Update, longest_example
from din.spec.cascade import CascadeSettings

AT_ONCE = 4  # they share steps with callers' requests, and lengthen those


class SmallModel:
    def __init__(
        self,
        modes: Modes,
        stop_tokens: frozenset[int],
        cascade: CascadeSettings,
        recipe: Recipe,
        min_agreement: float,
    ) -> None:
        self._network, self._tuner, self._library = modes.network, modes.tuner, modes.adapters
        self.longest = longest_example(modes.network.profile) - 1  # scoring draws one more
        self.adapters: dict[str, Adapter | None] = {}  # by tenant
        self._stop_tokens, self._cascade, self._recipe = stop_tokens, cascade, recipe
        self._min_agreement = min_agreement
        # Open until they are used, so that executors keep them and no request waits for a fetch.
        self._passed: dict[str, Adapter] = {}
        self._turn = asyncio.Lock()

    async def tune(
        self, examples: Sequence[Example], folder: Path, on_update: Callable[[Update], None], tenant: str
    ) -> Path:
        self._check_room(tenant)
        return await self._tuner.tune(examples, self._recipe, folder, on_update)

    async def examine(
        self, tenant: str, held_out: Sequence[Example], candidate: Path, incumbent: Path | None
    ) -> Result:
        examined = await self._library.open(candidate)
        result = await Exam(self, tenant, held_out).compare(candidate, incumbent, self._min_agreement)
        if not result.objection:
            self._passed[tenant] = examined
        return result

    async def losses(self, tenant: str, adapter: Path | None, examples: Sequence[Example]) -> list[float]:
        asks = [(each.tokens, each.answers[-1].start, 1) for each in examples]
        losses = []
        for request, each in zip(await self._ask(tenant, adapter, asks), examples, strict=True):
            assert request.scoring
            losses.append(-fmean(score.logprob for score in request.scoring.scores[: len(each.answers[-1])]))
        return losses

    async def attempts(self, tenant: str, adapter: Path | None, examples: Sequence[Example]) -> list[Attempt]:
        window = self._cascade.window
        asks = [
            (each.tokens[: answer.start], answer.start, max(window, len(answer)))
            for each in examples
            for answer in each.answers[-1:]
        ]
        return [self._judge(request) for request in await self._ask(tenant, adapter, asks)]

    async def use(self, tenant: str, adapter: Path | None) -> None:
        opened = None
        try:
            opened = await self._library.open(adapter) if adapter else None
        finally:  # the former one may have been deleted
            self.adapters[tenant] = opened
            self._passed.pop(tenant, None)

    def assign(self, visit: Visit) -> None:
        visit.adapter = self.adapters.get(visit.caller.name)

    def _check_room(self, tenant: str) -> None:
        """Half of the room is left to named adapters, and one place to the next candidate."""
        sizes = [each.size for each in self.adapters.values() if each]
        if sizes and not self.adapters.get(tenant):
            places = min(MAX_VERSIONS, self._network.profile.adapter_room // max(sizes)) // 2
            if len(sizes) + 2 > places:
                raise DinError("other keys' learned adapters fill their room; an admin can delete some")

    def _judge(self, request: Request) -> Attempt:
        assert request.scoring
        answer, window = request.tokens[request.scoring.first :], self._cascade.window
        sureness = confidence(likeliest_of(request, request.scoring.first, len(answer)), window)
        return Attempt(answer, sureness >= self._cascade.threshold)

    async def _ask(
        self, tenant: str, folder: Path | None, asks: Sequence[tuple[Sequence[int], int, int]]
    ) -> list[Request]:
        """Each has tokens, the position from which they are scored, and how many more to draw."""
        adapter = await self._library.open(folder) if folder else None

        def make(tokens: Sequence[int], first: int, more: int) -> Request:
            return Request(
                list(tokens),
                min(len(tokens) + more, self.longest + 1),
                stop_tokens=self._stop_tokens,
                tenant=tenant,
                priority=LAST_PRIORITY,
                scoring=Scoring(first, 0),
                adapter=adapter,
            )

        requests = []
        for some in batched(asks, AT_ONCE):
            async with self._turn:
                runs = (run_through_outages(self._network.engine, partial(make, *each)) for each in some)
                requests += await asyncio.gather(*runs)
            if failed := next((each for each in requests[-len(some) :] if each.error), None):
                raise DinError(f"a held-out example cannot be scored: {failed.error}")
        return requests
