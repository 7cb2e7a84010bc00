"""Keeps the catalogue up with `spec.adapters`. One that fails leaves its former version serving."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path

from din.access.adapters.catalogue import Catalogue
from din.access.adapters.entry import Entry, Stamp, explained, stamp_of
from din.access.adapters.shelf import FILES
from din.backoff import Backoff
from din.errors import DinError
from din.spec.adapters import AdapterOrders, AdapterSpec

LOOK_SECONDS = 1.0

# From a Hub id and a revision to a folder.
Fetch = Callable[[str, str | None], Awaitable[Path]]

log = logging.getLogger(__name__)


class Declared:
    def __init__(self, catalogue: Catalogue, fetch: Fetch, tasks: asyncio.TaskGroup) -> None:
        self._catalogue, self._fetch, self._tasks = catalogue, fetch, tasks
        self._keepers: dict[AdapterSpec, asyncio.Task[None]] = {}
        self._within: list[str] | None = None
        self._opening = asyncio.Lock()  # all at once would take every thread

    def follow(self, orders: AdapterOrders) -> None:
        self._within, entries = orders.within, {}
        for spec in self._keepers.keys() - set(orders.adapters):
            self._keepers.pop(spec).cancel()
        for spec in orders.adapters:
            former = self._catalogue.declared.get(spec.name)
            if former and spec in self._keepers:
                entries[spec.name] = former
            else:
                serving = former.adapter if former else None
                entries[spec.name] = Entry(spec.name, "spec", spec.source, adapter=serving)
                self._keepers[spec] = self._tasks.create_task(self._keep(spec))
        self._catalogue.declare(entries)

    async def _keep(self, spec: AdapterSpec) -> None:
        backoff = Backoff(LOOK_SECONDS)
        while True:
            try:
                await self._serve(spec)
                return
            except Exception as error:  # whatever one's files cause, the others are served
                if self._fail(spec, error):
                    backoff.reset()
            await backoff.pause()

    async def _serve(self, spec: AdapterSpec) -> None:
        if spec.name in self._catalogue.model_names:
            raise DinError("that is a name of the model itself")
        if spec.id:
            await self._open(spec, await self._fetch(spec.id, spec.revision), {})
            return
        folder = Path(os.path.expanduser(spec.source))  # noqa: PTH111  # never raises
        served, before = None, None
        while True:
            stamps = await asyncio.to_thread(_look, folder, self._within)
            # Files that are being replaced get a moment, or one of each version could be read.
            if served is None or served != stamps == before:
                await self._open(spec, folder, served := stamps)
            before = stamps
            await asyncio.sleep(LOOK_SECONDS)

    async def _open(self, spec: AdapterSpec, folder: Path, stamps: dict[str, Stamp]) -> None:
        async with self._opening:
            adapter = await self._catalogue.open(folder)
        self._put(Entry(spec.name, "spec", spec.source, adapter=adapter, folder=folder, stamps=stamps))

    def _fail(self, spec: AdapterSpec, error: Exception) -> bool:
        """Returns whether it was served until now."""
        entry = self._catalogue.declared[spec.name]
        problem = explained(error, "mend that, or change spec.adapters")
        if problem != entry.error:
            log.warning("the adapter %s cannot be loaded: %s", spec.name, problem)
            self._put(replace(entry, folder=None, error=problem))
        return entry.folder is not None

    def _put(self, entry: Entry) -> None:
        self._catalogue.declare(self._catalogue.declared | {entry.name: entry})


def _look(folder: Path, within: list[str] | None) -> dict[str, Stamp]:
    """A link on a volume could lead to a pod's Secrets, which an admin call would then hand out."""
    try:
        files = {file: (folder / file).resolve() for file in FILES}
        if within is not None and not all(any(map(path.is_relative_to, within)) for path in files.values()):
            allowed = " or ".join(within) or "the volume of spec.model or spec.storage, and there is neither"
            raise DinError(f"its path must lead into {allowed}")
        if not folder.is_dir():
            raise DinError(f"{folder} is not a folder")
        return {file: stamp_of(path.stat()) for file, path in files.items() if path.exists()}
    except (OSError, ValueError) as error:
        raise DinError(f"cannot read {folder}: {getattr(error, 'strerror', error)}") from None
