"""An executor's sitting: a call to the scheduler, and a thread that trains for as long as the call lasts."""

import threading
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue

import grpc
import torch

from din import machine
from din.execution.model import Model
from din.execution.tuning.sitting import Sitting
from din.spec.layers import LayerRange
from din.transport.channels import open_channel
from din.transport.din_pb2 import Note, Pace, RegisterResponse
from din.transport.din_pb2_grpc import TuningStub
from din.transport.pacing import Pacer
from din.transport.relays import Relays
from din.transport.steps import Parcel

LEAVING_SECONDS = 30.0  # it leaves at its next product, unless it is downloading
PARTING_SECONDS = 10.0


class _Links:
    """Connections of its own, so that no step waits behind an exercise. They are never collective."""

    def __init__(self, terms: RegisterResponse) -> None:
        self.notes: SimpleQueue[Note | None] = SimpleQueue()
        self._terms = terms
        self._pacer = Pacer()
        self.relays = Relays(lambda to: self.tell(Note(interruption=f"it cannot reach {to}")), self._pacer)

    def tell(self, note: Note) -> None:
        self.notes.put(note)

    def send(self, address: str, parcel: Parcel) -> None:
        self.relays.send(address, parcel, self._terms, Future())

    def set_pace(self, pace: Pace) -> None:
        for address, rate in pace.bytes_per_second.items():
            self._pacer.set_rate(address, rate)
        self._pacer.set_decoding(pace.share < 1)


class Attendance:
    def __init__(self, scheduler: str, device: torch.device) -> None:
        self._scheduler, self._device = scheduler, device
        self._sitting: Sitting | None = None
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()

    def begin(self, ticket: int, source: Model, layers: LayerRange, terms: RegisterResponse) -> None:
        """In place of any sitting before it."""
        links = _Links(terms)
        links.tell(Note(ticket=ticket))
        with self._lock:
            if self._sitting:
                self._sitting.stop()
            self._sitting = Sitting(source, layers, self._device, links)
            self._thread = threading.Thread(
                target=self._attend, args=([self._sitting], links, self._thread), name="sitting", daemon=True
            )
            self._thread.start()

    def receive(self, parcel: Parcel) -> None:
        if sitting := self._sitting:
            sitting.receive(parcel)

    def end(self) -> None:
        with self._lock:
            thread = self._thread
            if self._sitting:
                self._sitting.stop()
        if thread:
            thread.join(LEAVING_SECONDS)

    def _attend(self, sitting: list[Sitting], links: _Links, before: threading.Thread | None) -> None:
        """The sitting comes in a list, so that nothing refers to it when its memory is given back."""
        if before:
            before.join()
        self._sit(sitting.pop(), links)
        machine.return_freed_memory()
        torch.cuda.empty_cache()

    def _sit(self, sitting: Sitting, links: _Links) -> None:
        def listen() -> None:
            with suppress(grpc.RpcError):
                for lesson in lessons:
                    if lesson.HasField("pace"):
                        links.set_pace(lesson.pace)
                    sitting.take(lesson)
            sitting.stop()

        with open_channel(self._scheduler) as channel:
            lessons = TuningStub(channel).Sit(iter(links.notes.get, None))
            (listening := threading.Thread(target=listen, daemon=True)).start()
            sitting.run()
            links.notes.put(None)
            links.relays.close()
            listening.join(PARTING_SECONDS)  # for its last note to arrive
        listening.join()
        with self._lock:
            if self._sitting is sitting:
                self._sitting = None
