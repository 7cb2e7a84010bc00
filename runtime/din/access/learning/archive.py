"""Every tenant's folder, and the limits on what stays in them, which also hold once learning is off."""

import asyncio
import logging
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from din.access.learning.pupil import Pupil
from din.access.learning.records import Record, entries, explain, remove
from din.access.learning.tenant import EXAMPLES, HISTORY, Tenant, folder_name
from din.errors import DinError
from din.state.durable import discard_drafts

FOLDER, LIMITS = "learning", "limits.json"
_TENANTS = re.compile("[0-9a-f]{32}")  # their folders

log = logging.getLogger(__name__)


class Limits(Record, frozen=True):
    retention_hours: int
    max_examples: int

    @property
    def horizon(self) -> float:
        return time.time() - 3600 * self.retention_hours


class Archive:
    def __init__(self, folder: Path, limits: Limits, pupil: Pupil | None) -> None:
        self.tenants: dict[str, Tenant] = {}  # by folder
        self.limits = limits
        self.folder, self._pupil = folder, pupil

    def find(self, name: str) -> Tenant | None:
        return self.tenants.get(folder_name(name))

    def get(self, name: str) -> Tenant:
        return self.find(name) or self._add(folder_name(name))

    async def open(self) -> None:
        """As much as requests need, which is quick."""
        for path in await asyncio.to_thread(entries, self.folder):
            if _TENANTS.fullmatch(path.name):
                tenant = self._add(path.name)
                async with _turn(tenant), _reading(tenant):
                    await tenant.open()

    async def load(self) -> None:
        for tenant in [each for each in self.tenants.values() if each.history]:
            async with _turn(tenant), _reading(tenant):
                await asyncio.to_thread(tenant.cases.load)

    async def sweep(self, then: Callable[[Tenant], Awaitable[None]] | None) -> None:
        """`then` is called for each tenant that has examples, under its lock."""
        for name, tenant in list(self.tenants.items()):
            async with _turn(tenant):
                if tenant.problem:
                    with suppress(OSError):
                        await asyncio.to_thread(_expire_unread, self.folder / name, self.limits)
                    async with _reading(tenant):
                        await tenant.open()
                        await asyncio.to_thread(tenant.cases.load)
                if not tenant.history:  # a round that was stopped may have been writing
                    await asyncio.to_thread(remove, self.folder / name)
                    continue
                await self.prune(tenant)
                if tenant.cases.index:
                    await asyncio.to_thread(tenant.tidy)
                    if tenant.unserved:
                        await tenant.serve()
                    if then:
                        await then(tenant)
        await asyncio.to_thread(discard_drafts, self.folder)  # deletions that were cut short

    async def prune(self, tenant: Tenant) -> None:
        """Needs its lock."""
        await asyncio.to_thread(tenant.cases.prune, self.limits.horizon, self.limits.max_examples)
        if not tenant.cases.index:
            await tenant.erase()

    def _add(self, folder: str) -> Tenant:
        return self.tenants.setdefault(folder, Tenant(self.folder / folder, self._pupil))


def last_used(home: Path) -> str:
    """Of the pupils' folders. Blocks."""
    limits = max(home.glob(f"{FOLDER}*/{LIMITS}"), key=lambda each: each.stat().st_mtime, default=None)
    return limits.parent.name if limits else FOLDER


def expire_elsewhere(root: Path, current: Path) -> None:
    """What was stored while the network served another model, or had another pupil. Blocks."""
    for path in root.glob(f"*/{FOLDER}*/{LIMITS}"):
        if path.parent != current:
            with suppress(OSError, DinError):
                limits = Limits.read(path)
                for history in path.parent.glob(f"*/{HISTORY}"):
                    with suppress(OSError):
                        _expire_unread(history.parent, limits)


def _expire_unread(folder: Path, limits: Limits) -> None:
    """By the files' times alone."""
    for path in entries(folder / EXAMPLES):
        if path.stat().st_mtime <= limits.horizon:
            remove(path)
    if not entries(folder / EXAMPLES) and (folder / HISTORY).stat().st_mtime <= limits.horizon:
        remove(folder)


@asynccontextmanager
async def _turn(tenant: Tenant) -> AsyncIterator[None]:
    """One tenant's files are no reason to stop the others. The next sweep tries again."""
    async with tenant.lock:
        earlier = tenant.problem
        try:
            yield
        except Exception as error:
            if (problem := explain(error)) != earlier:
                log.error("one API key's learning is held up: %s", problem)


@asynccontextmanager
async def _reading(tenant: Tenant) -> AsyncIterator[None]:
    try:
        yield
    except Exception as error:
        tenant.problem = explain(error)
        raise
    tenant.problem = None
