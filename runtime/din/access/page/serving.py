"""Serves the page's files. They hold nothing of the network, so they need no key."""

import base64
import hashlib
import re
from importlib.resources import files

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self' 'sha256-{inline}'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"  # so the browser refuses any innerHTML
)


class WithPage:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        folder = files("din.access.page") / "files"
        [inline] = re.findall(rb"<script>(.*?)</script>", (folder / "index.html").read_bytes())
        headers = {
            "content-security-policy": _POLICY.format(
                inline=base64.b64encode(hashlib.sha256(inline).digest()).decode()
            ),
            "x-content-type-options": "nosniff",
            "referrer-policy": "no-referrer",
            "cache-control": "no-cache",  # or an upgrade would leave old scripts with a new API
        }
        self._files = {
            f"/page/{file.name}": Response(file.read_bytes(), headers=headers, media_type=kind)
            for file in folder.iterdir()
            if (kind := _TYPES.get(file.name.rpartition(".")[2]))
        }
        self._files["/"] = self._files.pop("/page/index.html")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        file = self._files.get(scope["path"])
        await (file if file and scope["method"] in ("GET", "HEAD") else self._app)(scope, receive, send)
