"""Calls to the API server that change nothing, and whose failure is a fact like any other."""

import asyncio
from collections.abc import Awaitable, Iterable
from http import HTTPStatus

from aiohttp import ClientError

from din.doctor.findings import Unknown
from din.doctor.patience import silence
from din_operator.api import Api, ApiError
from din_operator.doctor.rights import Right
from din_operator.kinds import Body, Kind

_REVIEWS = "authorization.k8s.io/v1"


class Looker:
    def __init__(self, api: Api, seconds: float) -> None:
        self._api = api
        self._seconds = seconds

    async def every(
        self, kind: Kind, selector: str | None = None, namespace: str = ""
    ) -> list[Body] | Unknown:
        return await self._try(f"list {kind.plural}", self._api.list_if_defined(kind, selector, namespace))

    async def named(
        self, kind: Kind, names: Iterable[str], namespace: str = ""
    ) -> dict[str, Body | None] | Unknown:
        async def found() -> dict[str, Body | None]:
            return {
                name: await self._api.find(kind.header | {"metadata": {"namespace": namespace, "name": name}})
                for name in sorted(set(names))
            }

        return await self._try(f"get {kind.plural}", found())

    async def lacking(self, rights: Iterable[Right], who: Body, namespace: str = "") -> list[Right] | Unknown:
        """`who` is empty for the caller. The API server answers a review and stores nothing."""
        kind = Kind(_REVIEWS, "SubjectAccessReview" if who else "SelfSubjectAccessReview")

        async def denied(right: Right) -> Right | None:
            spec = who | {"resourceAttributes": right.attributes(namespace)}
            review = await self._api.create(kind.header | {"metadata": {}, "spec": spec})
            return None if review and review["status"]["allowed"] else right

        async def asked() -> list[Right]:
            return [right for right in await asyncio.gather(*map(denied, rights)) if right]

        return await self._try(f"create {kind.plural}", asked())

    async def refusal(self, bodies: Iterable[Body]) -> str | Unknown | None:
        """The API server validates each before it looks whether the name is taken, and stores none."""

        async def tried() -> str | None:
            try:
                for body in bodies:
                    await self._api.create(body, dry_run=True)
            except ApiError as error:
                if error.code == HTTPStatus.FORBIDDEN and "cannot " in str(error):  # not a quota or a policy
                    raise
                return str(error)
            return None

        return await self._try("try the manifest out", tried())

    async def _try[T](self, what: str, call: Awaitable[T]) -> T | Unknown:
        try:
            return await asyncio.wait_for(call, self._seconds)
        except TimeoutError:
            return silence("the API server", self._seconds)
        except (ApiError, ClientError) as error:
            if isinstance(error, ApiError) and error.code == HTTPStatus.FORBIDDEN:
                return Unknown(
                    f"you may not {what}", "Ask for that right, or have an administrator run this."
                )
            return Unknown(f"cannot {what}: {error}", "See that kubectl works with this kubeconfig.")
