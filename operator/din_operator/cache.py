"""The watched objects, read from kopf's index without a call to the API server."""

import asyncio
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import NamedTuple

from din.spec.resources import InferenceNetwork
from din_operator.api import Api
from din_operator.kinds import (
    BUDGET,
    GROUP,
    NETWORK,
    POD,
    POLICY,
    SERVICE,
    Body,
    Kind,
    is_terminating,
    label,
    name_of,
    uid_of,
)
from din_operator.names import MANAGED_BY_LABEL, MANAGER, NETWORK_LABEL
from din_operator.plan.observed import Family

_OURS = f"{MANAGED_BY_LABEL}={MANAGER}"
# Each kind with its server-side label selector.
WATCHED: dict[Kind, str | None] = {NETWORK: None, GROUP: None} | dict.fromkeys(
    (POD, BUDGET, SERVICE, POLICY), _OURS
)
_CATCH_UP_SECONDS = 5


class FamilyKey(NamedTuple):
    namespace: str
    network: str

    @classmethod
    def of(cls, body: Body) -> FamilyKey:
        namespace, kind = body["metadata"]["namespace"], Kind.of(body)
        if kind == NETWORK:
            return cls(namespace, name_of(body))
        return cls(namespace, body["spec"]["network"] if kind == GROUP else label(body, NETWORK_LABEL))


class Cache:
    def __init__(self, index: Mapping[FamilyKey, Collection[Body]]) -> None:
        self._index = index
        self._vanished: set[str] = set()
        self._parsed: dict[FamilyKey, tuple[int, InferenceNetwork]] = {}

    def members(self, key: FamilyKey, kind: Kind) -> list[Body]:
        bodies = (body for body in self._index.get(key, ()) if Kind.of(body) == kind)
        return sorted((body for body in bodies if uid_of(body) not in self._vanished), key=name_of)

    def network(self, key: FamilyKey) -> InferenceNetwork | None:
        """Each version is parsed once: every pass needs its network, and every split all of them."""
        networks = [body for body in self.members(key, NETWORK) if not is_terminating(body)]
        newest = max(networks, key=_version, default=None)
        if newest is None:
            self._parsed.pop(key, None)
            return None
        if key not in self._parsed or self._parsed[key][0] != _version(newest):
            self._parsed[key] = _version(newest), InferenceNetwork.model_validate(newest)
        return self._parsed[key][1]

    def family(self, key: FamilyKey) -> Family:
        return Family(
            network=self.network(key),
            groups=self.members(key, GROUP),
            pods=self.members(key, POD),
            budgets=self.members(key, BUDGET),
            services=self.members(key, SERVICE),
            policies=self.members(key, POLICY),
        )

    def networks(self) -> list[InferenceNetwork]:
        return [network for key in self._index if (network := self.network(key))]

    async def catch_up(self, written: Body) -> None:
        """Waits for the watch to bring a write back, so that the next plan does not make it again."""
        key, kind = FamilyKey.of(written), Kind.of(written)

        def has_arrived() -> bool:
            versions = (_version(body) for body in self.members(key, kind) if uid_of(body) == uid_of(written))
            return max(versions, default=0) >= _version(written)

        with suppress(TimeoutError):  # it was deleted in the meantime
            async with asyncio.timeout(_CATCH_UP_SECONDS):
                while kind in WATCHED and not has_arrived():
                    await asyncio.sleep(0.02)

    async def drop_vanished(self, api: Api) -> None:
        """An object that is deleted while a watch is down stays in kopf's index for ever."""
        indexed = {uid_of(body) for bodies in self._index.values() for body in bodies}
        for kind, selector in WATCHED.items():
            indexed -= {uid_of(body) for body in await api.list_all(kind, selector)}
        self._vanished = indexed


def _version(body: Body) -> int:
    return int(body["metadata"]["resourceVersion"])
