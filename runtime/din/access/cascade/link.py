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
    is_key,
)

CONNECT_SECONDS = 5


@dataclass(frozen=True)
class Link:
    url: str
    client: httpx2.AsyncClient = field(repr=False)  # which has the key


def follow_link(settings: CascadeSettings) -> Callable[[], Link | None]:
    """The function gives None while the operator provides no link."""
    if folder := os.environ.get(LINK_VARIABLE):
        files = [Path(folder, name) for name in (URL_FILE, KEY_FILE, CERTIFICATE_FILE)]
        return Reread(files, lambda: _provided(settings, files)).get
    if not settings.url:
        raise DinError("cascade.network needs the operator: outside a cluster, give cascade.url")
    link = _to_url(settings.url, os.environ.get(KEY_VARIABLE, ""))
    return lambda: link


def _provided(settings: CascadeSettings, files: list[Path]) -> Link | None:
    url, key, certificate = texts = [*map(_text, files)]
    # The kubelet may swap the files between two reads, which would give one URL the key of another.
    if not url or texts != [*map(_text, files)]:
        return None
    if settings.url:  # its other settings, such as the model's name, are for that URL alone
        return _to_url(url, key) if url == settings.url else None
    return Link(url, _client(key, by_proxy=False, pinned=certificate))


def _to_url(url: str, key: str) -> Link:
    return Link(base_of(url), _client(key, by_proxy=not is_loopback(host_of(url))))


def _text(file: Path) -> str:
    try:
        return file.read_text()
    except OSError:
        return ""


def _client(key: str, by_proxy: bool, pinned: str = "") -> httpx2.AsyncClient:
    if not is_key(key := key.strip()):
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
