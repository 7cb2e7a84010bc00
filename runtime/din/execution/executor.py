"""The executor: one thread computes, in order of arrival, whatever gRPC's threads hand it."""

import logging
import socket
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue

import grpc

from din import machine
from din.errors import DinError
from din.execution import hardware
from din.execution.linear import choose_arithmetic
from din.execution.model import Model, open_model
from din.execution.runner import Runner
from din.execution.service import ExecutorService
from din.execution.stage import Stage
from din.spec.choices import Device, DType
from din.spec.layers import LayerRange
from din.transport.attachment import Attachment
from din.transport.channels import SERVER_OPTIONS, SERVICE_NAME, join_address, listen
from din.transport.din_pb2 import Capacity, Failure, Layers, Progress, RegisterRequest, Report, Result
from din.transport.din_pb2_grpc import add_InferenceServiceServicer_to_server
from din.transport.health import HealthService
from din.transport.relays import Relays
from din.transport.steps import PAGE_TOKENS, Parcel

# Each stream from an earlier stage holds a thread. They are started only as needed.
SERVER_THREADS = 1024
PROGRESS_INTERVAL_SECONDS = 0.1

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExecutorOptions:
    model: str
    layers: LayerRange
    scheduler: str
    revision: str | None = None
    dtype: DType = DType.AUTO
    device: Device = Device.AUTO
    memory: int | None = None
    threads: int | None = None
    host: str = "127.0.0.1"
    port: int = 0
    advertise: str | None = None
    node_id: str | None = None


class Executor:
    def __init__(self, options: ExecutorOptions, model: Model | None = None) -> None:
        """`model` is what `options` names, for a caller that has it open already."""
        self.layers = options.layers
        self._options = options
        self._model = model
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._runner: Runner | None = None
        self._attachment: Attachment | None = None
        self._relays = Relays(lambda address: self._report(Report(broken_link=address)))
        self._newest = (0, 0)  # the term and epoch of the last step that ran
        self._busy_since: float | None = None
        self._draining = False
        self._last_progress = ("", 0.0)

        self._server = grpc.server(ThreadPoolExecutor(SERVER_THREADS), options=SERVER_OPTIONS)
        add_InferenceServiceServicer_to_server(ExecutorService(self), self._server)
        HealthService({"": self.is_alive, SERVICE_NAME: self._is_serving}).add_to(self._server)
        self.address = join_address(_own_host(options), listen(self._server, options.host, options.port))

    def run(self) -> None:
        """Loads the layers, and then computes until it is stopped or drained."""
        options = self._options
        self._server.start()
        try:
            device = hardware.choose_device(options.device)
            hardware.use_threads(options.threads)
            model = self._model or open_model(options.model, options.revision, options.dtype)
            self._memory = options.memory or hardware.free_memory(device)
            self._stage = Stage(model, choose_arithmetic(model.profile.dtype, device))
            self._hold(options.layers)
            for job in iter(self._jobs.get, None):
                self._busy_since = time.monotonic()
                job()
                self._busy_since = None
        finally:
            if self._attachment:
                self._attachment.close()
            self._relays.close()
            self._server.stop(grace=None)

    def stop(self) -> None:
        self._jobs.put(None)

    def drain(self) -> bool:
        """Asks the scheduler to move its requests away, and stops when they are gone.

        False if there is nothing to wait for.
        """
        if self._draining or not self._is_serving():
            return False
        self._draining = True
        self._report(Report(draining=True))
        return True

    def is_alive(self) -> bool:
        """False when there is work and no layer has finished for too long. Loading may take any time."""
        busy_since, terms = self._busy_since, self._attachment and self._attachment.terms
        if busy_since is None or self._runner is None or not terms:
            return True
        return time.monotonic() - max(busy_since, self._stage.progressed_at) < terms.stall_seconds

    def can_compute(self) -> bool:
        return self._runner is not None and self.is_alive()

    def accept(self, parcel: Parcel) -> None:
        self._jobs.put(partial(self._step, parcel))

    def reassign(self, layers: LayerRange) -> None:
        self._jobs.put(partial(self._hold, layers))

    def detached(self) -> None:
        if self._draining:
            self.stop()

    def forward(self, data: bytes, layer: int) -> Future[tuple[bytes, float]]:
        """The output, and the milliseconds that it took."""
        outcome: Future[tuple[bytes, float]] = Future()

        def job() -> None:
            assert self._runner is not None
            began = time.perf_counter()
            try:
                outcome.set_result((self._runner.forward(data, layer), 1000 * (time.perf_counter() - began)))
            except Exception as error:
                outcome.set_exception(error)

        self._jobs.put(job)
        return outcome

    def _is_serving(self) -> bool:
        return self.can_compute() and self._attachment is not None and self._attachment.attached

    def _hold(self, layers: LayerRange) -> None:
        stage, home = self._stage, self._options.layers
        pages = hardware.cache_pages(stage.profile, layers, self._memory)
        self.layers, self._runner = layers, None  # frees the old cache before more weights come in
        registration = RegisterRequest(
            node_id=self._options.node_id or f"{socket.gethostname()}/{self.address}",
            address=self.address,
            layer_start=layers.start,
            layer_end=layers.end,
            fingerprint=stage.profile.fingerprint,
            home=Layers(start=home.start, end=home.end),
            memory=self._memory,
        )
        starting = Report(progress=Progress(activity="starting"))
        self._attachment = Attachment(self._options.scheduler, registration, self, starting)
        self._attachment.open()
        stage.hold(layers, self._progress)
        self._progress("compiling", 0, 0)
        runner = Runner(stage, pages)
        runner.warm_up()
        machine.return_freed_memory()
        self._busy_since, self._runner = None, runner
        self._attachment.announce(
            Report(ready=Capacity(kv_pages=pages, step_tokens=stage.arithmetic.kernels.step_tokens))
        )
        log.info("layers %s are ready, with KV for %d tokens", layers, pages * PAGE_TOKENS)

    def _progress(self, activity: str, done: int, total: int) -> None:
        assert self._attachment is not None
        before, when = self._last_progress
        if activity != before or time.monotonic() - when > PROGRESS_INTERVAL_SECONDS:
            self._last_progress = (activity, time.monotonic())
            self._attachment.announce(Report(progress=Progress(activity=activity, done=done, total=total)))

    def _step(self, parcel: Parcel) -> None:
        assert self._runner is not None and self._attachment is not None
        step, terms = parcel.step, self._attachment.terms
        # The scheduler has given up on an older step, and its pages may be another request's by now.
        if (
            not terms
            or step.term != terms.term
            or (step.term == self._newest[0] and step.epoch < self._newest[1])
        ):
            return
        self._newest = (step.term, step.epoch)
        try:
            outcome = self._runner.step(parcel)
        except Exception as error:
            log.exception("a step failed")
            self._report(Report(failure=Failure(step=step.id, message=f"{type(error).__name__}: {error}")))
            return
        if isinstance(outcome, Result):
            self._report(Report(result=outcome))
        else:
            self._relays.send(outcome.step.hops[0].address, outcome, terms.idle_channel_seconds)

    def _report(self, report: Report) -> None:
        assert self._attachment is not None
        self._attachment.send(report)


def _own_host(options: ExecutorOptions) -> str:
    """Where the other processes reach this one: on a wildcard address, the interface facing the scheduler."""
    if options.advertise or options.host not in ("0.0.0.0", "::"):
        return options.advertise or options.host
    try:
        host = options.scheduler.rpartition(":")[0].strip("[]")
        family, kind, _, _, address = socket.getaddrinfo(host, 1, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.connect(address)  # chooses a route, and sends nothing
            return str(probe.getsockname()[0])
    except OSError as error:
        raise DinError(f"cannot find a route to the scheduler at {options.scheduler}: {error}") from None
