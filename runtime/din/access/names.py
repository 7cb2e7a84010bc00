"""The names that a request may give as its model."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Protocol

from din.access.errors import ApiError
from din.access.messages import Json
from din.scheduling.request import Variant


class Offer(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def created(self) -> int: ...


class Variants(Protocol):
    """What is served beside the model itself."""

    def offered(self) -> Sequence[Offer]: ...
    async def until_known(self) -> None: ...
    async def choose(self, name: str) -> Variant | None: ...


class Names:
    def __init__(self, own: Sequence[str], variants: Variants) -> None:
        self.own = own  # of the model itself
        self._variants = variants
        self._created = int(time.time())

    async def variant(self, name: str) -> Variant:
        if found := await self._variants.choose(name):
            return found
        raise self._unknown(name)

    async def cards(self, context: int | None) -> dict[str, Json]:
        """`context` is None until the model is open."""
        if context:
            with suppress(ApiError):  # the model's own names are listed in any case
                await self._variants.until_known()
        common = {"object": "model", "created": self._created, "owned_by": "din", "max_model_len": context}
        cards: dict[str, Json] = {name: {"id": name, **common} for name in self.own}
        for each in self._variants.offered():
            cards[each.name] = {"id": each.name, **common, "created": each.created, "parent": self.own[0]}
        return cards

    async def card(self, name: str, context: Callable[[], int | None]) -> Json:
        if name not in self.own:
            await self._variants.until_known()
        if card := (await self.cards(context())).get(name):
            return card
        raise self._unknown(name)

    def _unknown(self, name: str) -> ApiError:
        message = f"the model {name[:200]!r} is not served here; {self.own[0]!r} is"
        others = ", and /v1/models lists its adapters" if self._variants.offered() else ""
        return ApiError(404, message + others, "model", "model_not_found")
