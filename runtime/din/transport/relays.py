"""An executor's streams to the executors that come after it."""

import threading
from collections.abc import Callable, Iterator
from queue import Empty, SimpleQueue

import grpc

from din.transport.channels import CHANNEL_OPTIONS
from din.transport.din_pb2 import Frame
from din.transport.din_pb2_grpc import InferenceServiceStub
from din.transport.steps import Parcel, to_frames

_Queue = SimpleQueue[Parcel | None]


class Relays:
    """One stream for each address, opened on first use and closed when idle. Sending never blocks."""

    def __init__(self, on_broken: Callable[[str], None]) -> None:
        self._on_broken = on_broken
        self._queues: dict[str, _Queue] = {}
        self._lock = threading.Lock()

    def send(self, address: str, parcel: Parcel, idle_seconds: float) -> None:
        with self._lock:
            if address not in self._queues:
                queue = self._queues[address] = _Queue()
                threading.Thread(
                    target=self._stream, args=(address, queue, idle_seconds), daemon=True
                ).start()
            self._queues[address].put(parcel)

    def close(self) -> None:
        with self._lock:
            for queue in self._queues.values():
                queue.put(None)

    def _stream(self, address: str, queue: _Queue, idle_seconds: float) -> None:
        with grpc.insecure_channel(address, CHANNEL_OPTIONS) as channel:
            try:
                InferenceServiceStub(channel).Relay(self._frames(address, queue, idle_seconds))
            except grpc.RpcError:
                with self._lock:
                    if self._queues.get(address) is queue:
                        del self._queues[address]
                queue.put(None)
                self._on_broken(address)

    def _frames(self, address: str, queue: _Queue, idle_seconds: float) -> Iterator[Frame]:
        while True:
            try:
                parcel = queue.get(timeout=idle_seconds)
            except Empty:
                with self._lock:
                    if queue.empty() and self._queues.get(address) is queue:
                        del self._queues[address]
                        return
                continue
            if parcel is None:
                return
            yield from to_frames(parcel)
