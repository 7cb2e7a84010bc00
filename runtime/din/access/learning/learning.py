"""Learning as a scheduler runs it: examples come in, rounds begin when they are due, and old files go."""

import asyncio
import logging
from contextlib import suppress

from din.access.errors import ApiError
from din.access.keys import Caller
from din.access.learning.archive import FOLDER, LIMITS, Archive, Limits, expire_elsewhere, last_used
from din.access.learning.case import Case
from din.access.learning.meters import Meters
from din.access.learning.pupil import Pupil
from din.access.learning.records import explain
from din.access.learning.rounds import Rounds
from din.access.learning.tenant import Tenant
from din.access.served import ServedModel
from din.spec.learning import LearningSettings
from din.state.storage import Storage

SWEEP_SECONDS = 60
OFF = "learning is off: turn it on with spec.learning (outside a cluster, --learn)"

log = logging.getLogger(__name__)


class Learning:
    def __init__(self, settings: LearningSettings | None, storage: Storage, folder: str = FOLDER) -> None:
        """With no settings it is off. What was stored still expires, and can be listed and deleted."""
        self.settings = settings
        self.archive: Archive | None = None
        self.rounds: Rounds | None = None
        self.adapters_loaded, self.loaded = asyncio.Event(), asyncio.Event()
        self._storage, self._folder = storage, folder
        self._problem = OFF
        self._has_new_limits = settings is not None

    async def run(self, model: ServedModel, pupil: Pupil | None) -> None:
        """There is a pupil if there are settings."""
        self._tokenizer, self._pupil = model.tokenizer, pupil
        if self.settings and pupil:
            self.meters = Meters(model.metrics.registry, self.tenants)
            self.rounds = Rounds(pupil, model.tokenizer, self.settings, self.meters)
        await self._storage.opened()
        try:
            while True:
                try:
                    await self._look_after()
                except Exception as error:
                    self._note_problem(explain(error))
                self.adapters_loaded.set()
                self.loaded.set()
                await asyncio.sleep(SWEEP_SECONDS)
        finally:
            await asyncio.gather(*(each.stop() for each in self.tenants()))

    def tenants(self) -> list[Tenant]:
        return list(self.archive.tenants.values()) if self.archive else []

    async def opened(self) -> Archive:
        await self.loaded.wait()
        if not self.archive:
            raise ApiError(409, self._problem, code="learning_off")
        return self.archive

    async def keep(self, tenant: Tenant, caller: Caller, case: Case) -> None:
        """Needs the tenant's lock. An ApiError says why the example cannot be learned."""
        if not (self.settings and self.archive and self.rounds):
            raise ApiError(409, OFF, code="learning_off")
        await asyncio.to_thread(case.to_example, self._tokenizer, self.rounds.longest)
        if not tenant.history:
            await tenant.claim(caller)
        await asyncio.to_thread(tenant.cases.put, case)
        if len(tenant.cases.index) > self.settings.max_examples:
            await self.archive.prune(tenant)
        await self.rounds.start_if_due(tenant)

    async def _look_after(self) -> None:
        if not self.archive and (archive := await asyncio.to_thread(self._find_archive)):
            await self._load(archive)
        if self.archive:
            await self.archive.sweep(self.rounds.start_if_due if self.rounds else None)
        if self._storage.root and self._storage.home:
            await asyncio.to_thread(expire_elsewhere, self._storage.root, self._storage.home / self._folder)
        if self.archive and self._has_new_limits:  # last, so that no deletion waits for room on the disk
            await asyncio.to_thread(self.archive.limits.write, self.archive.folder / LIMITS)
            self._has_new_limits = False

    def _find_archive(self) -> Archive | None:
        if settings := self.settings:
            folder = self._storage.folder(self._folder)
            limits = Limits(retention_hours=settings.retention_hours, max_examples=settings.max_examples)
            return Archive(folder, limits, self._pupil)
        if home := self._storage.home:
            self._folder = last_used(home)
        if former := self._storage.existing(self._folder):
            with suppress(FileNotFoundError):
                return Archive(former, Limits.read(former / LIMITS), None)
        return None

    async def _load(self, archive: Archive) -> None:
        await archive.open()
        self.loaded.clear()  # it is set already if the storage failed at first
        self.archive = archive
        self.adapters_loaded.set()
        await archive.load()

    def _note_problem(self, problem: str) -> None:
        if problem != self._problem:
            log.error("learning is held up: %s", problem)
        self._problem = problem
