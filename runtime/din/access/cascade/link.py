"""Where the larger model is, and the key for it: from the spec and the environment, or from the operator."""

import os
import ssl
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import httpx2

from din.access.guard import is_loopback
from din.access.rereading import Reread
from din.errors import DinError
from din.spec.cascade import (
    CERTIFICATE_FILE,
    KEY_FILE,
    KEY_VARIABLE,
    LINK_VARIABLE,
    URL_FILE,
    CascadeSettings,
    base_of,
    host_of,
)

CONNECT_SECONDS = 5


@dataclass(frozen=True)
class Link:
    url: str
    client: httpx2.AsyncClient = field(repr=False)  # which has the key


def follow_link(settings: CascadeSettings) -> Callable[[], Link | None]:
    """The function gives None while the operator has not linked the two networks."""
    if settings.url:
        client = _client(os.environ.get(KEY_VARIABLE, ""), by_proxy=not is_loopback(host_of(settings.url)))
        link = Link(base_of(settings.url), client)
        return lambda: link
    if not (folder := os.environ.get(LINK_VARIABLE)):
        raise DinError("cascade.network needs the operator: outside a cluster, give cascade.url")
    files = [Path(folder, name) for name in (URL_FILE, KEY_FILE, CERTIFICATE_FILE)]
    return Reread(files, lambda: _provided(*map(_text, files))).get


def _provided(url: str, key: str, certificate: str) -> Link | None:
    return Link(url, _client(key, by_proxy=False, pinned=certificate)) if url else None


def _text(file: Path) -> str:
    try:
        return file.read_text()
    except OSError:
        return ""


def _client(key: str, by_proxy: bool, pinned: str = "") -> httpx2.AsyncClient:
    if not ((key := key.strip()).isascii() and key.isprintable()):
        raise DinError(f"{KEY_VARIABLE} has a line break or another character that no API key has")
    # A compressed reply could not be bounded as it comes.
    headers = {"content-type": "application/json", "accept-encoding": "identity"}
    return httpx2.AsyncClient(
        headers=headers | ({"authorization": f"Bearer {key}"} if key else {}),
        verify=_trusting_only(pinned) if pinned else True,
        trust_env=by_proxy,
        follow_redirects=False,
        timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
        limits=httpx2.Limits(max_connections=None),  # the queue bounds them
    )


def _trusting_only(certificate: str) -> ssl.SSLContext:
    """A network's certificate is seldom for its Service's name, so it is known by itself."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    try:
        context.load_verify_locations(cadata=certificate)
    except ssl.SSLError:
        raise DinError("the larger network's certificate cannot be read") from None
    return context
