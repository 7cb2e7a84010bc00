"""Passes KV to other executors, and writes and counts what comes from them."""

import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING

from torch import Tensor

from din.execution.kv_pages import KvSink
from din.execution.parcels import wrap
from din.transport.din_pb2 import Carried, Copied, RegisterResponse, Report, Send, Step, Write
from din.transport.pacing import Pacer
from din.transport.relays import Relays
from din.transport.steps import Parcel, largest_tensor

if TYPE_CHECKING:
    from din.execution.executor import Executor


def as_parcels(header: Step, kv: Tensor, width: int) -> Iterator[Parcel]:
    """None is larger than the activations of a model this wide may be. `header` has the Write for all."""
    first = header.write.target.start
    for piece in kv.split(max(1, largest_tensor(width) // kv[0].nbytes)):
        (step := Step()).CopyFrom(header)
        step.write.target.start, step.write.target.count = first, len(piece)
        first += len(piece)
        yield wrap(step, piece)


class Courier:
    """For the computing thread."""

    def __init__(self, executor: "Executor", pacer: Pacer) -> None:
        self._executor = executor
        # Streams of their own, so that no step waits behind KV.
        self._relays = Relays(
            lambda address: executor.report(Report(carried=Carried(address=address))), pacer
        )
        self._written: Counter[int] = Counter()  # tokens times layers, by id

    def write(self, parcel: Parcel) -> None:
        executor, write = self._executor, parcel.step.write

        def own_part() -> None:
            executor.runner.kv.write(parcel)
            self._written[write.id] += write.target.count
            self.conclude(Copied(id=write.id), write.total)

        if terms := executor.stepper.admit(parcel.step):
            executor.stepper.errand(parcel, terms, own_part)

    def read(self, parcel: Parcel, sink: KvSink | None = None) -> None:
        """The KV goes to `sink`, or is sent. No epoch is too old: its receiver has the one that counts."""
        executor, errand = self._executor, parcel.step
        if (terms := executor.terms) and errand.term == terms.term:
            sink = sink or self.sink_for(errand, terms)
            executor.stepper.errand(
                parcel, terms, lambda: executor.runner.kv.read_all(errand.sends.sends, sink)
            )

    def sink_for(self, step: Step, terms: RegisterResponse) -> KvSink:
        return partial(self._send, step, terms, time.perf_counter())

    def _send(
        self, step: Step, terms: RegisterResponse, began: float, send: Send, layer: int, kv: Tensor
    ) -> None:
        def report_speed(receipt: Future[None]) -> None:
            if not receipt.exception():
                carried = Carried(address=send.address, size=size, seconds=time.perf_counter() - began)
                self._executor.report(Report(carried=carried))

        layers = send.layers.end - send.layers.start + 1
        write, size = (
            Write(id=send.id, layer=layer, target=send.target, total=len(kv) * layers),
            kv.nbytes * layers,
        )
        for parcel in as_parcels(
            Step(term=send.term, epoch=send.epoch, write=write), kv, self._executor.width
        ):
            receipt: Future[None] = Future()
            self._relays.send(send.address, parcel, terms, receipt)
        if layer == send.layers.end and step.HasField("sends"):  # within a step, computing sets the pace
            receipt.add_done_callback(report_speed)

    def conclude(self, copied: Copied, total: int) -> None:
        """Says so only if every piece was written. Some may have been lost with a stream."""
        if self._written[copied.id] == total:
            del self._written[copied.id]
            self._executor.report(Report(copied=copied))

    def forget_counts(self) -> None:
        self._written.clear()

    def close(self) -> None:
        self._relays.close()
