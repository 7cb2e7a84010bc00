"""Every tenant's folder, and the limits on what stays in them, which also hold once learning is off."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from din.access.learning.pupil import Pupil
from din.access.learning.records import Record, explain, remove
from din.access.learning.tenant import EXAMPLES, HISTORY, Tenant, folder_name
from din.errors import DinError
from din.state.durable import UNFINISHED

FOLDER, LIMITS = "learning", "limits.json"

log = logging.getLogger(__name__)


class Limits(Record):
    retention_hours: int
    max_examples: int

    @property
    def horizon(self) -> float:
        return time.time() - 3600 * self.retention_hours


class Archive:
    def __init__(self, folder: Path, limits: Limits, pupil: Pupil | None) -> None:
        self.tenants: dict[str, Tenant] = {}  # by folder
        self.limits = limits
        self._folder, self._pupil = folder, pupil

    def find(self, name: str) -> Tenant | None:
        return self.tenants.get(folder_name(name))

    def get(self, name: str) -> Tenant:
        return self.find(name) or self._add(folder_name(name))

    async def open(self) -> None:
        """As much as requests need, which is quick."""
        for name in await asyncio.to_thread(self._list):
            async with _noting_problems(self._add(name)) as tenant:
                await tenant.open()

    async def load(self) -> None:
        for tenant in [each for each in self.tenants.values() if each.history]:
            async with _noting_problems(tenant):
                await asyncio.to_thread(tenant.cases.load)

    async def sweep(self) -> None:
        for name, tenant in list(self.tenants.items()):
            async with tenant.lock:
                if tenant.problem:
                    with suppress(OSError):
                        await asyncio.to_thread(_expire_unread, self._folder / name, self.limits)
                elif tenant.history:
                    await asyncio.to_thread(tenant.tidy)
                    await self.prune(tenant)
                    if tenant.unserved:
                        await tenant.serve()
                else:  # a round that was stopped may have been writing
                    await asyncio.to_thread(remove, self._folder / name)

    async def prune(self, tenant: Tenant) -> None:
        """Needs its lock."""
        await asyncio.to_thread(tenant.cases.prune, self.limits.horizon, self.limits.max_examples)
        if not tenant.cases.index:
            await tenant.erase()

    def _add(self, folder: str) -> Tenant:
        return self.tenants.setdefault(folder, Tenant(self._folder / folder, self._pupil))

    def _list(self) -> list[str]:
        """Also finishes deletions that a crash has cut short."""
        for each in list(self._folder.iterdir()):
            if each.name.startswith(UNFINISHED) or (each.is_dir() and not (each / HISTORY).exists()):
                remove(each)
        return [each.name for each in self._folder.iterdir() if each.is_dir()]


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
                    _expire_unread(history.parent, limits)


def _expire_unread(folder: Path, limits: Limits) -> None:
    """By the files' times alone."""
    for path in list(folder.glob(f"{EXAMPLES}/*")):
        if path.stat().st_mtime <= limits.horizon:
            remove(path)
    if not any(folder.glob(f"{EXAMPLES}/*")) and (folder / HISTORY).stat().st_mtime <= limits.horizon:
        remove(folder)


@asynccontextmanager
async def _noting_problems(tenant: Tenant) -> AsyncIterator[Tenant]:
    """One tenant's files are no reason to stop the others."""
    async with tenant.lock:
        try:
            yield tenant
        except Exception as error:
            tenant.problem = explain(error)
            log.error("one API key cannot learn: %s", tenant.problem)
