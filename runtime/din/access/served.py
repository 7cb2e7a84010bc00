"""The model as the API sees it: a checked request goes in, and text comes out."""

import asyncio
import time
from collections.abc import AsyncGenerator
from dataclasses import dataclass

from din.access.bodies import Body, ChatBody, CompletionBody
from din.access.errors import ApiError
from din.access.metrics import Metrics
from din.access.stops import StopFilter
from din.access.tokenizer import Detokenizer, Tokenizer
from din.scheduling.network import Network
from din.scheduling.request import Ending, Request
from din.spec.scheduling import SchedulerSettings

# OpenAI's default for text completions. A chat runs until the model stops or the context is full.
DEFAULT_COMPLETION_TOKENS = 16
# Shorter text is tokenized in less time than it takes to hand it to a thread.
INLINE_CHARACTERS = 2048


@dataclass(frozen=True)
class Piece:
    text: str
    ending: Ending | None  # on the last piece
    prompt_tokens: int
    completion_tokens: int  # so far
    cached_tokens: int  # of the prompt


class ServedModel:
    def __init__(self, network: Network, tokenizer: Tokenizer, settings: SchedulerSettings) -> None:
        self.metrics = Metrics(network.engine.batcher)
        self._network = network
        self._tokenizer = tokenizer

    async def generate(self, body: ChatBody | CompletionBody) -> AsyncGenerator[Piece, None]:
        """Closing the generator frees the request."""
        arrived, engine = time.monotonic(), self._network.engine
        request = await self._request(body)
        prompt = len(request.tokens)
        # A text completion continues its prompt, so a leading space matters. A chat's answer starts afresh.
        detokenizer = Detokenizer(self._tokenizer, request.tokens if isinstance(body, CompletionBody) else [])
        stops, made = StopFilter(body.stop), 0
        try:
            async for tokens in engine.submit(request):
                if not made:
                    self.metrics.first_token_seconds.observe(time.monotonic() - arrived)
                text = ""
                for token in tokens:
                    made += 1
                    text += "" if token in request.stop_tokens else stops.feed(detokenizer.add(token))
                    if stops.stopped:
                        engine.cancel(request)
                        yield Piece(text, Ending.STOP, prompt, made, request.reused)
                        return
                if request.ending in (Ending.STOP, Ending.LENGTH) and prompt + made == len(request.tokens):
                    text += stops.feed(detokenizer.flush()) + stops.held
                    yield Piece(
                        text, Ending.STOP if stops.stopped else request.ending, prompt, made, request.reused
                    )
                    return
                if text:
                    yield Piece(text, None, prompt, made, request.reused)
        finally:
            engine.cancel(request)
            self.metrics.count(prompt, request.reused, made)
        if request.ending is Ending.UNAVAILABLE:
            raise ApiError.unavailable(request.error)
        if request.ending is Ending.TOO_LONG:
            raise ApiError(400, request.error, code="context_length_exceeded")
        raise ApiError(500, request.error)

    async def _request(self, body: ChatBody | CompletionBody) -> Request:
        if isinstance(body, ChatBody):
            messages = [message.for_template() for message in body.messages]
            text = await asyncio.to_thread(self._tokenizer.render_chat, messages)
            tokens = await self._encode(text, "messages", add_special_tokens=False)
            return self._within_limits(
                body, tokens, "messages", body.max_completion_tokens or body.max_tokens
            )
        if isinstance(body.prompt, str):
            tokens = await self._encode(body.prompt, "prompt", add_special_tokens=True) if body.prompt else []
        else:
            tokens = body.prompt
        return self._within_limits(body, tokens, "prompt", body.max_tokens, DEFAULT_COMPLETION_TOKENS)

    async def _encode(self, text: str, param: str, add_special_tokens: bool) -> list[int]:
        context = self._network.profile.context
        if len(text) > context * self._tokenizer.longest_token:
            message = f"the prompt has {len(text)} characters, far more than the context of {context} tokens"
            raise ApiError(400, message, param, "context_length_exceeded")
        if len(text) <= INLINE_CHARACTERS:
            return self._tokenizer.encode(text, add_special_tokens)
        return await asyncio.to_thread(self._tokenizer.encode, text, add_special_tokens)

    def _within_limits(
        self, body: Body, tokens: list[int], param: str, asked: int | None, default: int | None = None
    ) -> Request:
        profile, cached = self._network.profile, self._network.engine.batcher.longest
        if not tokens:
            raise ApiError(400, "the prompt is empty", param)
        limit, what = profile.context, "the model's context is"
        if 0 < cached < limit:
            limit, what = cached, "the KV cache holds"
        if len(tokens) + (asked or 1) > limit:
            raise ApiError(
                400,
                f"{what} {limit} tokens, but the request needs {len(tokens) + (asked or 1)}: "
                f"{len(tokens)} in the prompt and {asked or 1} to generate",
                param,
                "context_length_exceeded",
            )
        if outside := [token for token in tokens if not 0 <= token < profile.vocabulary]:
            raise ApiError(
                400, f"token id {outside[0]} is outside the vocabulary of {profile.vocabulary}", param
            )
        stop_tokens = frozenset() if body.ignore_eos else self._tokenizer.stop_tokens
        return Request(
            tokens, min(limit, len(tokens) + (asked or default or limit)), body.sampling(), stop_tokens
        )
