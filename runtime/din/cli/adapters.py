"""Gives a scheduler its storage and its adapters."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from din.access.adapters.admin import AdapterCalls
from din.access.adapters.catalogue import Catalogue
from din.access.adapters.declared import LOOK_SECONDS, Declared
from din.access.adapters.entry import explained
from din.access.adapters.shelf import FILES
from din.access.rereading import Reread
from din.backoff import Backoff
from din.errors import DinError
from din.scheduling.modes import Modes
from din.scheduling.service import SchedulerService
from din.spec.adapters import AdapterOrders
from din.spec.manifest import load_network
from din.state.storage import Storage
from din.transport.description import Description
from din.transport.peft import WEIGHTS_FILE

FETCHES = 4
WATCH_SECONDS = 30.0
LOCKED_OUT = "another scheduler has taken the storage out of turn, so this one is about to restart"
# Beside an adapter's tensors: its config, its header and a form's lines.
SLACK_BYTES = 4 * 2**20

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class AdapterOptions:
    orders: AdapterOrders = AdapterOrders()  # noqa: RUF009  # frozen
    # Either takes the place of `orders`, and is read again when it changes.
    file: Path | None = None  # the operator's
    manifest: Path | None = None


class AdapterKeeper:
    def __init__(
        self,
        options: AdapterOptions,
        names: Sequence[str],
        storage: Storage,
        service: SchedulerService,
        wait_seconds: float,
    ) -> None:
        self.catalogue = Catalogue(names, storage, wait_seconds)
        self.calls = AdapterCalls(self.catalogue, self._fetch)
        self._options, self._storage, self._service = options, storage, service
        self._leads = asyncio.Event()
        self._has_storage = self._is_locked_out = False
        self._running: asyncio.Task[None] | None = None
        self._threads = ThreadPoolExecutor(FETCHES)  # a slow Hub must not hold those that renew the Lease
        self.catalogue.on_change.append(service.announce)
        service.on_describe.append(self._describe)
        if options == AdapterOptions():
            self.catalogue.declare({})

    def start(self, identify_weights: Callable[[], str], resign: Callable[[], None]) -> None:
        """When the model is open. That may need the Hub, on which a takeover should not depend."""
        self._running = asyncio.create_task(self._run(identify_weights, resign))
        self._running.add_done_callback(lambda task: task.cancelled() or task.result())  # logs a crash

    def lead(self, modes: Modes) -> None:
        self.catalogue.open = modes.adapters.open
        self.calls.largest = modes.network.profile.adapter_room + SLACK_BYTES
        self._leads.set()

    def stop(self) -> None:
        if self._running:
            self._running.cancel()
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def _run(self, identify_weights: Callable[[], str], resign: Callable[[], None]) -> None:
        async def choose_folder() -> None:
            self._storage.choose(f"model-{await asyncio.to_thread(identify_weights)}")

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._follow(Declared(self.catalogue, self._fetch, tasks)))
            if self._storage.root:
                await self._insist(choose_folder, "tell which folder is this model's in")
            await self._leads.wait()
            if self._storage.root:
                while not self._has_storage:
                    await self._insist(self.catalogue.preview, "read")
                    await asyncio.sleep(LOOK_SECONDS / 4)
            await asyncio.to_thread(self._storage.take)
            self._storage.open()
            await self._insist(self.catalogue.load, "read")
            await self._watch()
            log.error(LOCKED_OUT)
            resign()

    async def _insist(self, attempt: Callable[[], Awaitable[None]], deed: str) -> None:
        backoff = Backoff(LOOK_SECONDS)
        while True:
            try:
                await attempt()
                return self._report(None)
            except Exception as error:  # whatever it is, the model and the spec's adapters are served
                self._report(explained(f"cannot {deed} the storage: {error}", "it is tried again"))
            await backoff.pause()

    def _report(self, problem: str | None) -> None:
        if problem != self.catalogue.problem:
            log.warning(problem or "the storage can be read again")
            self.catalogue.problem = problem
            self.catalogue.announce()

    async def _watch(self) -> None:
        """Returns if a delayed scheduler has taken the storage. Only a restart reads everything anew.

        It looks twice, since in a rollout the successor may hear of its turn before this one does.
        """
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            before = self._is_locked_out, self._storage.problem
            if self._storage.problem and self._has_storage:
                await asyncio.to_thread(self._storage.take)
            self._is_locked_out = await asyncio.to_thread(self._storage.is_taken_over) and self._has_storage
            if self._is_locked_out and before[0]:
                return
            if (self._is_locked_out, self._storage.problem) != before:
                self._service.announce()

    async def _follow(self, declared: Declared) -> None:
        await self._leads.wait()
        options, followed = self._options, None
        paths = [path for path in (options.file, options.manifest) if path]
        try:
            source = Reread(paths, self._read_orders)
        except DinError as error:  # since `din serve` read it
            log.warning("a change is not taken: %s", error)
            source = Reread(paths, self._read_orders, first=options.orders)
        while True:
            if (orders := source.get()) and orders is not followed:
                declared.follow(followed := orders)
                self._has_storage = orders.has_storage
            if not paths:
                return
            await asyncio.sleep(LOOK_SECONDS / 4)

    def _read_orders(self) -> AdapterOrders | None:
        """None while the operator's file has yet to arrive."""
        options = self._options
        if options.manifest:
            spec = load_network(options.manifest).spec
            if spec.model.source != self._service.model:
                raise DinError(f"{options.manifest} now names another model; start `din serve` again for it")
            return AdapterOrders(adapters=spec.adapters)
        if options.file is None:
            return options.orders
        try:
            return AdapterOrders.model_validate_json(options.file.read_bytes())
        except (OSError, ValidationError):
            return None

    async def _fetch(self, hub_id: str, revision: str | None, scratch: Path | None = None) -> Path:
        from din.execution.hub_client import download_bounded  # imported by now, with the model

        folder = await asyncio.get_running_loop().run_in_executor(
            self._threads, download_bounded, hub_id, list(FILES), revision, self.calls.largest, scratch
        )
        if not (folder / WEIGHTS_FILE).is_file():
            raise DinError(f"{hub_id} has no {WEIGHTS_FILE}; a .bin file is a pickle, which is never loaded")
        return folder

    def _describe(self, description: Description) -> None:
        entries = [*self.catalogue.declared.values(), *self.catalogue.stored.values()]
        description.adapters = [each.status for each in entries]
        description.storage_error = (
            LOCKED_OUT if self._is_locked_out else self._storage.problem or self.catalogue.problem
        )
