"""An executor's streams to the executors that come after it."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import NamedTuple, Protocol

import grpc

from din.transport.channels import open_channel
from din.transport.din_pb2 import Frame, RegisterResponse
from din.transport.din_pb2_grpc import InferenceServiceStub
from din.transport.pacing import Pacer
from din.transport.steps import Parcel, to_frames


class Carrier(Protocol):
    """Takes activations by another way than the stream, which then has only the steps."""

    invitation: str

    def send(self, parcel: Parcel) -> None: ...


class _Lane(NamedTuple):
    address: str
    is_collective: bool
    is_urgent: bool


@dataclass(eq=False)
class _Stream:
    lane: _Lane
    terms: RegisterResponse
    parcels: SimpleQueue[Parcel | None] = field(default_factory=SimpleQueue)
    receipts: deque[Future[None]] = field(default_factory=deque)


class Relays:
    """A connection for each address, and another for urgent steps. Sending never blocks.

    Each is opened on first use and closed when idle.
    """

    def __init__(
        self,
        on_broken: Callable[[str], None],
        pacer: Pacer,
        open_carrier: Callable[[], Carrier] | None = None,
    ) -> None:
        """Without a carrier, no link is collective."""
        self._on_broken = on_broken
        self._pacer = pacer
        self._open_carrier = open_carrier
        self._streams: dict[_Lane, _Stream] = {}
        self._lock = threading.Lock()

    def send(
        self, address: str, parcel: Parcel, terms: RegisterResponse, receipt: Future[None] | None = None
    ) -> None:
        """A step with no hops is acknowledged, through `receipt`."""
        hops = parcel.step.hops
        is_far = bool(hops) and hops[0].far  # Gloo and NCCL have no TLS, and pass no NAT
        is_collective = terms.collective_links and self._open_carrier is not None and not is_far
        lane = _Lane(address, is_collective, is_far and parcel.step.urgent)
        if lane.is_urgent:
            self._pacer.note_decoding()
        with self._lock:
            if (stream := self._streams.get(lane)) is None:
                stream = self._streams[lane] = _Stream(lane, terms)
                threading.Thread(target=self._run, args=(stream,), daemon=True).start()
            if receipt:
                stream.receipts.append(receipt)
            stream.parcels.put(parcel)

    def close(self) -> None:
        with self._lock:
            for stream in self._streams.values():
                stream.parcels.put(None)

    def _run(self, stream: _Stream) -> None:
        address = stream.lane.address
        with open_channel(address, dscp=stream.terms.dscp * stream.lane.is_urgent) as channel:
            try:
                for _ in InferenceServiceStub(channel).Relay(self._frames(stream)):
                    stream.receipts.popleft().set_result(None)
            except grpc.RpcError:
                with self._lock:
                    self._forget(stream)
                stream.parcels.put(None)
                for receipt in stream.receipts:
                    receipt.set_exception(ConnectionError(f"the link to {address} broke"))
                self._on_broken(address)

    def _frames(self, stream: _Stream) -> Iterator[Frame]:
        if not (stream.lane.is_collective and self._open_carrier):
            for parcel in self._parcels(stream):
                yield from (
                    to_frames(parcel) if stream.lane.is_urgent else self._paced(parcel, stream.lane.address)
                )
            return
        carrier = self._open_carrier()
        yield Frame(invitation=carrier.invitation)
        for parcel in self._parcels(stream):
            yield Frame(step=parcel.step)
            carrier.send(parcel)

    def _paced(self, parcel: Parcel, address: str) -> Iterator[Frame]:
        piece_bytes = self._pacer.piece_bytes(address)
        for frame in to_frames(parcel, piece_bytes):
            self._pacer.wait(address, min(piece_bytes, len(parcel.payload)))
            yield frame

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
        if self._streams.get(stream.lane) is stream:
            del self._streams[stream.lane]
