"""Who may call the API."""

import ipaddress
import secrets

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from din.access.errors import ApiError

OPEN_PATHS = {"/health"}


def generate_key() -> str:
    return f"din-{secrets.token_urlsafe(32)}"


def needs_key(bound_address: str) -> bool:
    return not ipaddress.ip_address(bound_address).is_loopback


class RequireKey:
    """Refuses before the body is read."""

    def __init__(self, app: ASGIApp, key: str) -> None:
        self._app = app
        self._key = key.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
        valid = scheme.lower() == "bearer" and secrets.compare_digest(
            given.strip().encode("latin-1"), self._key
        )
        if valid or scope["path"] in OPEN_PATHS:
            await self._app(scope, receive, send)
        else:
            message = "the API key is missing or wrong; send it as 'Authorization: Bearer KEY'"
            await ApiError(401, message, code="invalid_api_key").response()(scope, receive, send)
