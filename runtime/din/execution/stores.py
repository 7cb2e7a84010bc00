"""Where a process group's members tell one another their addresses, before it exists.

torch's TCPStore lets anyone read and change those. So each member has a store in its own memory, and while
the group forms, new keys are copied between the host's and the others' over mutual TLS. Gloo and NCCL write
each key once.
"""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

from din.execution.process_groups import library
from din.transport.channels import bind, join_address, split_address
from din.transport.din_pb2 import Entries
from din.transport.lines import Line, accept, dial

MEETING_TIMEOUT = timedelta(seconds=60)
COPY_SECONDS = 0.002
MAX_ENTRIES_BYTES = 2**20


class SharedStore:
    """Leave it once the group has done its first operation, for which all must have found one another."""

    def __init__(self, host: str, address: str = "") -> None:
        """Hosts it, unless it is given the address of the member that does."""
        self.store = library.HashStore()
        self.store.set_timeout(MEETING_TIMEOUT)
        self._over = threading.Event()
        self._listener: socket.socket | None = None
        if address:
            split_address(address)
            self.address = address
        else:
            self._listener = bind(host, 0)
            self.address = join_address(host, self._listener.getsockname()[1])

    def __enter__(self) -> "SharedStore":
        if self._listener:
            _in_background(self._host)
        else:
            _in_background(lambda: dial(self.address, self._copy, lambda: not self._over.is_set()))
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        if self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)  # which ends a wait for a caller

    def _host(self) -> None:
        assert self._listener is not None
        with self._listener:
            while True:
                _in_background(self._copy, accept(self._listener))

    def _copy(self, line: Line) -> None:
        shared: set[str] = set()
        with line:
            while not self._over.wait(COPY_SECONDS):
                news = {key: self.store.get(key) for key in self.store.list_keys() if key not in shared}
                line.send(Entries(values=news).SerializeToString())
                theirs = Entries.FromString(bytes(line.receive(MAX_ENTRIES_BYTES))).values
                for key, value in theirs.items():
                    self.store.set(key, value)
                shared.update(news, theirs)


def _in_background(work: Callable[..., None], *arguments: object) -> None:
    def run() -> None:
        with suppress(OSError):  # the meeting is over, or the group fails to form and says so
            work(*arguments)

    threading.Thread(target=run, daemon=True).start()
