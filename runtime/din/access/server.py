"""The HTTP port."""

import resource
import socket
import ssl
from dataclasses import dataclass
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from din.access.connection import BoundedConnection
from din.access.keys import Keyring, generate_key, needs_key
from din.access.rereading import Reread
from din.errors import DinError
from din.transport.channels import bind, join_address

# Longer than the clients' and proxies' own, so that it is never this side that closes under a request.
KEEP_ALIVE_SECONDS = 75


@dataclass(frozen=True)
class HttpOptions:
    host: str = "127.0.0.1"
    port: int = 0
    key: str | None = None
    keys: Path | None = None
    tls_certificate: Path | None = None
    tls_key: Path | None = None
    metrics_port: int | None = None


class HttpPort:
    """Listens from the moment that it is made."""

    def __init__(self, options: HttpOptions) -> None:
        self._tls = _following_tls(options)
        self._socket = bind(options.host, options.port)
        # A client that stops reading its answer would else keep this scheduler from ever stopping.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1000 * KEEP_ALIVE_SECONDS)
        bound_host, port = self._socket.getsockname()[:2]
        self.url = f"{'https' if self._tls else 'http'}://{join_address(options.host, port)}"
        lacks_key = needs_key(bound_host) and not (options.key or options.keys)
        self.generated_key = generate_key() if lacks_key else None
        self.keys = Keyring(options.key or self.generated_key, options.keys)
        self._server: uvicorn.Server | None = None
        self._stopping = False

    async def serve(self, app: ASGIApp) -> None:
        """After `stop` or SIGTERM, it takes no new request and returns when the open ones have ended."""
        # The usual soft limit, 1,024, is fewer connections than the queue holds.
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        tls = self._tls
        config = uvicorn.Config(
            app, http=BoundedConnection, log_config=None, access_log=False, lifespan="off", ws="none",
            proxy_headers=False, timeout_keep_alive=KEEP_ALIVE_SECONDS,
            ssl_context_factory=(lambda *_: tls) if tls else None,
        )  # fmt: skip
        self._server = uvicorn.Server(config)
        self._server.should_exit = self._stopping
        await self._server.serve([self._socket])

    def stop(self) -> None:
        self._stopping = True
        if self._server:
            self._server.should_exit = True


def _following_tls(options: HttpOptions) -> ssl.SSLContext | None:
    """Each handshake takes the files as they are then."""
    certificate, key = options.tls_certificate, options.tls_key
    if not (certificate and key):
        if certificate or key:
            raise DinError("--tls-certificate and --tls-key go together")
        return None

    def load() -> ssl.SSLContext:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(certificate, key, password="")  # or OpenSSL would ask for one
        except OSError as error:
            reason = error.strerror
            raise DinError(f"{certificate} and {key} are not a certificate and its key: {reason}") from None
        return context

    current, first = Reread([certificate, key], load), load()
    first.sni_callback = lambda connection, *_: setattr(connection, "context", current.get())
    return first
