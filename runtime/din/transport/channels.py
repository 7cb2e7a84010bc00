"""Every gRPC channel and server is made here, with the token if this process has one."""

import errno
import socket
from concurrent.futures import ThreadPoolExecutor

import grpc

from din.errors import DinError
from din.transport import tokens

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


def open_channel(address: str) -> grpc.Channel:
    channel = grpc.insecure_channel(address, CHANNEL_OPTIONS)
    return grpc.intercept_channel(channel, tokens.Sender()) if tokens.own_token() else channel


def open_aio_channel(address: str) -> grpc.aio.Channel:
    senders = tokens.aio_senders() if tokens.own_token() else None
    return grpc.aio.insecure_channel(address, CHANNEL_OPTIONS, interceptors=senders)


def new_server(threads: int) -> grpc.Server:
    guards: list[grpc.ServerInterceptor] = [tokens.Guard()] if tokens.own_token() else []
    return grpc.server(ThreadPoolExecutor(threads), interceptors=guards, options=SERVER_OPTIONS)


def new_aio_server() -> grpc.aio.Server:
    guards = [tokens.AioGuard()] if tokens.own_token() else None
    return grpc.aio.server(interceptors=guards, options=SERVER_OPTIONS)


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


def listen(server: grpc.Server | grpc.aio.Server, host: str, port: int) -> int:
    """Binds the server and returns its port, which the system chooses if `port` is 0."""
    address = join_address(host, port)
    try:
        return server.add_insecure_port(address)
    except RuntimeError:
        raise DinError(
            f"cannot listen for gRPC on {address}: the port is in use, or the address is not this machine's"
        ) from None
