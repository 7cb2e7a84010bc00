"""A network's token. A process that has one sends it with every gRPC call, and answers none without it."""

import hashlib
import hmac
import os
import secrets
from collections.abc import Awaitable, Callable
from typing import Any

import grpc

TOKEN_VARIABLE = "DIN_TOKEN"
METADATA_KEY = "din-token"
OPEN_METHODS = "/grpc.health.v1."  # probes have no token, and learn only whether the process is well
REFUSAL = f"the token is missing or wrong; {TOKEN_VARIABLE} must be the network's"


def generate_token() -> str:
    return secrets.token_hex(16)


def own_token() -> str | None:
    """In the environment, where children inherit it and `ps` does not show it."""
    return os.environ.get(TOKEN_VARIABLE, "").strip() or None


def sealed(text: str) -> str:
    """What only a process with the same token makes of this text. Without a token, the text itself."""
    token = own_token()
    return hmac.new(os.fsencode(token), text.encode(), hashlib.sha256).hexdigest() if token else text


def _signed(details: Any, credential: str) -> Any:
    return details._replace(metadata=(*(details.metadata or ()), (METADATA_KEY, credential)))


def _is_admitted(details: Any, credential: str) -> bool:
    given = dict(details.invocation_metadata or ()).get(METADATA_KEY, "")
    return hmac.compare_digest(given.encode(), credential.encode()) or details.method.startswith(OPEN_METHODS)


class _Interceptor:
    def __init__(self) -> None:
        self._credential = sealed(METADATA_KEY)  # metadata is ASCII, and a token need not be


class Sender(
    _Interceptor,
    grpc.UnaryUnaryClientInterceptor,
    grpc.UnaryStreamClientInterceptor,
    grpc.StreamStreamClientInterceptor,
):
    def _send(self, continuation: Any, client_call_details: Any, request: Any) -> Any:
        return continuation(_signed(client_call_details, self._credential), request)

    intercept_unary_unary = intercept_unary_stream = _send
    intercept_stream_stream: Any = _send


class _AioSender(_Interceptor):
    async def _send(self, continuation: Any, client_call_details: Any, request: Any) -> Any:
        return await continuation(_signed(client_call_details, self._credential), request)

    intercept_unary_unary = intercept_unary_stream = intercept_stream_stream = _send


def aio_senders() -> list[Any]:
    """An asyncio channel uses each interceptor for one kind of call only."""
    kinds = (
        grpc.aio.UnaryUnaryClientInterceptor,
        grpc.aio.UnaryStreamClientInterceptor,
        grpc.aio.StreamStreamClientInterceptor,
    )
    return [type("AioSender", (_AioSender, kind), {})() for kind in kinds]


class Guard(_Interceptor, grpc.ServerInterceptor):
    def intercept_service(self, continuation: Callable[[Any], Any], handler_call_details: Any) -> Any:
        def refuse(_: object, context: grpc.ServicerContext) -> None:
            context.abort(grpc.StatusCode.UNAUTHENTICATED, REFUSAL)

        if _is_admitted(handler_call_details, self._credential):
            return continuation(handler_call_details)
        return grpc.stream_stream_rpc_method_handler(refuse)  # fits any call, and reads none of its messages


class AioGuard(_Interceptor, grpc.aio.ServerInterceptor):
    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[Any]], handler_call_details: Any
    ) -> Any:
        async def refuse(_: object, context: grpc.aio.ServicerContext[Any, Any]) -> None:
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, REFUSAL)

        if _is_admitted(handler_call_details, self._credential):
            return await continuation(handler_call_details)
        return grpc.stream_stream_rpc_method_handler(refuse)
