"""The few calls that the operator makes to the API server, on plain dictionaries."""

import asyncio
from http import HTTPStatus

from kubernetes.aio.client import ApiClient
from kubernetes.aio.dynamic import DynamicClient
from kubernetes.aio.dynamic.exceptions import DynamicApiError

from din_operator.kinds import Body, Kind, name_of, uid_of
from din_operator.names import MANAGER

_TIMEOUT_SECONDS = 30
_PAGE_SIZE = 500
# More would only wait in the API server's queues, where their time runs out.
_CALLS_AT_ONCE = 16


class ApiError(Exception):
    """The API server's answer, in its own words."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


class Api:
    def __init__(self, client: ApiClient) -> None:
        self._client = DynamicClient(client)
        self._calls = asyncio.Semaphore(_CALLS_AT_ONCE)

    async def list_all(
        self, kind: Kind, label_selector: str | None = None, namespace: str = ""
    ) -> list[Body]:
        items: list[Body] = []
        token = None
        while True:
            page = await self._call(
                "get",
                _path(kind, namespace),
                label_selector=label_selector,
                limit=_PAGE_SIZE,
                _continue=token,
            )
            items += [kind.header | item for item in page["items"]]
            if not (token := page["metadata"].get("continue")):
                return items

    async def list_if_defined(
        self, kind: Kind, label_selector: str | None = None, namespace: str = ""
    ) -> list[Body]:
        """There are none of a kind whose CRD is not installed."""
        try:
            return await self.list_all(kind, label_selector, namespace)
        except ApiError as error:
            if error.code != HTTPStatus.NOT_FOUND:
                raise
            return []

    async def find(self, body: Body) -> Body | None:
        """What the server has under this object's name."""
        return await self._call_unless(HTTPStatus.NOT_FOUND, "get", _path_of(body))

    async def create(self, body: Body, dry_run: bool = False) -> Body | None:
        """None if the name is taken."""
        path = _path(Kind.of(body), body["metadata"].get("namespace"))
        options = {"field_manager": MANAGER, "dry_run": "All" if dry_run else None}
        return await self._call_unless(HTTPStatus.CONFLICT, "post", path, body=body, **options)

    async def apply(self, body: Body, subresource: str = "") -> Body:
        return await self._call(
            "patch",
            _path_of(body) + subresource,
            body=body,
            content_type="application/apply-patch+yaml",
            field_manager=MANAGER,
            force_conflicts=True,
        )

    async def replace(self, body: Body) -> None:
        """Fails if the object has changed since the body's `resourceVersion`."""
        await self._call("put", _path_of(body), body=body, field_manager=MANAGER)

    async def patch(self, body: Body) -> Body | None:
        """Merges these fields in. None if the object is gone."""
        options = {"content_type": "application/merge-patch+json", "field_manager": MANAGER}
        return await self._call_unless(HTTPStatus.NOT_FOUND, "patch", _path_of(body), body=body, **options)

    async def delete(self, body: Body, grace_seconds: int | None = None) -> None:
        """Deletes this very object, never a newer one of the same name."""
        options = {"preconditions": {"uid": uid_of(body)}, "gracePeriodSeconds": grace_seconds}
        await self._call_unless(HTTPStatus.NOT_FOUND, "delete", _path_of(body), body=options)

    async def _call_unless(
        self, expected: HTTPStatus, method: str, path: str, **options: object
    ) -> Body | None:
        try:
            return await self._call(method, path, **options)
        except ApiError as error:
            if error.code != expected:
                raise
            return None

    async def _call(self, method: str, path: str, **options: object) -> Body:
        try:
            async with self._calls:
                reply: Body = await self._client.request(
                    method,
                    path,
                    serializer=lambda _, body: body,
                    _request_timeout=_TIMEOUT_SECONDS,
                    **options,
                )
        except DynamicApiError as error:
            raise ApiError(error.status, error.summary()) from None
        return reply


def _path(kind: Kind, namespace: str | None = None) -> str:
    root = "/apis" if "/" in kind.api_version else "/api"
    scope = f"/namespaces/{namespace}" if namespace else ""
    return f"{root}/{kind.api_version}{scope}/{kind.plural}"


def _path_of(body: Body) -> str:
    return f"{_path(Kind.of(body), body['metadata']['namespace'])}/{name_of(body)}"
