"""What an executor does besides steps. A mode takes its errands here, and acts through the executor."""

from functools import partial
from typing import TYPE_CHECKING

from din.execution.adapters.fetcher import Fetcher
from din.execution.arrivals import log_arrivals
from din.execution.courier import Courier
from din.execution.draws_apart import DrawsApart
from din.execution.store_clerk import StoreClerk
from din.execution.tuning.attendance import Attendance
from din.transport.din_pb2 import Report
from din.transport.link_meter import LinkMeter
from din.transport.pacing import Pacer
from din.transport.steps import Parcel

if TYPE_CHECKING:
    from din.execution.executor import Executor


class Modes:
    def __init__(self, executor: "Executor", scheduler: str, pacer: Pacer) -> None:
        self._executor = executor
        self.courier = Courier(executor, pacer)
        self.draws = DrawsApart()
        self._clerk = StoreClerk(executor, self.courier, scheduler)
        self._meter = LinkMeter(scheduler, pacer, lambda each: executor.report(Report(measured=each)))
        self._fetcher = Fetcher(executor, scheduler)
        self._attendance = Attendance(scheduler, executor.device)

    def take(self, parcel: Parcel) -> None:
        """An errand, on the thread that received it."""
        executor, errand = self._executor, parcel.step
        match errand.WhichOneof("errand"):
            case "write":
                executor.later(partial(self.courier.write, parcel))
            case "sends":
                executor.later(partial(self.courier.read, parcel))
            case "load" | "save":
                self._clerk.take(errand)
            case "measure":
                self._meter.measure(errand.measure.peers)
            case "draws_ahead":
                self.draws.put(errand)
            case "adapter_list":
                executor.later(partial(self._fetcher.want, errand.adapter_list))
            case "summons" if terms := executor.terms:
                self._attendance.begin(errand.summons, executor.stage.source, executor.layers, terms)
            case "exercise":
                self._attendance.receive(parcel)
            case "arrivals":
                log_arrivals(errand.arrivals.request_ids, executor.node_id, executor.layers)

    def leave_layers(self) -> None:
        self._fetcher.forget()
        self._attendance.end()

    def close(self) -> None:
        self._attendance.end()
        self._meter.measure([])
        self.courier.close()
        self._clerk.close()
