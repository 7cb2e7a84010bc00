"""Runs in a namespace, and passes the connections of a listener from outside to a port in there."""

import socket
import sys
from contextlib import suppress
from threading import Thread


def pour(source, sink):
    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def admit(outer, target):
    with outer, suppress(OSError), socket.create_connection(target) as inner:
        back = Thread(target=pour, args=(inner, outer), daemon=True)
        back.start()
        pour(outer, inner)
        back.join()


def accept(listener, target):
    while True:
        Thread(target=admit, args=(listener.accept()[0], target), daemon=True).start()


if __name__ == "__main__":
    descriptor, host, port = sys.argv[1:]
    Thread(
        target=accept, args=(socket.socket(fileno=int(descriptor)), (host, int(port))), daemon=True
    ).start()
    sys.stdin.read()
