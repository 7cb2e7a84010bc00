"""Every gRPC channel and server is made here, with mutual TLS. Only the port for probes has none."""

import errno
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc

from din.errors import DinError
from din.transport.certificates import MEMBER_NAME, Identity
from din.transport.identity import Source, own_identity, own_source
from din.transport.retransmission import hasten_connections
from din.transport.whereabouts import way_to

SERVICE_NAME = "din.InferenceService"
LEADER_SERVICE = "din.Leader"  # healthy on the one scheduler that executors and callers should reach
LOOPBACK = "127.0.0.1"
WILDCARDS = ("0.0.0.0", "::")
MAX_MESSAGE_BYTES = 256 * 2**20

_COMMON: list[tuple[str, int]] = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # A machine that loses power closes no connection; pings find that out.
    ("grpc.keepalive_time_ms", 5_000),
    ("grpc.keepalive_timeout_ms", 15_000),
    ("grpc.http2.ping_timeout_ms", 15_000),
    ("grpc.http2.max_pings_without_data", 0),
]
CHANNEL_OPTIONS: list[tuple[str, int | str]] = [
    *_COMMON,
    ("grpc.ssl_target_name_override", MEMBER_NAME),
    ("grpc.enable_http_proxy", 0),  # a proxy is for the Hub, not for peers
    ("grpc.use_local_subchannel_pool", 1),  # a new channel does not inherit an old one's backoff
]
SERVER_OPTIONS = [
    *_COMMON,
    ("grpc.http2.min_ping_interval_without_data_ms", 1_000),
    ("grpc.so_reuseport", 0),  # a port in use is an error, not a port shared with a stranger
]
PROBE_OPTIONS = [("grpc.max_receive_message_length", 1024), ("grpc.so_reuseport", 0)]


def open_channel(address: str, identity: Identity | None = None, dscp: int = 0) -> grpc.Channel:
    """It keeps the identity that it was opened with, by default this process's present one."""
    target, options = _way(address)
    mark = [("grpc.dscp", dscp)] if dscp else []
    return grpc.secure_channel(target, _credentials(identity), [*options, *mark])


def open_aio_channel(address: str, identity: Identity | None = None) -> grpc.aio.Channel:
    target, options = _way(address)
    return grpc.aio.secure_channel(target, _credentials(identity), options)


def _way(address: str) -> tuple[str, list[tuple[str, int | str]]]:
    target, gateway = way_to(address)
    hasten_connections(gateway or target)
    proxy: dict[str, int | str] = {"grpc.enable_http_proxy": 1, "grpc.http_proxy": gateway} if gateway else {}
    return target, list((dict(CHANNEL_OPTIONS) | proxy).items())


def _credentials(identity: Identity | None) -> grpc.ChannelCredentials:
    identity = identity or own_identity()
    return grpc.ssl_channel_credentials(identity.trusted, identity.key, identity.certificate)


def new_server(threads: int) -> grpc.Server:
    return grpc.server(ThreadPoolExecutor(threads), options=SERVER_OPTIONS)


def new_aio_server() -> grpc.aio.Server:
    return grpc.aio.server(options=SERVER_OPTIONS)


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 2**16):
        raise DinError(f"{address!r} is not an address such as HOST:PORT")
    return host.strip("[]"), int(port)


def bind(host: str, port: int) -> socket.socket:
    """A plain socket that listens."""
    try:
        return socket.create_server((host, port), family=_family(host), backlog=2048)
    except OSError as error:
        in_use = error.errno == errno.EADDRINUSE
        reason = (
            "the port is in use; choose another" if in_use else str(error.strerror).partition(" (while")[0]
        )
        raise DinError(f"cannot listen on {join_address(host, port)}: {reason}") from None


def reserve_port(host: str) -> socket.socket:
    """While this is open the system gives its port to no one, but `bind` can still ask for it."""
    holder = socket.socket(_family(host))
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        holder.bind((host, 0))
    except OSError as error:
        holder.close()
        raise DinError(f"cannot listen on {host}: {error.strerror}") from None
    return holder


def host_facing(scheduler: str) -> str:
    """This machine's address on the interface that leads to the scheduler."""
    try:
        family, kind, _, _, address = socket.getaddrinfo(*split_address(scheduler), type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.connect(address)  # chooses a route, and sends nothing
            return str(probe.getsockname()[0])
    except OSError as error:
        raise DinError(f"cannot find a route to the scheduler at {scheduler}: {error}") from None


def _family(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET


def listen(server: grpc.Server | grpc.aio.Server, host: str, port: int, source: Source | None = None) -> int:
    """Binds the server and returns its port, which the system chooses if `port` is 0."""
    credentials = _server_credentials(source or own_source())
    port = _bound(join_address(host, port), lambda address: server.add_secure_port(address, credentials))
    hasten_connections(join_address(host, port))
    return port


def listen_in_plaintext(server: grpc.Server | grpc.aio.Server, host: str, port: int) -> int:
    return _bound(join_address(host, port), server.add_insecure_port)


def _bound(address: str, add_port: Callable[[str], int]) -> int:
    try:
        return add_port(address)
    except RuntimeError:
        raise DinError(
            f"cannot listen for gRPC on {address}: the port is in use, or the address is not this machine's"
        ) from None


def _server_credentials(source: Source) -> grpc.ServerCredentials:
    """gRPC asks for news before each handshake, and leaves open connections alone."""
    shown = source.current()

    def configuration() -> grpc.ServerCertificateConfiguration:
        return grpc.ssl_server_certificate_configuration([(shown.key, shown.certificate)], shown.trusted)

    def news() -> Any:  # None if there is none, which gRPC's type stubs do not know
        nonlocal shown
        before, shown = shown, source.current()
        return None if shown == before else configuration()

    return grpc.dynamic_ssl_server_credentials(configuration(), news, require_client_authentication=True)
