"""`din scheduler`: the HTTP API and the gRPC service, on one event loop."""

import asyncio
import gc
import logging
import signal
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import uvloop

from din.access.api import Api
from din.access.cascade.cascade import Cascade
from din.access.cascade.larger import Larger
from din.access.learning.wiring import LearningService
from din.access.ledger import Ledger
from din.access.page.serving import WithPage
from din.access.served import ServedModel
from din.access.server import HttpOptions, HttpPort
from din.access.status.reporter import Reporter
from din.access.tokenizer import Tokenizer
from din.access.tuning.api import TuningApi
from din.cli.adapters import AdapterKeeper, AdapterOptions
from din.cli.process import exit_now, tell
from din.errors import DinError
from din.scheduling.drafting.keeper import DraftKeeper
from din.scheduling.drafting.school import schooling_for
from din.scheduling.following.timeline import keep_timelines
from din.scheduling.following.trail import leave_trails
from din.scheduling.joining import JoiningService
from din.scheduling.network import Network
from din.scheduling.service import SchedulerService
from din.spec.choices import DType, Quantization
from din.spec.resources import NetworkSpec
from din.spec.scheduling import SchedulerSettings
from din.state.storage import Storage
from din.transport.channels import join_address, listen, new_aio_server
from din.transport.drafts import DraftTerms

if TYPE_CHECKING:
    from din.execution.model import Model
    from din.scheduling.lease import Lease

MAX_RETRY_SECONDS = 30

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SchedulerOptions:
    model: str
    revision: str | None = None
    dtype: DType = DType.AUTO
    quantization: Quantization = Quantization.NONE
    name: str | None = None
    http: HttpOptions = HttpOptions()  # noqa: RUF009  # frozen
    grpc_host: str = "127.0.0.1"
    grpc_port: int = 0
    settings: SchedulerSettings = SchedulerSettings()  # noqa: RUF009  # frozen
    lease: str | None = None
    network: NetworkSpec | None = None  # given when machines may join, to be planned for
    machines: int = 1  # that the first plan waits for
    probe_port: int | None = None
    storage: Path | None = None  # the network's own durable folder, to be used through `Scheduler.storage`
    adapters: AdapterOptions = AdapterOptions()  # noqa: RUF009  # frozen


class Scheduler:
    """Listens from the moment that it is made, which must be on the event loop."""

    def __init__(self, options: SchedulerOptions) -> None:
        self._options = options
        self._larger = Larger(options.settings.cascade) if options.settings.cascade else None
        self.storage = Storage(options.storage, takes_over=options.lease is not None)
        self.http = HttpPort(options.http)
        self.service = SchedulerService(options.model, options.settings)
        self._grpc = new_aio_server()
        self.service.add_to(self._grpc)
        self._joining = JoiningService(options.network, options.machines) if options.network else None
        if self._joining:
            self._joining.add_to(self._grpc)
        self.address = join_address(
            options.grpc_host, listen(self._grpc, options.grpc_host, options.grpc_port)
        )
        self._servers = [self._grpc]
        self._drafting: asyncio.Task[None] | None = None
        if options.probe_port:
            self._servers.append(self.service.health.for_aio_probes(options.grpc_host, options.probe_port))
        names = list(dict.fromkeys([options.model, options.name or options.model]))
        self._ledger = Ledger(self.service.state.records)
        patience = options.settings.recovery.wait_seconds
        self._adapters = AdapterKeeper(options.adapters, names, self.storage, self.service, patience)
        self.catalogue = self._adapters.catalogue
        self._api = Api(
            self.catalogue, self.http.keys, self._ledger, options.settings.queue_length, self._missing
        )
        self._api.add_routes(*self._adapters.calls.routes)
        self._tuning = TuningApi(self.storage, self.catalogue)
        self._api.add_routes(*self._tuning.routes)
        port, exposition = options.http.metrics_port, self._api.exposition
        self._close_metrics = exposition.listen(options.http.host, port) if port else None
        self._reporter = Reporter(self.service, options.settings.scheduler_site, self._missing)
        self._api.add_routes(self._reporter.route)
        self._learning = LearningService(options.settings, self.storage, self._api, self.http.keys)
        if options.lease:
            self._api.await_model = self.service.until_leading

    async def run(self, lease: "Lease | None" = None) -> None:
        """After `stop` or SIGTERM, it takes no new request and returns when the open ones have ended."""
        for server in self._servers:
            await server.start()
        leading = asyncio.create_task(self._lead(lease))
        serving = asyncio.create_task(self.http.serve(WithPage(self._api.app)))
        try:
            done, _ = await asyncio.wait([leading, serving], return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            leading.cancel()
            await self._tuning.stop()
            self._adapters.stop()
            self._reporter.close()
            await self._learning.stop()
            if self._drafting:
                self._drafting.cancel()
            if lease and self.service.leading:
                await lease.release()
            for server in self._servers:
                await server.stop(grace=None)
            self.storage.close()
            if self._close_metrics:
                await asyncio.to_thread(self._close_metrics)
            if self._api.tracing:
                await asyncio.to_thread(self._api.tracing.close)
            await self._ledger.close()
            self.service.state.records.close()

    def stop(self) -> None:
        self.http.stop()

    def _missing(self) -> str | None:
        missing = self.service.missing()
        if missing and self._joining and self._joining.problem:
            return f"waiting for machines: {self._joining.problem}"
        return missing

    async def _lead(self, lease: "Lease | None") -> None:
        model, tokenizer = await self._open_model()
        self._adapters.start(model.checkpoint.identify_weights, self.stop)
        gc.freeze()  # a full collection over the imported modules would stall every stream
        if lease:
            self.service.stand_by(f"another scheduler holds the Lease {self._options.lease}")
        succeeds_another = lease is not None and await lease.acquire()
        network = self.service.lead(model.profile)
        network.adapters.read = model.read_adapter
        if succeeds_another:
            network.engine.expect_executors()
        leave_trails(network, self._options.settings.trusted_sites)
        for engine in network.engines.values() if self._api.tracing else ():
            keep_timelines(engine)
        self._api.model = ServedModel(network, tokenizer)
        self._adapters.lead(network)  # which opens the storage
        self._tuning.start(network, tokenizer)
        self._reporter.follow(network, self._api.model.metrics)
        cascade = Cascade(self._larger, self._api.model, self._options.model) if self._larger else None
        if cascade:
            self._api.answer_instead = cascade.answer
        draft = self._start_draft(network, tokenizer)
        self._learning.start(network, self._api.model, self._options.model, cascade, draft)
        if self._joining:
            await self._joining.run(network)
        await (lease.keep() if lease else asyncio.Future())
        raise DinError(f"another scheduler has taken the Lease {self._options.lease}")

    def _start_draft(self, network: Network, tokenizer: Tokenizer) -> DraftKeeper | None:
        if spec := (settings := self._options.settings).draft:
            terms = DraftTerms(
                spec=spec,
                model=self._options.model,
                pieces=tokenizer.pieces(),
                vocabulary=network.profile.vocabulary,
                keeps_prefixes=settings.prefix_cache_tokens != 0,
                schooling=settings.draft_learning and schooling_for(settings.draft_learning),
            )
            keeper = DraftKeeper(network.engine, terms, self.service.describe_draft)
            self._drafting = asyncio.create_task(keeper.run())
            return keeper
        return None

    async def _open_model(self) -> tuple["Model", Tokenizer]:
        """Keeps trying: the Hub may come back, or the files may arrive."""
        delay = 1
        while True:
            try:
                return await asyncio.to_thread(_read_model, self._options)
            except DinError as error:
                log.info("cannot open the model: %s", error)
                self.service.cannot_open(str(error))
            await asyncio.sleep(delay)
            delay = min(2 * delay, MAX_RETRY_SECONDS)


def run_scheduler(options: SchedulerOptions) -> None:
    async def run() -> None:
        scheduler = Scheduler(options)
        tell(f"HTTP on {scheduler.http.url}, gRPC on {scheduler.address}")
        if key := scheduler.http.generated_key:
            print(f"API key: {key}", flush=True)
        else:
            tell("")
        # uvicorn raises a signal again when it has drained, which must not cut the rest short.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: scheduler.stop())
        if options.lease:
            from din.scheduling.lease import Lease

            await scheduler.run(Lease(options.lease))
        else:
            await scheduler.run()
        exit_now(0)

    uvloop.run(run())


def _read_model(options: SchedulerOptions) -> tuple["Model", Tokenizer]:
    from din.execution.model import open_model  # takes seconds, so the ports are bound first

    model = open_model(options.model, options.revision, options.dtype, options.quantization)
    return model, Tokenizer(options.model, model.checkpoint.folder)
