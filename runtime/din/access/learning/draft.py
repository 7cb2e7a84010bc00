"""The draft as a pupil. It learns the network's own answers, so as to guess more of their tokens."""

import hashlib
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import aclosing
from pathlib import Path

from din.access.admission import Visit
from din.access.bodies import ChatBody, CompletionBody
from din.access.cascade.chunks import Answer, Chunk
from din.access.cascade.listener import Attendant
from din.access.choice import Piece
from din.access.exchange import Exchange
from din.access.learning.archive import FOLDER
from din.access.learning.exam import ANSWER_TOKENS
from din.access.learning.verdict import DraftScores, Result
from din.access.replies import Reply
from din.access.served import ServedModel
from din.scheduling.drafting.school import School
from din.scheduling.tuning.course import Example, Recipe, Update
from din.spec.draft import DraftSpec

NO_CORRECTIONS = (
    "corrections cannot help here: it is the draft that learns, and it only guesses the large model's own "
    "tokens; to change answers, use a fine-tuning job"
)


def folder_for(draft: DraftSpec) -> str:
    """Its adapters must meet no other model, least of all one whose answers they would change."""
    digest = hashlib.sha256(repr((draft.model.source, draft.model.revision)).encode())
    return f"{FOLDER}-{digest.hexdigest()[:16]}"


class DraftPupil:
    def __init__(self, school: School, recipe: Recipe, longest: int) -> None:
        self.longest = longest
        self._school, self._recipe = school, recipe

    async def tune(
        self, examples: Sequence[Example], folder: Path, on_update: Callable[[Update], None], tenant: str
    ) -> Path:
        return await self._school.tune(examples, self._recipe, folder, on_update)

    async def examine(
        self, tenant: str, held_out: Sequence[Example], candidate: Path, incumbent: Path | None
    ) -> Result:
        scored = [Example(tokens, [answers[-1][:ANSWER_TOKENS]]) for tokens, answers in held_out]
        new, old = await self._school.guessed([candidate, incumbent], scored)
        objection = f"it guesses {new:.1%} of the held-out answers' tokens, and the incumbent {old:.1%}"
        return Result(DraftScores(guessed=new), DraftScores(guessed=old), None if new > old else objection)

    async def use(self, tenant: str, adapter: Path | None) -> None:
        await self._school.use(tenant, adapter)

    def assign(self, visit: Visit) -> None:
        visit.has_own_draft = True


async def answer_and_tell(
    model: ServedModel, name: str, attend: Attendant, exchange: Exchange, body: ChatBody | CompletionBody
) -> None:
    """Answers as the network does without learning, and tells the listener the first choice."""
    visit, listener = exchange.visit, await attend(exchange, body)

    def new_reply() -> Reply:
        return Reply(body, body.model or name, visit, model.tokenizer.spell)

    async def overheard(pieces: AsyncIterator[Piece]) -> AsyncIterator[Piece]:
        first = []
        async for piece in pieces:
            if piece.choice == 0:
                first.append(piece._replace(scored=()))
            yield piece
        # Before the reply ends, since the client may leave then and so cancel this.
        answer = Answer(isinstance(body, ChatBody), 0)
        answer.add(Chunk.model_validate_json(await new_reply().whole(_each(first))))
        listener.hear(answer)

    await model.prepare(body, visit)
    for choice in visit.choices:
        choice.request.has_own_draft = visit.has_own_draft
    async with aclosing(model.generate(visit)) as pieces:
        await exchange.send_reply(new_reply(), overheard(pieces))


async def _each(pieces: list[Piece]) -> AsyncIterator[Piece]:
    for piece in pieces:
        yield piece
