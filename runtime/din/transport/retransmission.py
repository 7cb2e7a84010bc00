"""Has TCP try again every second, so that a connection goes on as soon as a cut link is back.

TCP doubles its wait after each try, and would notice the end of a ten-second cut some six seconds late.
Linux has had a limit for that since 6.15. gRPC neither sets it nor shows its sockets, so they are looked for.
"""

import ipaddress
import os
import socket
import threading
import time
from contextlib import suppress

TCP_RTO_MAX_MS = 44
RETRY_MS = 1000  # the least that Linux takes
GIVE_UP_MS = 30_000  # without this, it gives up after as many tries as before, and so much sooner
LOOK_SECONDS = 1.0

_ports: set[int] = set()  # at either end of gRPC's connections
_looking = threading.Lock()  # held for good, once the thread runs


def hasten(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.setsockopt(socket.IPPROTO_TCP, TCP_RTO_MAX_MS, RETRY_MS)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, GIVE_UP_MS)


def hasten_connections(address: str) -> None:
    """All that this process has, now or later, at that port."""
    host, _, port = address.rpartition(":")
    with suppress(ValueError):  # it is a name
        if ipaddress.ip_address(host.strip("[]")).is_loopback:
            return
    if port.isdecimal():
        _ports.add(int(port))
        if _looking.acquire(blocking=False):
            threading.Thread(target=_look, daemon=True).start()


def _look() -> None:
    settled: set[int] = set()  # by inode, since a descriptor's number is used again
    while True:
        time.sleep(LOOK_SECONDS)
        before, settled = settled, set()
        with suppress(OSError):  # there is no descriptor left to list them with
            for descriptor in map(int, os.listdir("/proc/self/fd")):  # noqa: PTH208
                with suppress(OSError):  # it has closed, or has no peer yet
                    if (inode := os.fstat(descriptor).st_ino) not in before:
                        _settle(descriptor)
                    settled.add(inode)


def _settle(descriptor: int) -> None:
    try:
        connection = socket.socket(fileno=descriptor)
    except OSError:
        return
    try:
        is_internet = connection.family in (socket.AF_INET, socket.AF_INET6)
        if is_internet and _ports & {connection.getsockname()[1], connection.getpeername()[1]}:
            hasten(connection)
    finally:
        connection.detach()
