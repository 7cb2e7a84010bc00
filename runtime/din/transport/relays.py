"""An executor's streams to the executors that come after it."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Protocol

import grpc

from din.transport.channels import open_channel
from din.transport.din_pb2 import Frame, RegisterResponse
from din.transport.din_pb2_grpc import InferenceServiceStub
from din.transport.steps import Parcel, to_frames


class Carrier(Protocol):
    """Takes activations by another way than the stream, which then has only the steps."""

    invitation: str

    def send(self, parcel: Parcel) -> None: ...


@dataclass(eq=False)
class _Stream:
    address: str
    terms: RegisterResponse
    is_collective: bool
    parcels: SimpleQueue[Parcel | None] = field(default_factory=SimpleQueue)
    receipts: deque[Future[None]] = field(default_factory=deque)

    @property
    def key(self) -> tuple[str, bool]:
        return self.address, self.is_collective


class Relays:
    """One stream for each address, opened on first use and closed when idle. Sending never blocks."""

    def __init__(
        self, on_broken: Callable[[str], None], open_carrier: Callable[[], Carrier] | None = None
    ) -> None:
        """Without a carrier, no link is collective."""
        self._on_broken = on_broken
        self._open_carrier = open_carrier
        self._streams: dict[tuple[str, bool], _Stream] = {}
        self._lock = threading.Lock()

    def send(
        self, address: str, parcel: Parcel, terms: RegisterResponse, receipt: Future[None] | None = None
    ) -> None:
        """A step with no hops is acknowledged, through `receipt`."""
        is_collective = terms.collective_links and self._open_carrier is not None
        with self._lock:
            if (stream := self._streams.get((address, is_collective))) is None:
                stream = _Stream(address, terms, is_collective)
                self._streams[stream.key] = stream
                threading.Thread(target=self._run, args=(stream,), daemon=True).start()
            if receipt:
                stream.receipts.append(receipt)
            stream.parcels.put(parcel)

    def close(self) -> None:
        with self._lock:
            for stream in self._streams.values():
                stream.parcels.put(None)

    def _run(self, stream: _Stream) -> None:
        with open_channel(stream.address) as channel:
            try:
                for _ in InferenceServiceStub(channel).Relay(self._frames(stream)):
                    stream.receipts.popleft().set_result(None)
            except grpc.RpcError:
                with self._lock:
                    self._forget(stream)
                stream.parcels.put(None)
                for receipt in stream.receipts:
                    receipt.set_exception(ConnectionError(f"the link to {stream.address} broke"))
                self._on_broken(stream.address)

    def _frames(self, stream: _Stream) -> Iterator[Frame]:
        if not (stream.is_collective and self._open_carrier):
            for parcel in self._parcels(stream):
                yield from to_frames(parcel)
            return
        carrier = self._open_carrier()
        yield Frame(invitation=carrier.invitation)
        for parcel in self._parcels(stream):
            yield Frame(step=parcel.step)
            carrier.send(parcel)

    def _parcels(self, stream: _Stream) -> Iterator[Parcel]:
        while True:
            try:
                parcel = stream.parcels.get(timeout=stream.terms.idle_channel_seconds)
            except Empty:
                with self._lock:
                    if stream.parcels.empty():
                        self._forget(stream)
                        return
                continue
            if parcel is None:
                return
            yield parcel

    def _forget(self, stream: _Stream) -> None:
        if self._streams.get(stream.key) is stream:
            del self._streams[stream.key]
