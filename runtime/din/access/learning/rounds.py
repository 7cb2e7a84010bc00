"""One round: tune a candidate, examine it beside the incumbent, and promote it or not."""

import asyncio
import logging
import shutil
import time
from contextlib import suppress
from pathlib import Path

from din.access.errors import ApiError
from din.access.learning.history import Plan, Round, State
from din.access.learning.meters import Meters
from din.access.learning.pupil import Pupil
from din.access.learning.records import explain, remove
from din.access.learning.tenant import ADAPTER, PLAN, Tenant
from din.access.learning.verdict import Result
from din.access.tokenizer import Tokenizer
from din.errors import DinError
from din.scheduling.tuning.course import Example
from din.spec.learning import LearningSettings
from din.state.durable import discard_drafts, drafting, put_in_place

LEAST_EXAMPLES = 10  # on each side of the split
MOST_HELD_OUT = 200
RETRY_SECONDS = 10

log = logging.getLogger(__name__)


class Rounds:
    def __init__(
        self, pupil: Pupil, tokenizer: Tokenizer, settings: LearningSettings, meters: Meters
    ) -> None:
        self._pupil, self._tokenizer, self._meters = pupil, tokenizer, meters
        self.longest = min(settings.max_tokens, pupil.longest)
        # Corrections and copies take up some of `max_examples`, so more new ones may never be there.
        self._due_at = min(settings.round_after, settings.max_examples // 2)
        self._turn = asyncio.Lock()  # so only one holds examples and a candidate, and a job waits for one

    async def start_if_due(self, tenant: Tenant) -> None:
        """Or resumes one that a restart has cut short. This and `start` need the tenant's lock."""
        if tenant.history and (running := tenant.history.running):
            if not tenant.is_studying:
                tenant.run(self._run(tenant, running))
        elif self._due_at and await tenant.count_new() >= self._due_at:
            with suppress(TooFew):
                await self.start(tenant)

    async def start(self, tenant: Tenant) -> None:
        training, held_out = await asyncio.to_thread(tenant.cases.split)
        _check_enough(len(training), len(held_out))
        assert tenant.history
        plan = Plan(
            training={each.id: each.topic for each in training},
            held_out={each.id: each.topic for each in held_out[:MOST_HELD_OUT]},
        )
        number = 1 + max((each.number for each in tenant.history.rounds), default=0)
        round = Round(
            number=number, started=time.time(), trained_on=len(training), held_out=len(plan.held_out)
        )
        await asyncio.to_thread(plan.write, tenant.round_folder(number) / PLAN)
        await tenant.record(round)
        tenant.run(self._run(tenant, round))

    async def _run(self, tenant: Tenant, round: Round) -> None:
        try:
            async with self._turn:
                result = await self._study(tenant, round)
            state = State.REFUSED if result.objection else State.PROMOTED
            outcome = {"state": state, "reason": result.objection}
            scores = {"candidate": result.candidate, "incumbent": result.incumbent}
            round = round.model_copy(update=outcome | scores)
        except Exception as error:
            round = round.model_copy(update={"state": State.FAILED, "reason": explain(error)})
        round.ended, tenant.progress = time.time(), None
        while True:
            try:
                async with tenant.lock:
                    await tenant.record(round)
                break
            except OSError as error:
                log.error("the end of a round cannot be recorded: %s", explain(error))
                await asyncio.sleep(RETRY_SECONDS)
        self._meters.rounds.labels(round.state).inc()
        log.info("a round of learning has ended: %s", ", ".join(filter(None, [round.state, round.reason])))

    async def _study(self, tenant: Tenant, round: Round) -> Result:
        assert tenant.history
        folder, name = tenant.round_folder(round.number), tenant.history.tenant
        async with tenant.lock:
            plan = await tenant.plan(round)
            training = await asyncio.to_thread(self._examples, tenant, plan.training)
            held_out = await asyncio.to_thread(self._examples, tenant, plan.held_out)
            _check_enough(len(training), len(held_out))
        tuned = await self._pupil.tune(
            training, folder / "course", lambda update: setattr(tenant, "progress", update), name
        )
        async with tenant.lock:
            await asyncio.to_thread(_copy, tuned, folder / ADAPTER)
        return await self._pupil.examine(name, held_out, folder / ADAPTER, tenant.adapter())

    def _examples(self, tenant: Tenant, topics: dict[str, int]) -> list[Example]:
        """Some may have expired or changed since, or be too long for new settings."""
        examples = []
        for id, topic in topics.items():
            with suppress(ApiError, FileNotFoundError):
                if (case := tenant.cases.read(id)).topic == topic:
                    examples.append(case.to_example(self._tokenizer, self.longest))
        return examples


class TooFew(DinError):
    pass


def _check_enough(training: int, held_out: int) -> None:
    if min(training, held_out) < LEAST_EXAMPLES:
        raise TooFew(
            f"a round needs {LEAST_EXAMPLES} different prompts to train on and as many held out, "
            f"and there are {training} and {held_out}"
        )


def _copy(tuned: Path, adapter: Path) -> None:
    """The course stays whole until the round has ended, so that a restart need not train again."""
    discard_drafts(adapter.parent)
    remove(adapter)
    with drafting(adapter.parent) as draft:
        for file in tuned.iterdir():
            shutil.copyfile(file, draft / file.name).chmod(0o600)
        put_in_place(draft, adapter)
