"""The HTTP routes."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import aclosing, contextmanager
from functools import partial

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from din.access import audit
from din.access.admission import Queue, Visit
from din.access.bodies import Body, ChatBody, CompletionBody, DetokenizeBody, TokenizeBody
from din.access.errors import ApiError
from din.access.exchange import Exchange
from din.access.guard import Guard
from din.access.keys import Caller, Keyring
from din.access.ledger import Ledger
from din.access.names import Names
from din.access.openapi import describe_api
from din.access.replies import Reply
from din.access.routes import Route
from din.access.served import ServedModel
from din.access.telemetry.exposition import Exposition
from din.access.telemetry.lineage import Lineage
from din.access.telemetry.switch import tracing_if_wanted

POSTS: dict[str, type[Body]] = {
    "/v1/chat/completions": ChatBody,
    "/v1/completions": CompletionBody,
    "/tokenize": TokenizeBody,
    "/detokenize": DetokenizeBody,
}


class Api:
    def __init__(
        self,
        names: Names,
        keys: Keyring,
        ledger: Ledger,
        queue_length: int,
        missing: Callable[[], str | None],
    ) -> None:
        """`missing` says why none can be served."""
        self.model: ServedModel | None = None  # once it is open
        self.await_model: Callable[[], Awaitable[None]] | None = None  # else early requests get a 503
        # A mode may take over the answers under the model's own names.
        self.answer_instead: Callable[[Exchange, ChatBody | CompletionBody], Awaitable[None]] | None = None
        self._names, self._keys, self._ledger, self._missing = names, keys, ledger, missing
        self._queue = Queue(queue_length, lambda: self.model.batcher.running if self.model else set())
        self.exposition = Exposition(
            lambda: not missing(), lambda: self.model.metrics.registry if self.model else None
        )
        self.tracing = tracing_if_wanted(names.own[-1])
        self._added: list[Route] = []
        self.app = Guard(self._route, keys)
        self._others = app = FastAPI(openapi_url=None)
        gets = {
            "/v1/models": self._list_models,
            "/health": self._health,
            "/metrics": self._metrics,
            "/admin/keys": self._list_keys,
        }
        for path, endpoint in gets.items():
            app.add_route(path, endpoint)
        app.add_route("/v1/models/{name:path}", self._show_model)
        app.add_route("/openapi.json", partial(_describe, list(gets), self._added))
        for kind in (ApiError, HTTPException):
            app.add_exception_handler(kind, _explain)

    def add_routes(self, *routes: Route) -> None:
        """Add them before the scheduler leads, or a caller that comes early gets a 404."""
        self._added += routes
        for route in routes:
            self._others.add_route(route.path, route.answer, [route.method])

    async def served(self) -> ServedModel:
        """A scheduler that stands by holds the call until it leads."""
        if self.await_model:
            await self.await_model()
        return self._open_model()

    @contextmanager
    def admitted(self, caller: Caller) -> Iterator[None]:
        """Counts an added route's call against the key's limits, and holds its place in the queue."""
        visit = Visit(self._queue, caller, Lineage.of(()))
        try:
            visit.begin()
            yield
        finally:
            visit.end()

    async def _route(self, scope: Scope, receive: Receive, send: Send) -> None:
        """The POSTs pass the framework by. In a flood, its layers are much of what a refusal costs."""
        if scope["path"] not in POSTS:
            await self._others(scope, receive, send)
        elif scope["method"] == "POST":
            await self._visit(scope, receive, send)
        else:
            refusal = ApiError(405, f"{scope['path']} takes only POST")
            refusal.headers["Allow"] = "POST"
            await refusal.response()(scope, receive, send)

    async def _visit(self, scope: Scope, receive: Receive, send: Send) -> None:
        visit, path = Visit(self._queue, scope["user"], Lineage.of(scope["headers"])), scope["path"]
        exchange = Exchange(visit, scope, receive, send)
        end_trace = self.tracing and self.tracing.begin(visit, path)
        try:
            await exchange.run(self._post(exchange, POSTS[path]))
        finally:
            usage = visit.end()
            self._ledger.add(visit.caller.name, usage)
            self.exposition.responses.labels(exchange.status).inc()
            if self.model:
                self.model.metrics.count(visit, exchange.status, usage)
            if end_trace:
                end_trace(exchange.status, usage)
            if not self._keys.anyone or audit.is_asked_for():
                audit.record(visit, path, scope["client"] and scope["client"][0], exchange.status, usage)

    async def _post(self, exchange: Exchange, kind: type[Body]) -> None:
        exchange.visit.begin()
        await exchange.unless_left(self._answer(exchange, await exchange.read(kind)))

    async def _answer(self, exchange: Exchange, body: Body) -> None:
        name, visit = body.model or self._names.own[0], exchange.visit
        if not (is_own := name in self._names.own):
            visit.adapter = await self._names.variant(name)
        model = await self.served()
        match body:
            case TokenizeBody():
                await exchange.send_whole(to_json(await visit.work(partial(model.tokenize, body))))
            case DetokenizeBody():
                await exchange.send_whole(to_json(await visit.work(partial(model.detokenize, body))))
            case ChatBody() | CompletionBody() if self.answer_instead and is_own:
                await self.answer_instead(exchange, body)
            case ChatBody() | CompletionBody():
                await model.prepare(body, visit)
                async with aclosing(model.generate(visit)) as pieces:
                    await exchange.send_reply(Reply(body, name, visit, model.tokenizer.spell), pieces)

    async def _list_models(self, request: Request) -> Response:
        cards = await self._names.cards(self._context())
        return JSONResponse({"object": "list", "data": list(cards.values())})

    async def _show_model(self, request: Request) -> Response:
        return JSONResponse(await self._names.card(request.path_params["name"], self._context))

    async def _health(self, request: Request) -> Response:
        missing = self._missing()
        return ApiError.unavailable(missing).response() if missing else JSONResponse({"status": "ok"})

    async def _metrics(self, request: Request) -> Response:
        return Response(await self.exposition.render(), media_type=CONTENT_TYPE_LATEST)

    async def _list_keys(self, request: Request) -> Response:
        callers = self._keys.callers()
        totals, is_stale = await self._ledger.totals([each.name for each in callers])
        keys = [
            each.key.model_dump(exclude={"key"}) | {"usage": vars(total)}
            for each, total in zip(callers, totals, strict=True)
        ]
        return JSONResponse({"object": "list", "data": keys, "stale": is_stale})

    def _open_model(self) -> ServedModel:
        if self.model is None:
            raise ApiError.unavailable(self._missing() or "")
        return self.model

    def _context(self) -> int | None:
        return self.model.context if self.model else None


async def _describe(gets: list[str], added: list[Route], request: Request) -> Response:
    return JSONResponse(describe_api(POSTS, gets, added))


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, ApiError):
        return error.response()
    assert isinstance(error, HTTPException)
    refusal = ApiError(error.status_code, f"{error.detail}: {request.method} {request.scope['path']}")
    refusal.headers |= error.headers or {}
    return refusal.response()
