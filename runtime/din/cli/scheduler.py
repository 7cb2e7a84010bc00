"""`din scheduler`: the HTTP API and the gRPC service, on one event loop."""

import asyncio
import gc
import logging
import signal
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import uvloop

from din.access.api import Api
from din.access.ledger import Ledger
from din.access.names import Names
from din.access.page.serving import WithPage
from din.access.served import ServedModel
from din.access.server import HttpOptions, HttpPort
from din.access.status.reporter import Reporter
from din.access.tokenizer import Tokenizer
from din.backoff import Backoff
from din.cli.adapters import AdapterKeeper, AdapterOptions
from din.cli.modes import Host, Lead, plug_in_modes
from din.cli.process import exit_now, tell
from din.errors import DinError
from din.scheduling.following.timeline import keep_timelines
from din.scheduling.following.trail import leave_trails
from din.scheduling.joining import JoiningService
from din.scheduling.modes import Modes
from din.scheduling.network import Network
from din.scheduling.service import SchedulerService
from din.spec.choices import DType, Quantization
from din.spec.resources import NetworkSpec
from din.spec.scheduling import SchedulerSettings
from din.state.storage import Storage
from din.transport.channels import join_address, listen, new_aio_server

if TYPE_CHECKING:
    from din.execution.model import Model
    from din.scheduling.lease import Lease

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
    storage: Path | None = None  # the network's own durable folder
    adapters: AdapterOptions = AdapterOptions()  # noqa: RUF009  # frozen


class Scheduler:
    """Listens from the moment that it is made, which must be on the event loop."""

    modes: Modes  # once it leads

    def __init__(self, options: SchedulerOptions) -> None:
        self._options, settings = options, options.settings
        self._closing = AsyncExitStack()  # last in, first out
        self.http = HttpPort(options.http)
        self.service = SchedulerService(options.model, settings)
        self._closing.callback(self.service.state.records.close)
        self.service.add_to(server := new_aio_server())
        self._joining = JoiningService(options.network, options.machines) if options.network else None
        if self._joining:
            self._joining.add_to(server)
        self.address = join_address(options.grpc_host, listen(server, options.grpc_host, options.grpc_port))
        self._servers = [server]
        if options.probe_port:
            self._servers.append(self.service.health.for_aio_probes(options.grpc_host, options.probe_port))
        storage = Storage(options.storage, takes_over=options.lease is not None)
        names = list(dict.fromkeys([options.model, options.name or options.model]))
        patience = settings.recovery.wait_seconds
        self.adapters = AdapterKeeper(options.adapters, names, storage, self.service, patience)
        self._api = self._open_api(Names(names, self.adapters.catalogue))
        self._closing.callback(storage.close)
        self._host = Host(settings, self.service, server, self._api, self.http.keys, storage)
        self._watch()
        plug_in_modes(self._host, self.adapters)

    async def run(self, lease: "Lease | None" = None) -> None:
        """After `stop` or SIGTERM, it takes no new request and returns when the open ones have ended."""
        async with self._closing as closing:
            for server in self._servers:
                await server.start()
                closing.push_async_callback(server.stop, grace=None)
            closing.push_async_callback(self._release, lease)
            closing.push_async_exit(self._host.stops)  # before a successor may write to the storage
            leading = asyncio.create_task(self._lead(lease))
            closing.callback(leading.cancel)
            serving = asyncio.create_task(self.http.serve(WithPage(self._api.app)))
            done, _ = await asyncio.wait([leading, serving], return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()

    def stop(self) -> None:
        self.http.stop()

    def _open_api(self, names: Names) -> Api:
        options, ledger = self._options, Ledger(self.service.state.records)
        self._closing.push_async_callback(ledger.close)
        api = Api(names, self.http.keys, ledger, options.settings.queue_length, self._missing)
        if options.lease:
            api.await_model = self.service.until_leading
        if api.tracing:
            self._closing.push_async_callback(asyncio.to_thread, api.tracing.close)
        if port := options.http.metrics_port:
            close_port = api.exposition.listen(options.http.host, port)
            self._closing.push_async_callback(asyncio.to_thread, close_port)
        return api

    def _watch(self) -> None:
        """For the status, and for each request's logs and trace."""
        settings = self._options.settings
        reporter = Reporter(self.service, settings.scheduler_site, self._missing)
        self._api.add_routes(reporter.route)
        self._host.stops.callback(reporter.close)

        @self._host.on_lead.append
        def start(lead: Lead) -> None:
            leave_trails(network := lead.modes.network, settings.trusted_sites)
            for engine in network.engines.values() if self._api.tracing else ():
                keep_timelines(engine)
            reporter.follow(network, lead.model.metrics)

    def _missing(self) -> str | None:
        missing = self.service.missing()
        if missing and self._joining and self._joining.problem:
            return f"waiting for machines: {self._joining.problem}"
        return missing

    async def _lead(self, lease: "Lease | None") -> None:
        model, tokenizer = await self._open_model()
        self.adapters.start(model.checkpoint.identify_weights, self.stop)
        gc.freeze()  # a full collection over the imported modules would stall every stream
        if lease:
            self.service.stand_by(f"another scheduler holds the Lease {self._options.lease}")
        succeeds_another = lease is not None and await lease.acquire()
        network = Network(model.profile, self._options.settings)
        self.modes = Modes(network, self.service.state, model.read_adapter)
        self.service.lead(network)
        if succeeds_another:
            network.engine.expect_executors()
        self._api.model = ServedModel(network, tokenizer)
        self._host.on_lead(Lead(self.modes, self._api.model))
        if self._joining:
            await self._joining.run(network, self.modes.cuts)
        await (lease.keep() if lease else asyncio.Future())
        raise DinError(f"another scheduler has taken the Lease {self._options.lease}")

    async def _release(self, lease: "Lease | None") -> None:
        if lease and self.service.leading:
            await lease.release()

    async def _open_model(self) -> tuple["Model", Tokenizer]:
        """Keeps trying: the Hub may come back, or the files may arrive."""
        backoff = Backoff()
        while True:
            try:
                return await asyncio.to_thread(_read_model, self._options)
            except DinError as error:
                log.info("cannot open the model: %s", error)
                self.service.cannot_open(str(error))
            await backoff.pause()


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
