"""Where a module that learns from the larger model plugs into a cascade."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from din.access.bodies import ChatBody, CompletionBody
from din.access.cascade.chunks import Answer
from din.access.exchange import Exchange


class Listener(NamedTuple):
    """To one request."""

    hear: Callable[[Answer], None] = lambda _: None  # the larger model's whole answer; it must not wait
    spot_check: bool = False  # the request is to be passed on, however sure the small model is


Attendant = Callable[[Exchange, ChatBody | CompletionBody], Awaitable[Listener]]


async def unattended(exchange: Exchange, body: ChatBody | CompletionBody) -> Listener:
    return Listener()
