"""The calls by which a tenant, or an admin for it, corrects, inspects, steers and deletes what is learned."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from din.access.api import Api
from din.access.errors import ApiError
from din.access.keys import Keyring
from din.access.learning.feedback import Feedback
from din.access.learning.learning import OFF, Learning
from din.access.learning.tenant import Tenant
from din.access.messages import Json
from din.access.routes import Route, read_json

PAGE, LARGEST_PAGE = 20, 100
MOST_FEEDBACK_BYTES = 2**20  # it is parsed on the event loop


class Routes:
    def __init__(self, learning: Learning, api: Api, keys: Keyring, no_corrections: str = "") -> None:
        """`no_corrections` is the reason, if they are refused."""
        self._no_corrections = no_corrections
        self._learning, self._api, self._keys = learning, api, keys
        routes = (
            Route("POST", "/v1/feedback", self._correct, admin=False, body=Feedback),
            Route("GET", "/v1/learning", self._show, admin=False),
            Route("DELETE", "/v1/learning", self._erase, admin=False),
            Route("GET", "/v1/learning/examples", self._list_examples, admin=False),
            Route("DELETE", "/v1/learning/examples/{id}", self._delete_example, admin=False),
            Route("POST", "/v1/learning/rounds", self._start_round, admin=False),
            Route("POST", "/v1/learning/rollback", self._roll_back, admin=False),
            Route("POST", "/v1/learning/hand-over", self._hand_over),
            Route("GET", "/admin/learning", self._list_tenants),
        )
        api.add_routes(*(replace(each, endpoint=partial(self._admit, each.endpoint)) for each in routes))

    async def _admit(self, endpoint: Callable[[Request], Awaitable[Response]], request: Request) -> Response:
        with self._api.admitted(request.user):
            return await endpoint(request)

    async def _correct(self, request: Request) -> Response:
        caller = request.user
        if request.query_params.get("tenant", caller.name) != caller.name:
            raise ApiError(403, "feedback is taken only from the key that made the request", "tenant")
        if not self._learning.settings:
            raise ApiError(409, OFF, code="learning_off")
        if self._no_corrections:
            raise ApiError(409, self._no_corrections, code="corrections_unused")
        data = await read_json(request, Feedback, MOST_FEEDBACK_BYTES)
        async with self._tenant(request) as tenant:
            known = data.id in tenant.cases.index
            case = data.to_case(await asyncio.to_thread(tenant.cases.read, data.id) if known else None)
            await self._learning.keep(tenant, caller, case)
        self._learning.meters.offered.labels("correction").inc()
        return JSONResponse(case.shown())

    async def _show(self, request: Request) -> Response:
        async with self._tenant(request) as tenant:
            return await self._status(request, tenant)

    async def _erase(self, request: Request) -> Response:
        async with self._tenant(request, readable=False) as tenant:
            await tenant.erase()
            return await self._status(request, tenant)

    async def _list_examples(self, request: Request) -> Response:
        limit, after = request.query_params.get("limit", str(PAGE)), request.query_params.get("after")
        if not (limit.isdecimal() and len(limit) < 9 and 1 <= int(limit) <= LARGEST_PAGE):
            raise ApiError(400, f"limit: give a number from 1 to {LARGEST_PAGE}", "limit")
        async with self._tenant(request) as tenant:
            if after is not None and after not in tenant.cases.index:
                raise _unknown()
            shown, has_more = await asyncio.to_thread(tenant.cases.page, after, int(limit))
        return await asyncio.to_thread(JSONResponse, {"object": "list", "data": shown, "has_more": has_more})

    async def _delete_example(self, request: Request) -> Response:
        async with self._tenant(request) as tenant:
            if not await tenant.forget(id := request.path_params["id"]):
                raise _unknown()
        return JSONResponse({"id": id, "object": "learning.example", "deleted": True})

    async def _start_round(self, request: Request) -> Response:
        async with self._tenant(request) as tenant:
            if not (rounds := self._learning.rounds):
                raise ApiError(409, OFF, code="learning_off")
            if tenant.history and (running := tenant.history.running):
                raise ApiError(409, f"round {running.number} has not ended", code="round_running")
            if tenant.cases.index and not (request.user.key.admin or await tenant.count_new()):
                message = "no example is new since the last round, and only an admin key may repeat one"
                raise ApiError(409, message, code="nothing_new")
            await rounds.start(tenant)
            return await self._status(request, tenant)

    async def _roll_back(self, request: Request) -> Response:
        async with self._tenant(request) as tenant:
            if not tenant.adapter():
                raise ApiError(409, "no learned adapter is in use", code="nothing_to_roll_back")
            await tenant.roll_back()
            return await self._status(request, tenant)

    async def _hand_over(self, request: Request) -> Response:
        name = _name(request)
        async with self._tenant(request) as tenant:
            heir = next((each for each in self._keys.callers() if each.name == name), None)
            if not (heir and tenant.history):
                raise ApiError(404, "this needs a key of that name, and something stored for it", "tenant")
            await tenant.claim(heir)
            return await self._status(request, tenant)

    async def _list_tenants(self, request: Request) -> Response:
        await self._api.served()
        await self._learning.opened()
        callers = {each.name: each for each in self._keys.callers()}
        listed = [
            {
                "tenant": history.tenant,
                "examples": len(tenant.cases.index),
                "in_use": history.in_use,
                "has_key": history.tenant in callers and tenant.is_of(callers[history.tenant]),
            }
            for tenant in self._learning.tenants()
            if (history := tenant.history)
        ]
        return JSONResponse({"object": "list", "data": listed})

    @asynccontextmanager
    async def _tenant(self, request: Request, readable: bool = True) -> AsyncIterator[Tenant]:
        name, caller = _name(request), request.user
        if name != caller.name:
            caller.require_admin()
        await self._api.served()
        tenant = (await self._learning.opened()).get(name)
        async with tenant.lock:
            if not (tenant.is_of(caller) or (caller.key.admin and "tenant" in request.query_params)):
                message = (
                    "what is stored under this name is an earlier key's: an admin can delete it, or hand it "
                    "over with POST /v1/learning/hand-over?tenant=NAME"
                )
                raise ApiError(409, message, code="earlier_key")
            if readable and tenant.problem:
                message = (
                    f"{tenant.problem}; it is read again each minute, or DELETE /v1/learning starts afresh"
                )
                raise ApiError(409, message, code="unreadable")
            yield tenant

    async def _status(self, request: Request, tenant: Tenant) -> Response:
        history, update = tenant.history, tenant.progress
        status: Json = {
            "object": "learning",
            "tenant": _name(request),
            "enabled": self._learning.settings is not None,
            "examples": len(tenant.cases.index),
            "new_examples": await tenant.count_new(),
            "in_use": history and history.in_use,
            "problem": tenant.unserved,
            "progress": update and {"update": update.number, "of": update.of, "loss": update.loss},
            "rounds": [each.model_dump() for each in history.rounds] if history else [],
        }
        return JSONResponse(status)


def _name(request: Request) -> str:
    return str(request.query_params.get("tenant", request.user.name))


def _unknown() -> ApiError:
    return ApiError(404, "no example has this id", code="example_not_found")
