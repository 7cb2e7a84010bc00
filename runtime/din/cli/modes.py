"""Plugs the modes into a scheduler: for each, what it adds at once, does on leading, and stops."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

import grpc

from din.access.adapters.catalogue import Catalogue
from din.access.api import Api
from din.access.cascade.cascade import Cascade
from din.access.cascade.larger import Larger
from din.access.keys import Keyring
from din.access.learning.wiring import LearningService
from din.access.served import ServedModel
from din.access.telemetry.copy_metrics import CopyMetrics
from din.access.tuning.api import TuningApi
from din.cli.adapters import AdapterKeeper
from din.scheduling.adapters.service import AdapterService
from din.scheduling.autoscaling.autoscaler import Autoscaler
from din.scheduling.drafting.keeper import DraftKeeper
from din.scheduling.drafting.school import schooling_for
from din.scheduling.hooks import Hook
from din.scheduling.modes import Modes
from din.scheduling.service import SchedulerService
from din.scheduling.tuning.tuner import Tuner, TuningService
from din.spec.scheduling import SchedulerSettings
from din.state.storage import Storage
from din.transport.din_pb2_grpc import add_AdaptersServicer_to_server, add_TuningServicer_to_server
from din.transport.drafts import DraftDescription, DraftTerms


@dataclass
class Lead:
    """What there is only once a scheduler leads."""

    modes: Modes
    model: ServedModel
    # Their modes leave these for learning.
    cascade: Cascade | None = None
    draft: DraftKeeper | None = None


@dataclass(frozen=True)
class Host:
    """The parts of a scheduler that modes plug into."""

    settings: SchedulerSettings
    service: SchedulerService
    server: grpc.aio.Server
    api: Api
    keys: Keyring
    storage: Storage
    on_lead: Hook[[Lead]] = field(default_factory=Hook)  # no call is answered until all have run
    stops: AsyncExitStack = field(default_factory=AsyncExitStack)  # they run whether or not it has led


def plug_in_modes(host: Host, adapters: AdapterKeeper) -> None:
    """They lead in this order and stop in reverse, so each may use those before it."""
    _copying(host)
    _sites(host)
    _autoscaling(host)
    _adapters(host, adapters)  # which opens the storage
    _tuning(host, adapters.catalogue)
    _cascade(host)
    _draft(host)
    _learning(host)


def _copying(host: Host) -> None:
    host.on_lead.append(lambda lead: lead.model.metrics.registry.register(CopyMetrics(lead.modes.traffic)))


def _sites(host: Host) -> None:
    @host.on_lead.append
    def start(lead: Lead) -> None:
        host.service.on_describe.append(lambda said: setattr(said, "links", lead.modes.link_watch.status))


def _autoscaling(host: Host) -> None:
    if not (settings := host.settings.autoscaling):
        return

    @host.on_lead.append
    def start(lead: Lead) -> None:
        host.service.sleeper = autoscaler = Autoscaler(lead.modes, settings, host.service.announce)
        host.service.on_describe.append(lambda said: setattr(said, "wanted", autoscaler.wanted))


def _adapters(host: Host, keeper: AdapterKeeper) -> None:
    host.api.add_routes(*keeper.calls.routes)
    add_AdaptersServicer_to_server(fetches := AdapterService(host.service), host.server)
    host.stops.callback(keeper.stop)

    @host.on_lead.append
    def start(lead: Lead) -> None:
        fetches.library = lead.modes.adapters
        keeper.lead(lead.modes)


def _tuning(host: Host, catalogue: Catalogue) -> None:
    jobs = TuningApi(host.storage, catalogue)
    tuner: Tuner | None = None
    host.api.add_routes(*jobs.routes)
    add_TuningServicer_to_server(TuningService(lambda: tuner), host.server)
    host.stops.push_async_callback(jobs.stop)

    @host.on_lead.append
    def start(lead: Lead) -> None:
        nonlocal tuner
        tuner = lead.modes.tuner
        tuner.model = host.service.model
        jobs.start(lead.modes, lead.model.tokenizer)


def _cascade(host: Host) -> None:
    if not host.settings.cascade:
        return
    larger = Larger(host.settings.cascade)

    @host.on_lead.append
    def start(lead: Lead) -> None:
        lead.cascade = Cascade(larger, lead.model, host.service.model)
        host.api.answer_instead = lead.cascade.answer


def _draft(host: Host) -> None:
    if not (spec := (settings := host.settings).draft):
        return
    latest = DraftDescription(model=spec.model.source)
    running: asyncio.Task[None] | None = None
    host.service.on_describe.append(lambda said: setattr(said, "draft", latest))
    host.stops.callback(lambda: running and running.cancel())

    def announce(news: DraftDescription) -> None:
        nonlocal latest
        latest = news
        host.service.announce()

    @host.on_lead.append
    def start(lead: Lead) -> None:
        nonlocal running
        terms = DraftTerms(
            spec=spec,
            model=host.service.model,
            pieces=lead.model.tokenizer.pieces(),
            vocabulary=lead.modes.network.profile.vocabulary,
            keeps_prefixes=settings.prefix_cache_tokens != 0,
            schooling=settings.draft_learning and schooling_for(settings.draft_learning),
        )
        lead.draft = DraftKeeper(lead.modes.network.engine, terms, announce)
        running = asyncio.create_task(lead.draft.run())


def _learning(host: Host) -> None:
    learning = LearningService(host.settings, host.storage, host.api, host.keys)
    host.stops.push_async_callback(learning.stop)

    @host.on_lead.append
    def start(lead: Lead) -> None:
        learning.start(lead.modes, lead.model, host.service.model, lead.cascade, lead.draft)
