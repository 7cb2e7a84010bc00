"""Commands to a Valkey server, each batch within a deadline."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any

from valkey.connection import ConnectionPool, SSLConnection
from valkey.exceptions import AuthenticationError, OutOfMemoryError, ResponseError

from din.state.blocks import StoreError
from din.transport.channels import split_address
from din.transport.din_pb2 import StoreTerms

THREADS = 4
SILENCE_SECONDS = 10  # after which a connection is given up, though its caller may have left long before
READ_BYTES = 2**18

type Command = Sequence[str | bytes | int]


class ValkeyLink:
    """A socket's timeout covers neither a name's lookup nor a reply that trickles, so threads do the I/O.

    A batch that has missed its deadline may still be carried out.
    """

    def __init__(self, terms: StoreTerms) -> None:
        # Of every key. Networks with different secrets share a server and nothing in it.
        self.prefix = b"din:%s:" % hashlib.blake2b(key=terms.secret, digest_size=8).hexdigest().encode()
        self._name = f"Valkey at {terms.valkey}"
        host, port = split_address(terms.valkey)
        # valkey-py checks the name in a certificate only when it is told to.
        tls: dict[str, Any] = {"connection_class": SSLConnection, "ssl_check_hostname": True}
        self._pool = ConnectionPool(
            host=host, port=port, password=terms.password or None, socket_timeout=SILENCE_SECONDS,
            socket_keepalive=True, socket_read_size=READ_BYTES, lib_name=None, lib_version=None,
            **(tls if terms.tls else {}),
        )  # fmt: skip
        self._threads = ThreadPoolExecutor(THREADS, thread_name_prefix="valkey")

    def send(self, commands: Sequence[Command], seconds: float) -> list[Any]:
        """A reply for each, in one round trip. Any refusal is a `StoreError`."""
        try:
            replies = self._threads.submit(self._exchange, commands)
            return replies.result(max(seconds, 0))
        except TimeoutError:
            replies.cancel()
            raise StoreError(f"{self._name} did not answer within {seconds:.3g} s") from None
        except (RuntimeError, CancelledError):
            raise StoreError(f"the link to {self._name} is closed") from None

    def send_as_one(self, commands: Sequence[Command], seconds: float) -> None:
        """No other client's command comes between them."""
        for reply in self.send([("MULTI",), *commands, ("EXEC",)], seconds)[-1]:
            if isinstance(reply, Exception):
                raise self._explain(reply)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._pool.disconnect()

    def _exchange(self, commands: Sequence[Command]) -> list[Any]:
        connection: Any = None  # its methods have no types
        try:
            connection = self._pool.get_connection("")
            connection.send_packed_command(connection.pack_commands(commands))
            return [connection.read_response() for _ in commands]
        except Exception as error:  # not only ValkeyError: a bad name gives a UnicodeError, for one
            if connection:
                connection.disconnect()  # replies are still to come on it
            elif isinstance(error, ResponseError):  # to AUTH, and it may quote the password
                error = AuthenticationError()
            if not isinstance(error, ResponseError):  # the others are likely to be as dead
                self._pool.disconnect(inuse_connections=False)
            raise self._explain(error) from None
        finally:
            if connection:
                self._pool.release(connection)

    def _explain(self, error: Exception) -> StoreError:
        match error:
            case AuthenticationError():
                return StoreError(f"{self._name} refuses the password, or the lack of one")
            case OutOfMemoryError():
                return StoreError(f"{self._name} is full: its maxmemory leaves less than state.size")
            case ResponseError():
                return StoreError(f"{self._name} refuses: {error}")
        return StoreError(f"{self._name} cannot be reached: {error}")
