"""Passes KV to other executors, and counts what comes from them."""

import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future
from typing import TYPE_CHECKING

from torch import Tensor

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
    def __init__(self, executor: "Executor", pacer: Pacer) -> None:
        self._executor = executor
        # Streams of their own, so that no step waits behind KV.
        self._relays = Relays(
            lambda address: executor.report(Report(carried=Carried(address=address))), pacer
        )
        self._written: Counter[int] = Counter()  # tokens times layers, by id

    def send(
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

    def count(self, write: Write) -> None:
        self._written[write.id] += write.target.count
        self.conclude(Copied(id=write.id), write.total)

    def conclude(self, copied: Copied, total: int) -> None:
        """Says so only if every piece was written. Some may have been lost with a stream."""
        if self._written[copied.id] == total:
            del self._written[copied.id]
            self._executor.report(Report(copied=copied))

    def forget_counts(self) -> None:
        self._written.clear()

    def close(self) -> None:
        self._relays.close()
