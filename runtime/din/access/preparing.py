"""From a checked body to requests for the scheduler. Touches no shared state, so a thread may do it."""

import secrets
import sys
from collections.abc import Sequence
from functools import partial

from din.access.bodies import ChatBody, CompletionBody, Conversation
from din.access.calls import CallReader
from din.access.chat import Chat
from din.access.choice import Choice, Wording
from din.access.errors import ApiError
from din.access.grammar import Grammars
from din.access.lark import CallGrammar, json_grammar
from din.access.messages import NamedTool
from din.access.tokenizer import Tokenizer
from din.planner.profile import ModelProfile
from din.scheduling.request import Request, Sampling, Scoring, Variant
from din.scheduling.steering import Penalties, Steering

# OpenAI's default for text completions. A chat runs until the model stops or the context is full.
DEFAULT_COMPLETION_TOKENS = 16
# Over all the choices of a request.
MAX_PROMPT_TOKENS = 2**22
MAX_LOGPROBS = 2**20
MAX_BIASES = 2**19

Body = ChatBody | CompletionBody


class Preparer:
    def __init__(self, tokenizer: Tokenizer, profile: ModelProfile) -> None:
        self._tokenizer, self._profile = tokenizer, profile
        self._chat = Chat(tokenizer)
        self._grammars = Grammars(tokenizer, profile.vocabulary)
        self._calls = CallGrammar(self._chat.syntax, tokenizer.added_tokens, tokenizer.special_tokens)

    def choices(
        self, body: Body, tenant: str, priority: int, cache_tokens: int, adapter: Variant | None = None
    ) -> list[Choice]:
        """`cache_tokens` is the longest request that the KV cache holds, or 0 if that is not known."""
        self.check_vocabulary(list(body.logit_bias), "logit_bias")
        self.check_vocabulary(body.stop_token_ids, "stop_token_ids")
        prompts = self._prompts(body)
        lengths = [self._max_length(body, tokens, cache_tokens) for _, tokens in prompts]
        longest_answer = _within_totals(body, [len(tokens) for _, tokens in prompts])
        wording = self._wording(body)
        requests = [
            (
                text,
                self._request(
                    body,
                    list(tokens),
                    min(length, len(tokens) + longest_answer),
                    number,
                    tenant,
                    priority,
                    adapter,
                ),
            )
            for (text, tokens), length in zip(prompts, lengths, strict=True)
            for number in range(body.n)
        ]
        if grammars := self._grammars_for(body):
            param = "tools" if wording.new_call_reader else "response_format"
            if body.ignore_eos or not self._tokenizer.stop_tokens.issuperset(body.stop_token_ids):
                raise ApiError(400, f"ignore_eos and stop_token_ids cannot be used with {param}", param)
            matchers = self._grammars.compile(grammars, len(requests), tenant, param)
            for (_, request), matcher in zip(requests, matchers, strict=True):
                request.grammar, request.allowed = matcher, matcher.first_mask
        return [Choice(index, request, text, wording) for index, (text, request) in enumerate(requests)]

    def encode_chat(self, chat: Conversation) -> list[int]:
        self._check_size(sum(len(message.content or "") for message in chat.messages), "messages")
        return self.encode(self._chat.render(chat), "messages", add_special_tokens=False)

    def encode(self, text: str, param: str, add_special_tokens: bool) -> list[int]:
        self._check_size(len(text), param)
        return self._tokenizer.encode(text, add_special_tokens) if text else []

    def check_vocabulary(self, tokens: Sequence[int], param: str) -> None:
        size = self._profile.vocabulary
        for token in (min(tokens), max(tokens)) if tokens else ():
            if not 0 <= token < size:
                raise ApiError(400, f"{param}: token id {token} is outside the vocabulary of {size}", param)

    def _check_size(self, characters: int, param: str) -> None:
        if characters > (context := self._profile.context) * self._tokenizer.longest_token:
            message = f"the prompt has {characters} characters, far more than the context of {context} tokens"
            raise ApiError(400, message, param, "context_length_exceeded")

    def _prompts(self, body: Body) -> list[tuple[str | None, list[int]]]:
        if isinstance(body, ChatBody):
            return [(None, self.encode_chat(body))]
        return [
            (each, self.encode(each, "prompt", body.add_special_tokens))
            if isinstance(each, str)
            else (None, each)
            for each in body.prompt
        ]

    def _wording(self, body: Body) -> Wording:
        wording = partial(Wording, self._tokenizer, isinstance(body, ChatBody), body.stop, body.min_tokens)
        if isinstance(body, CompletionBody):
            return wording(echo=body.echo, only_echo=body.max_tokens == 0)
        names, is_json = (
            [tool.function.name for tool in body.callable_tools],
            body.response_format.type != "text",
        )
        return wording(
            new_call_reader=partial(CallReader, self._chat.syntax, names, is_json) if names else None
        )

    def _max_length(self, body: Body, tokens: list[int], cache_tokens: int) -> int:
        param, asked = "messages" if isinstance(body, ChatBody) else "prompt", body.max_tokens
        if not tokens:
            raise ApiError(400, "the prompt is empty", param)
        if asked is not None and body.min_tokens > asked:
            raise ApiError(400, f"min_tokens is more than max_tokens, {asked}", "min_tokens")
        limit, what = self._profile.context, "the model's context is"
        if 0 < cache_tokens < limit:
            limit, what = cache_tokens, "the KV cache holds"
        least = max(1, body.min_tokens) if asked is None else asked
        if len(tokens) + least > limit:
            raise ApiError(
                400,
                f"{what} {limit} tokens, but the request needs {len(tokens) + least}: "
                f"{len(tokens)} in the prompt and {least} to generate",
                param,
                "context_length_exceeded",
            )
        self.check_vocabulary(tokens, param)
        default = self._tokenizer.default_tokens or (
            limit if param == "messages" else DEFAULT_COMPLETION_TOKENS
        )
        return min(limit, len(tokens) + max(least, default if asked is None else 0))

    def _request(
        self,
        body: Body,
        tokens: list[int],
        max_length: int,
        number: int,
        tenant: str,
        priority: int,
        adapter: Variant | None,
    ) -> Request:
        draws = body.draws(self._tokenizer.defaults)
        seed = secrets.randbits(64) if body.seed is None else (body.seed + number) % 2**64
        sampling = Sampling(draws.temperature, draws.top_p, max(0, draws.top_k), draws.min_p, seed)
        stop_tokens = frozenset(body.stop_token_ids).union(
            () if body.ignore_eos else self._tokenizer.stop_tokens
        )
        request = Request(tokens, max_length, sampling, stop_tokens, tenant, priority, adapter=adapter)
        penalties = Penalties(body.presence_penalty, body.frequency_penalty, draws.repetition_penalty)
        banned = [token for token in stop_tokens if token < self._profile.vocabulary and body.min_tokens]
        if body.logit_bias or banned or penalties != Penalties():
            request.steering = Steering(tokens, body.logit_bias, penalties, body.min_tokens, banned)
        if body.alternatives is not None:
            first = 1 if isinstance(body, CompletionBody) and body.echo else len(tokens)
            request.scoring = Scoring(first, min(body.alternatives, self._profile.vocabulary))
        return request

    def _grammars_for(self, body: Body) -> list[str]:
        """The best first."""
        schema = body.response_format.wanted_schema
        if isinstance(body, ChatBody) and (functions := [tool.function for tool in body.callable_tools]):
            several = body.parallel_tool_calls and not isinstance(body.tool_choice, NamedTool)
            write = partial(self._calls.write, functions, body.must_call, several, schema)
            return list(dict.fromkeys([write(), write(loose=True)]))
        return [] if schema is None else [json_grammar(schema)]


def _within_totals(body: Body, prompts: list[int]) -> int:
    """Returns the most tokens that they leave for each answer."""
    choices = body.n * len(prompts)
    if body.n * sum(prompts) > MAX_PROMPT_TOKENS:
        raise ApiError(400, f"n times the prompts' tokens may be at most {MAX_PROMPT_TOKENS}", "n")
    if choices * len(body.logit_bias) > MAX_BIASES:
        raise ApiError(400, f"logit_bias may have {MAX_BIASES} entries over all choices", "logit_bias")
    if body.alternatives is None:
        return sys.maxsize
    echoed = body.n * sum(prompts) if isinstance(body, CompletionBody) and body.echo else 0
    count = (echoed + choices * max(1, body.max_tokens or body.min_tokens)) * (1 + body.alternatives)
    if count > MAX_LOGPROBS:
        raise ApiError(400, f"this asks for {count} logprobs, and the limit is {MAX_LOGPROBS}", "logprobs")
    return (MAX_LOGPROBS // (1 + body.alternatives) - echoed) // choices
