"""Messages on TCP with mutual TLS, for ranks. A gRPC stream would cost them several times the latency."""

import logging
import socket
import ssl
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from din.errors import DinError
from din.transport.certificates import MEMBER_NAME, Identity
from din.transport.channels import split_address
from din.transport.identity import own_identity, own_source

RETRY_SECONDS = 0.1
HANDSHAKE_SECONDS = 2.0
LENGTH_BYTES = 4
CHUNK_BYTES = 2**17
MEMORY_FOLDER = "/dev/shm"
# A machine that loses power closes no connection. Probes, or an unanswered message, show that after 20 s.
SOCKET_OPTIONS = [
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 5),
    (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 5),
    (socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 20_000),
]

log = logging.getLogger(__name__)


class Line:
    """One thread may send while another receives, which an SSLSocket forbids. Any failure is an OSError."""

    def __init__(self, connection: socket.socket, is_server: bool) -> None:
        self._socket = connection
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._arrived = memoryview(bytearray(CHUNK_BYTES))
        self._lock = threading.RLock()  # a signal's handler may send
        context = _context(is_server)
        try:
            for option in SOCKET_OPTIONS:
                connection.setsockopt(*option)
            name = None if is_server else MEMBER_NAME
            self._tls = context.wrap_bio(self._incoming, self._outgoing, is_server, name)
            self._shake_hands()
        except OSError:
            connection.close()
            raise

    def __enter__(self) -> "Line":
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, *messages: bytes | memoryview) -> None:
        for message in messages:
            self._write(len(message).to_bytes(LENGTH_BYTES) + message[:CHUNK_BYTES])
            for start in range(CHUNK_BYTES, len(message), CHUNK_BYTES):
                self._flush()
                self._write(message[start : start + CHUNK_BYTES])
        self._flush()

    def receive(self, limit: int) -> memoryview:
        """Allocates nothing for a message of more than `limit` bytes."""
        if (length := int.from_bytes(self._read(LENGTH_BYTES))) > limit:
            raise ConnectionError(f"a message has {length} bytes, and the limit is {limit}")
        return self._read(length)

    def set_timeout(self, seconds: float | None) -> None:
        self._socket.settimeout(seconds)

    def hang_up(self) -> None:
        """Wakes a thread that is receiving, at either end."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def _shake_hands(self) -> None:
        deadline = time.monotonic() + HANDSHAKE_SECONDS  # for all of it, or a stranger could trickle bytes
        while True:
            self.set_timeout(max(deadline - time.monotonic(), 1e-6))
            try:
                with suppress(ssl.SSLWantReadError):
                    self._tls.do_handshake()
                    break
            finally:
                self._flush()  # also the alert that says why it failed
            self._fill()
        self.set_timeout(None)

    def _write(self, data: bytes | memoryview) -> None:
        with self._lock:
            self._tls.write(data)

    def _flush(self) -> None:
        with self._lock:
            sealed = self._outgoing.read()
        if sealed:
            self._socket.sendall(sealed)

    def _read(self, length: int) -> memoryview:
        rest = whole = memoryview(bytearray(length))
        while rest:
            try:
                with self._lock:
                    count: int = self._tls.read(len(rest), rest)  # type: ignore[assignment]
            except ssl.SSLWantReadError:
                self._fill()
                continue
            if not count:
                raise ConnectionError("the other end has hung up")
            rest = rest[count:]
        return whole

    def _fill(self) -> None:
        if not (count := self._socket.recv_into(self._arrived)):
            raise ConnectionError("the other end has hung up")
        with self._lock:
            self._incoming.write(self._arrived[:count])


def accept(listener: socket.socket) -> Line:
    """The next caller that is of this network."""
    while True:
        connection, _ = listener.accept()
        with suppress(OSError):
            return Line(connection, is_server=True)


def dial[T](address: str, begin: Callable[[Line], T], is_wanted: Callable[[], bool] = lambda: True) -> T:
    """Tries until `begin` succeeds on a line, since the other end may start later."""
    target, said = split_address(address), set()
    while is_wanted():
        try:
            return begin(Line(socket.create_connection(target, HANDSHAKE_SECONDS), is_server=False))
        except ssl.SSLError as error:
            mismatch = own_source().mismatch(str(error))
            complaint = f"cannot use the rank at {address}: {mismatch or f'TLS fails ({error.reason})'}"
            if mismatch and own_source().is_final:
                raise DinError(complaint) from None
            if complaint not in said:
                said.add(complaint)
                log.warning("%s", complaint)
        except OSError:
            pass
        time.sleep(RETRY_SECONDS)
    raise ConnectionError(f"nothing answers at {address}")


def _context(is_server: bool) -> ssl.SSLContext:
    return tls_context(own_identity(), is_server)


def tls_context(identity: Identity, is_server: bool) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if is_server else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version, context.verify_mode = ssl.TLSVersion.TLSv1_3, ssl.CERT_REQUIRED
    context.load_verify_locations(cadata=identity.trusted.decode("ascii", "ignore"))
    # ssl takes a key only by its path. This file is in memory, and only for this user.
    try:
        with tempfile.NamedTemporaryFile(buffering=0, dir=MEMORY_FOLDER) as file:
            file.write(identity.key + b"\n" + identity.certificate)
            context.load_cert_chain(file.name)
    except OSError as error:  # or it would pass for a peer's failure, and be tried for ever
        raise DinError(
            f"cannot load this process's key by way of {MEMORY_FOLDER}: {error.strerror}"
        ) from None
    return context
