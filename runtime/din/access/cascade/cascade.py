"""Decides who answers. Nothing is sent until that is settled, so no text is ever taken back."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from statistics import fmean

from pydantic_core import to_json

from din.access.bodies import ChatBody, CompletionBody
from din.access.cascade import tally, via
from din.access.cascade.chunks import CHARACTERS_PER_TOKEN, Answer
from din.access.cascade.confidence import confidence, is_enough, likeliest_of
from din.access.cascade.larger import Larger
from din.access.cascade.listener import Attendant, Listener, unattended
from din.access.cascade.tally import Outcome, Ruling, Tally
from din.access.cascade.upstream import Failure
from din.access.choice import Choice, Piece
from din.access.errors import ApiError
from din.access.exchange import Exchange
from din.access.preparing import Body
from din.access.replies import Reply
from din.access.served import ServedModel
from din.scheduling.request import Scoring

TOO_LONG = "the request is too long for the small model"
SPOT_CHECK = "it is a spot check, for learning"


class Cascade:
    def __init__(self, larger: Larger, small: ServedModel, name: str) -> None:
        """`name` is the small model's."""
        self.larger, self.small, self.name = larger, small, name
        self.tally = Tally(small.metrics.registry)
        self.attendant: Attendant = unattended
        self._via = via.Via()

    async def answer(self, exchange: Exchange, body: Body) -> None:
        onward = self._via.onward(exchange.header(via.HEADER)) | exchange.visit.lineage.onward()
        await _Passage(self, exchange, body, onward, await self.attendant(exchange, body)).run()


class _Passage:
    """One request on its way through the cascade."""

    def __init__(
        self, cascade: Cascade, exchange: Exchange, body: Body, onward: dict[str, str], listener: Listener
    ) -> None:
        self._cascade, self._small, self._larger = cascade, cascade.small, cascade.larger
        self._exchange, self._visit, self._body, self._onward = exchange, exchange.visit, body, onward
        self._key, self._listener = exchange.visit.caller.name, listener
        self._reason: str | None = None  # why it is passed on, if not for doubt
        self._confidence: float | None = None

    async def run(self) -> None:
        if reason := _why_it_stays(self._body, self._exchange.header(tally.HEADER)):
            await self._small.prepare(self._body, self._visit)
            await self._answer_here(Outcome.KEPT, reason)
            return
        try:
            await self._small.prepare(self._body, self._visit)
        except ApiError as refusal:
            if refusal.body["error"]["code"] != "context_length_exceeded":
                raise
            await self._pass_on_unread(refusal)
            return
        prompt_tokens = sum(choice.prompt_length for choice in self._visit.choices[:: self._body.n])
        if await self._try_here():
            return
        if failure := await self._pass_on(prompt_tokens, self._reason):
            # It was stopped so as not to compute in vain. The prefix cache still has its prompt.
            self._visit.choices = await self._small.choices(self._body, self._visit)
            await self._answer_here(Outcome.FALLBACK, failure)

    async def _try_here(self) -> bool:
        """Whether the small model has answered."""
        choices, settings = self._visit.choices, self._larger.settings
        for choice in choices:
            choice.request.scoring = choice.request.scoring or Scoring(choice.prompt_length, 0)
        async with aclosing(self._small.generate(self._visit)) as pieces:
            held, unjudged = [], set(range(len(choices)))
            async for piece in pieces:
                held.append(piece)
                if piece.finish_reason or is_enough(_likeliest(choices[piece.choice]), settings.window):
                    unjudged.discard(piece.choice)
                if not unjudged:
                    break
            self._confidence = self._judge(choices)
            if self._confidence >= settings.threshold:
                if self._listener.spot_check and not self._larger.why_not_now(self._key):
                    self._reason = SPOT_CHECK
                    return False
                await self._send(Outcome.KEPT, None, _chained(held, pieces))
            elif reason := self._larger.why_not_now(self._key):
                await self._send(Outcome.FALLBACK, reason, _chained(held, pieces))
            else:
                return False
        return True

    def _judge(self, choices: list[Choice]) -> float:
        """One model writes the whole reply, so the hardest of several prompts decides."""
        n, window = self._body.n, self._larger.settings.window
        each = [confidence(_likeliest(choice), window) for choice in choices]
        return min(fmean(each[first : first + n]) for first in range(0, len(each), n))

    async def _answer_here(self, outcome: Outcome, reason: str) -> None:
        async with aclosing(self._small.generate(self._visit)) as pieces:
            await self._send(outcome, reason, pieces)

    async def _send(self, outcome: Outcome, reason: str | None, pieces: AsyncIterator[Piece]) -> None:
        await self._exchange.send_reply(self._announce(outcome, reason, self._cascade.name), pieces)

    async def _pass_on_unread(self, refusal: ApiError) -> None:
        body = self._body
        given = body.prompt if isinstance(body, CompletionBody) else [body.messages, body.tools]
        prompt_tokens = len(to_json(given, exclude_none=True)) // CHARACTERS_PER_TOKEN
        answers = body.n * (len(body.prompt) if isinstance(body, CompletionBody) else 1)
        self._visit.set_aside(prompt_tokens, answers, body.max_tokens)
        if failure := self._larger.why_not_now(self._key) or await self._pass_on(prompt_tokens, TOO_LONG):
            refusal.body["error"]["message"] += f"; and {failure}"
            raise refusal

    async def _pass_on(self, prompt_tokens: int, reason: str | None) -> str | None:
        """Returns why the larger model did not answer, or None if it did."""
        visit, streams = self._visit, self._body.stream
        answer, reply = Answer(isinstance(self._body, ChatBody), prompt_tokens), None
        visit.choices, visit.elsewhere = [], answer.usage
        visit.cascade = Outcome.PASSED  # the prompt has left, also if the caller does before any answer
        chunks, began = self._larger.ask(self._body, self._onward, self._key, reason == TOO_LONG), False
        try:
            async with aclosing(chunks):
                async for chunk in chunks:
                    began = True
                    answer.add(chunk)
                    visit.elsewhere = answer.usage
                    if streams and chunk.choices:
                        reply = reply or self._announce_passed(answer, reason)
                        await self._exchange.stream(reply.chunk_of(chunk.parts))
        except Failure as failure:
            if reply is None:
                visit.elsewhere, visit.cascade = None, Outcome.FALLBACK
                visit.discarded = answer.usage if began else None
                return str(failure)
            self._cascade.tally.count_broken()
            raise ApiError(502, f"the answer is cut short: {failure}", code="cascade_broken") from None
        finally:
            if usage := visit.elsewhere or visit.discarded:
                self._cascade.tally.count_tokens(usage)
        self._listener.hear(answer)
        if reply:
            await self._exchange.end_stream(reply.last_chunks())
        else:
            await self._exchange.send_whole(self._announce_passed(answer, reason).whole_of(answer.choices()))
        return None

    def _announce_passed(self, answer: Answer, reason: str | None) -> Reply:
        return self._announce(Outcome.PASSED, reason, answer.model or self._larger.name)

    def _announce(self, outcome: Outcome, reason: str | None, model: str) -> Reply:
        ruling = Ruling(outcome, self._confidence, reason)
        self._cascade.tally.count(ruling)
        self._visit.cascade = outcome
        self._exchange.further_headers = ruling.headers()
        return Reply(self._body, model, self._visit, self._small.tokenizer.spell, ruling.fields())


def _likeliest(choice: Choice) -> list[float]:
    return likeliest_of(choice.request, choice.prompt_length, choice.made)


def _why_it_stays(body: Body, wish: str) -> str | None:
    if wish.lower() == "off":
        return "the caller turned the cascade off"
    if wish:
        raise ApiError(400, f"the header {tally.HEADER} takes only the value off")
    has_ids = isinstance(body, CompletionBody) and not isinstance(body.prompt[0], str)
    if has_ids or body.logit_bias or body.stop_token_ids:
        return "the request has token ids, which are the small model's own"
    if isinstance(body, CompletionBody) and body.echo:
        return "the request has echo, which shows the small model's view of the prompt"
    return None


async def _chained(held: list[Piece], rest: AsyncGenerator[Piece, None]) -> AsyncIterator[Piece]:
    for piece in held:
        yield piece
    async for piece in rest:
        yield piece
