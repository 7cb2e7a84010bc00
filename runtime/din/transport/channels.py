"""The settings of every gRPC channel and server."""

import errno
import socket

import grpc

from din.errors import DinError

SERVICE_NAME = "din.InferenceService"
LEADER_SERVICE = "din.Leader"  # healthy on the one scheduler that executors and callers should reach
MAX_MESSAGE_BYTES = 256 * 2**20

_COMMON: list[tuple[str, int]] = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # A machine that loses power closes no connection; pings find that out.
    ("grpc.keepalive_time_ms", 5_000),
    ("grpc.keepalive_timeout_ms", 15_000),
    ("grpc.http2.ping_timeout_ms", 15_000),
    ("grpc.http2.max_pings_without_data", 0),
]
CHANNEL_OPTIONS = [
    *_COMMON,
    ("grpc.enable_http_proxy", 0),  # a proxy is for the Hub, not for peers
    ("grpc.use_local_subchannel_pool", 1),  # a new channel does not inherit an old one's backoff
]
SERVER_OPTIONS = [
    *_COMMON,
    ("grpc.http2.min_ping_interval_without_data_ms", 1_000),
    ("grpc.so_reuseport", 0),  # a port in use is an error, not a port shared with a stranger
]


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
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        in_use = error.errno == errno.EADDRINUSE
        reason = (
            "the port is in use; choose another" if in_use else str(error.strerror).partition(" (while")[0]
        )
        raise DinError(f"cannot listen on {join_address(host, port)}: {reason}") from None


def listen(server: grpc.Server | grpc.aio.Server, host: str, port: int) -> int:
    """Binds the server and returns its port, which the system chooses if `port` is 0."""
    address = join_address(host, port)
    try:
        return server.add_insecure_port(address)
    except RuntimeError:
        raise DinError(
            f"cannot listen for gRPC on {address}: the port is in use, or the address is not this machine's"
        ) from None
