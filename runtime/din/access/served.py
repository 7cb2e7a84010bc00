"""The model as the API sees it: a checked request goes in, and pieces of an answer come out."""

import asyncio
import time
from collections.abc import AsyncGenerator

from din.access.admission import Visit
from din.access.bodies import ChatBody, CompletionBody, DetokenizeBody, TokenizeBody
from din.access.choice import Choice, Piece
from din.access.errors import ApiError
from din.access.messages import Json
from din.access.metrics import Metrics
from din.access.preparing import MAX_PROMPT_TOKENS, Preparer
from din.access.tokenizer import Tokenizer
from din.scheduling.network import Network

# An answer that has had the event loop for this long lets the others have it.
TURN_SECONDS = 0.002
# Up to so many choices are made in less time than it takes to hand them to a thread.
INLINE_CHOICES = 4


class ServedModel:
    def __init__(self, network: Network, tokenizer: Tokenizer) -> None:
        self.metrics = Metrics(network)
        self.tokenizer = tokenizer
        self.context = network.profile.context
        self.batcher = network.engine.batcher
        self._engine = network.engine
        self._preparer = Preparer(tokenizer, network.profile)

    async def prepare(self, body: ChatBody | CompletionBody, visit: Visit) -> None:
        """Gives the visit its choices."""
        visit.admit(await self.choices(body, visit), body.n, body.max_tokens)

    async def choices(self, body: ChatBody | CompletionBody, visit: Visit) -> list[Choice]:
        priority = visit.priority_for(body.priority)
        is_heavy = (
            body.response_format.wanted_schema is not None
            or body.n * (1 if isinstance(body, ChatBody) else len(body.prompt)) > INLINE_CHOICES
            or (isinstance(body, ChatBody) and bool(body.tools))
        )
        return await visit.work(
            lambda: self._preparer.choices(
                body, visit.caller.name, priority, self.batcher.longest, visit.adapter
            ),
            is_heavy,
        )

    async def generate(self, visit: Visit) -> AsyncGenerator[Piece, None]:
        """Closing the generator frees the requests."""
        unfinished, changed, began = visit.choices, asyncio.Event(), False
        try:
            for choice in unfinished:
                choice.request.journey = visit.journey
                self._engine.submit(choice.request, changed)
            while unfinished:
                await changed.wait()
                changed.clear()
                if not began and (began := any(map(_has_token, unfinished))):
                    self.metrics.note_first_token(visit)
                turn_ends = time.monotonic() + TURN_SECONDS
                for choice in unfinished:
                    for piece in choice.advance():
                        if choice.finished:
                            self._engine.cancel(choice.request)
                        yield piece
                        if time.monotonic() > turn_ends:
                            turn_ends = await _next_turn()
                    if time.monotonic() > turn_ends:
                        turn_ends = await _next_turn()
                unfinished = [choice for choice in unfinished if not choice.finished]
        finally:
            for choice in unfinished:
                self._engine.cancel(choice.request)

    def tokenize(self, body: TokenizeBody) -> Json:
        if body.prompt is None:
            tokens = self._preparer.encode_chat(body)
        else:
            tokens = self._preparer.encode(body.prompt, "prompt", body.add_special_tokens)
        pieces = list(map(self.tokenizer.piece, tokens)) if body.return_token_strs else None
        return {"count": len(tokens), "max_model_len": self.context, "tokens": tokens, "token_strs": pieces}

    def detokenize(self, body: DetokenizeBody) -> Json:
        if len(body.tokens) > (limit := min(MAX_PROMPT_TOKENS, 4 * self.context)):
            raise ApiError(400, f"tokens: at most {limit} can be turned into text at once", "tokens")
        self._preparer.check_vocabulary(body.tokens, "tokens")
        return {"prompt": self.tokenizer.decode(body.tokens, show_special=True)}


async def _next_turn() -> float:
    await asyncio.sleep(0)
    return time.monotonic() + TURN_SECONDS


def _has_token(choice: Choice) -> bool:
    return len(choice.request.tokens) > choice.prompt_length
