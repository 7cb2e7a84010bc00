"""What TLS costs: round trips to another process with and without it, as a share of a stage's step.

    python -m benchmarks.tls [MODEL]

DIN has no link without TLS. Those here are this file's own, with the same framing.
"""

import argparse
import multiprocessing
import socket
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue

import grpc

from din.bench.figures import percentile, print_table
from din.cli.commands.bench import DEFAULT_MODEL
from din.transport import channels, lines
from din.transport.channels import LOOPBACK, join_address
from din.transport.din_pb2 import Frame, Receipt
from din.transport.din_pb2_grpc import (
    InferenceServiceServicer,
    InferenceServiceStub,
    add_InferenceServiceServicer_to_server,
)
from din.transport.steps import MAX_STEP_TOKENS, Parcel, from_frames, largest_tensor, pages_for, to_frames

STAGES = 2
STEP_RUNS = 7
WARM_UP_TRIPS = 20

Trip = Callable[[Parcel], object]


class Receiver(InferenceServiceServicer):
    def __init__(self, width: int) -> None:
        self._width = width

    def Relay(self, frames: Iterator[Frame], _: object) -> Iterator[Receipt]:
        return (Receipt() for _ in from_frames(frames, self._width))


def receive(parent: Connection, width: int) -> None:
    """Acknowledges on four ports: gRPC and a rank's line, each without TLS and with it."""
    server = channels.new_server(2)
    add_InferenceServiceServicer_to_server(Receiver(width), server)
    ports = [listen(server, LOOPBACK, 0) for listen in (channels.listen_in_plaintext, channels.listen)]
    server.start()
    bare, sealed = channels.bind(LOOPBACK, 0), channels.bind(LOOPBACK, 0)
    parent.send([*ports, bare.getsockname()[1], sealed.getsockname()[1]])
    connection, line = without_delay(bare.accept()[0]), lines.accept(sealed)

    def acknowledge(take: Callable[[], object], give: Callable[[bytes], None]) -> None:
        with suppress(OSError, EOFError):
            while True:
                take()
                give(b"")

    threading.Thread(
        target=acknowledge, args=(connection.recv_bytes, connection.send_bytes), daemon=True
    ).start()
    acknowledge(lambda: line.receive(largest_tensor(width)), line.send)


def without_delay(connection: socket.socket) -> Connection:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return Connection(connection.detach())


def relay_trip(channel: grpc.Channel, stack: ExitStack) -> Trip:
    parcels: SimpleQueue[Parcel | None] = SimpleQueue()
    stack.enter_context(channel)
    stack.callback(parcels.put, None)
    frames = (frame for parcel in iter(parcels.get, None) for frame in to_frames(parcel))
    receipts = InferenceServiceStub(channel).Relay(frames)
    return lambda parcel: (parcels.put(parcel), next(receipts))


def open_links(width: int, stack: ExitStack) -> dict[str, tuple[Trip, Trip]]:
    """Each without TLS, and with it."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    receiver = context.Process(target=receive, args=(theirs, width), daemon=True)
    receiver.start()
    theirs.close()
    stack.callback(receiver.kill)
    plain, secure, bare, sealed = (join_address(LOOPBACK, port) for port in ours.recv())
    connection = without_delay(socket.create_connection(channels.split_address(bare)))
    line = stack.enter_context(lines.dial(sealed, lambda line: line))
    return {
        "stage to stage": (
            relay_trip(grpc.insecure_channel(plain, channels.CHANNEL_OPTIONS), stack),
            relay_trip(channels.open_channel(secure), stack),
        ),
        "rank to rank": (
            lambda parcel: (connection.send_bytes(parcel.payload), connection.recv_bytes()),
            lambda parcel: (line.send(parcel.payload), line.receive(0)),
        ),
    }


def milliseconds(work: Trip, parcel: Parcel) -> float:
    began = time.perf_counter()
    work(parcel)
    return 1000 * (time.perf_counter() - began)


def time_steps(name: str) -> tuple[int, dict[str, tuple[Parcel, float]]]:
    """The hidden size, and for each kind of step what the first stage sends and how long it computes."""
    from benchmarks.runners import Runners  # the receiver imports this file too, and needs no torch
    from din.execution import hardware
    from din.execution.linear import choose_arithmetic
    from din.execution.model import open_model
    from din.spec.choices import Device

    model, device = open_model(name), hardware.choose_device(Device.AUTO)
    hardware.use(device, threads=1)  # each of two stages has one of two cores
    arithmetic = choose_arithmetic(model.profile.dtype, device, model.profile.quantization)
    prompt = min(arithmetic.kernels.step_tokens, model.profile.context)
    kinds = {"decode, 1": (1, 1), "decode, 16": (16, 1), f"prefill, {prompt}": (1, prompt)}
    runners, steps = Runners(model, arithmetic, STAGES, pages_for(MAX_STEP_TOKENS)), {}
    first = runners.each[0]
    for kind, (sequences, tokens) in kinds.items():
        times = []
        for _ in range(STEP_RUNS):
            runners.forget()
            sent = first.step(runners.next_step(dict.fromkeys(range(sequences), [1] * tokens)))
            times.append(sent.step.compute_times_ms[0])
        steps[kind] = sent, statistics.median(times)
    return model.profile.hidden_size, steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=DEFAULT_MODEL)
    parser.add_argument("--trips", type=int, default=2000)
    arguments = parser.parse_args()
    (width, steps), rows = time_steps(arguments.model), []
    with ExitStack() as stack:
        for link, trips in open_links(width, stack).items():
            for kind, (parcel, step_ms) in steps.items():
                # In turn, so that a change in the machine's speed meets both alike.
                pairs = [
                    [milliseconds(trip, parcel) for trip in trips]
                    for _ in range(WARM_UP_TRIPS + arguments.trips)
                ]
                plain, secure = zip(*pairs[WARM_UP_TRIPS:], strict=True)
                figures = [percentile(times, percent) for percent in (50, 99) for times in (plain, secure)]
                cells = [f"{ms:.3f}" for ms in figures]
                size, share = len(parcel.payload) / 1024, (figures[1] - figures[0]) / step_ms
                rows.append([link, kind, f"{size:.4g} KiB", *cells, f"{step_ms:.1f}", f"{share:.2%}"])
    times = [f"P{percent} ms, {way}" for percent in (50, 99) for way in ("plain", "TLS")]
    print_table(["Link", "Step, tokens", "Size", *times, "Step ms", "TLS / step"], rows)


if __name__ == "__main__":
    main()
