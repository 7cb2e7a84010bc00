"""Who may call which path. It refuses before the body is read."""

import ipaddress
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from din.access.errors import ApiError
from din.access.keys import Caller, Keyring

OPEN_PATHS = {"/health"}
ADMIN_PATHS = ("/admin", "/metrics")


class Guard:
    """Puts the `Caller` in the scope, as its `user`."""

    def __init__(self, app: ASGIApp, keys: Keyring) -> None:
        self._app = app
        self._keys = keys

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            if scope["path"] not in OPEN_PATHS:
                scope["user"] = self._identify(Headers(scope=scope), scope["path"])
        except ApiError as error:
            await error.response()(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _identify(self, headers: Headers, path: str) -> Caller:
        if self._keys.anyone:
            if not _is_local(headers):
                message = (
                    "a server with no API key answers only at localhost, and not to web pages of other "
                    "origins; set DIN_API_KEY to reach it by another name"
                )
                raise ApiError(403, message, code="foreign_origin")
            return self._keys.anyone
        scheme, _, given = headers.get("authorization", "").partition(" ")
        caller = self._keys.find(given.strip().encode("latin-1")) if scheme.lower() == "bearer" else None
        if caller is None:
            message = "the API key is missing or wrong; send it as 'Authorization: Bearer KEY'"
            raise ApiError(401, message, code="invalid_api_key")
        if path.startswith(ADMIN_PATHS):
            caller.require_admin()
        return caller


def _is_local(headers: Headers) -> bool:
    """A page can give its own name to 127.0.0.1, and is then of the same origin. So the name counts too."""
    host, origin = headers.get("host", "localhost"), headers.get("origin")
    if origin not in (None, f"http://{host}", f"https://{host}"):
        return False
    if headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
        return False
    return is_loopback(host)


@lru_cache(maxsize=16)
def is_loopback(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or name.endswith(".localhost") or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False
