"""Decoding goes ahead of prompts and KV on a link between sites."""

import socket
import threading
from queue import SimpleQueue
from types import SimpleNamespace

import psutil
import pytest

from din.transport import pacing
from din.transport.channels import LOOPBACK, join_address, listen, new_server
from din.transport.din_pb2 import Hop, RegisterResponse, Step
from din.transport.din_pb2_grpc import InferenceServiceServicer, add_InferenceServiceServicer_to_server
from din.transport.pacing import Pacer
from din.transport.relays import Relays
from din.transport.steps import Parcel


def marks_of_connections_to(port):
    marks = []
    for connection in psutil.Process().net_connections():
        if connection.raddr and connection.raddr.port == port:
            with socket.fromfd(connection.fd, connection.family, socket.SOCK_STREAM) as own:
                marks.append(own.getsockopt(socket.IPPROTO_IP, socket.IP_TOS) >> 2)
    return sorted(marks)


def test_an_urgent_step_passes_a_prompt_that_is_stuck_on_a_marked_connection_of_its_own():
    arrived, unstuck = SimpleQueue(), threading.Event()

    class Receiver(InferenceServiceServicer):
        def Relay(self, frames, context):
            for frame in frames:
                arrived.put(frame.step.id)
                assert frame.step.urgent or unstuck.wait(60)
            return iter(())

    server, relays = new_server(4), Relays(print, Pacer())
    add_InferenceServiceServicer_to_server(Receiver(), server)
    port = listen(server, LOOPBACK, 0)
    server.start()

    def send(number, urgent=False):
        parcel = Parcel(Step(id=number, hops=[Hop(far=True)], urgent=urgent), memoryview(b""))
        relays.send(join_address(LOOPBACK, port), parcel, RegisterResponse(dscp=46, idle_channel_seconds=60))

    send(1)
    assert arrived.get(timeout=60) == 1
    send(2)
    send(3, urgent=True)
    assert arrived.get(timeout=60) == 3
    assert marks_of_connections_to(port) == [0, 46]
    unstuck.set()
    assert arrived.get(timeout=60) == 2
    relays.close()
    server.stop(grace=None)


def test_bulk_leaves_part_of_the_bandwidth_free_but_only_while_tokens_are_decoded(monkeypatch):
    clock = SimpleNamespace(now=100.0)
    clock.monotonic = lambda: clock.now
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(pacing, "time", clock)
    pacer = Pacer()
    pacer.set_rate("far", 1e6)

    def seconds_for_a_megabyte(address):
        began, piece = clock.now, pacer.piece_bytes(address)
        for _ in range(0, 10**6, piece):
            pacer.wait(address, piece)
        return clock.now - began

    assert seconds_for_a_megabyte("far") == 0
    pacer.note_decoding()
    assert seconds_for_a_megabyte("near") == 0
    assert seconds_for_a_megabyte("far") == pytest.approx(1 / 0.85, rel=0.02)
