"""Which adapter a name stands for. The spec's comes before a published one, which it hides but leaves."""

import asyncio
import logging
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from din.access.adapters import shelf
from din.access.adapters.entry import Entry, explained
from din.access.errors import ApiError
from din.errors import DinError
from din.scheduling.adapters.adapter import Adapter
from din.scheduling.hooks import Hook
from din.spec.adapters import MAX_NAME, NAME_PATTERN
from din.state.durable import discard, new_draft
from din.state.storage import NoStorage, Storage

log = logging.getLogger(__name__)


class Catalogue:
    # Given once the scheduler leads, before `load` and before any adapter is declared.
    open: Callable[[Path], Awaitable[Adapter]]

    def __init__(self, model_names: Sequence[str], storage: Storage, wait_seconds: float) -> None:
        self.model_names = model_names
        self.on_change = Hook[[]]()
        self.declared: dict[str, Entry] = {}
        self.stored: dict[str, Entry] = {}
        self.problem: str | None = None  # why the storage could not be read at the last try
        self._listed: dict[str, Path] | None = None
        self._storage, self._wait_seconds = storage, wait_seconds
        self._knows_declared = False
        self._knows_stored = not (storage.root and os.path.isdir(storage.root))  # noqa: PTH112
        self._loaded, self._changed, self._writing = asyncio.Event(), asyncio.Event(), asyncio.Lock()

    def entry(self, name: str) -> Entry | None:
        """The one that serves the name, or else the one that would."""
        entries = [each[name] for each in (self.declared, self.stored) if name in each]
        if entries and entries[0].is_loading:
            return entries[0]
        return max(entries, key=lambda each: (each.adapter is not None, each.is_loading), default=None)

    def find(self, name: str) -> Adapter | None:
        entry = self.entry(name)
        return entry.adapter if entry and name not in self.model_names else None

    def folder_of(self, name: str) -> Path | None:
        """Where its two files are, until it is replaced."""
        entry = self.entry(name)
        return entry.folder if entry else None

    def offered(self) -> list[Entry]:
        """Those that a request would be served by, now or after a wait."""
        entries = map(self.entry, sorted({*self.declared, *self.stored}.difference(self.model_names)))
        return [each for each in entries if each and (each.adapter or each.is_loading)]

    async def until_known(self) -> None:
        """A scheduler that has just started or taken over must not say that a name is unknown."""
        await self._until(lambda: self._knows_declared and self._knows_stored)

    async def choose(self, name: str) -> Adapter | None:
        """For a request, which waits while the adapter loads. None if there is no such name."""

        def is_settled() -> bool:
            entry = self.entry(name)
            if entry and entry.adapter:
                return self._knows_declared
            return self._knows_declared and self._knows_stored and not (entry and entry.is_loading)

        await self._until(is_settled, needs_storage=name not in self.declared)
        if (entry := self.entry(name)) and not entry.adapter:
            raise ApiError.unavailable(f"the adapter {name} has failed to load; /admin/adapters says why")
        return self.find(name)

    def check_name(self, name: str) -> None:
        """Raises a DinError unless an adapter can be published under it."""
        if len(name) > MAX_NAME or not re.fullmatch(NAME_PATTERN, name):
            raise DinError(
                f"{name!r:.200} cannot name an adapter: use at most {MAX_NAME} letters, digits and . _ : -, "
                "and begin with a letter or a digit"
            )
        if name in self.model_names:
            raise DinError(f"{name} is a name of the model itself; choose another")
        if name in self.declared:
            raise DinError(f"{name} is in spec.adapters; change it there, or choose another name")

    async def publish(self, name: str, folder: Path, source: str = "fine-tuning") -> Entry:
        """Stores a copy of a PEFT folder, and serves it from now on. After any error the former is served."""
        await self._loaded.wait()
        self.check_name(name)
        async with self.draft() as draft:
            adapter = await self.open(folder)  # which says best what is wrong with a folder
            await asyncio.to_thread(shelf.copy_files, folder, draft)
            return await self.publish_draft(name, draft, source, adapter)

    @asynccontextmanager
    async def draft(self) -> AsyncIterator[Path]:
        """An empty folder in the storage, for `publish_draft`."""
        await self._until(self._loaded.is_set)
        with _writing():
            folder = await asyncio.to_thread(lambda: new_draft(self._storage.folder(shelf.FOLDER)))
            try:
                yield folder
            finally:
                await asyncio.to_thread(discard, folder)

    async def publish_draft(self, name: str, draft: Path, source: str, adapter: Adapter) -> Entry:
        async def put() -> Entry:
            async with self._writing:
                self.check_name(name)
                folder, record = await asyncio.to_thread(shelf.put, draft, name, source)
                self.stored[name] = entry = Entry(
                    name, "storage", record.source, record.created, adapter, folder
                )
                self.announce()
                with suppress(OSError):  # the next start sweeps
                    await asyncio.to_thread(shelf.remove, folder.parent, name, folder)
                return entry

        return await _to_its_end(put())

    async def remove(self, name: str) -> bool:
        """Of those that were published. False if there was none."""

        async def take_off() -> bool:
            async with self._writing:
                if name not in self.stored:
                    return False
                with _writing():
                    await asyncio.to_thread(lambda: shelf.remove(self._storage.folder(shelf.FOLDER), name))
                del self.stored[name]
                self.announce()
                return True

        await self._until(self._loaded.is_set)
        return await _to_its_end(take_off())

    def declare(self, entries: dict[str, Entry]) -> None:
        self.declared, self._knows_declared = entries, True
        self.announce()

    async def preview(self) -> None:
        """Serves what another scheduler has published, so that nothing stalls when callers move here."""
        if (folders := await self._list()) != self._listed:
            await self._serve(folders)

    async def load(self) -> None:
        """At this scheduler's turn. A server that may not write to the storage still reads."""
        with suppress(OSError):
            if own := await asyncio.to_thread(self._storage.existing, shelf.FOLDER):
                await asyncio.to_thread(shelf.sweep, own)
        await self._serve(await self._list())
        self._loaded.set()
        self.announce()

    async def _list(self) -> dict[str, Path]:
        home = self._storage.home
        return await asyncio.to_thread(shelf.newest, home / shelf.FOLDER) if home else {}

    async def _serve(self, folders: dict[str, Path]) -> None:
        kept = {name: each for name, each in self.stored.items() if each.folder == folders.get(name, "")}
        self.stored = {name: kept.get(name) or Entry(name, "storage", "") for name in folders}
        self._listed, self._knows_stored, self.problem = folders, True, None
        self.announce()
        for name in sorted(folders, key=kept.__contains__):  # those too: a folder's name can come again
            self.stored[name] = await self._load_one(Entry(name, "storage", ""), folders[name])
            self.announce()

    def announce(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
        self.on_change()

    async def _load_one(self, entry: Entry, folder: Path) -> Entry:
        try:
            record = await asyncio.to_thread(shelf.read_record, folder)
            entry = replace(entry, source=record.source, created=record.created)
            if entry.name in self.model_names:
                raise DinError("that is now a name of the model itself")
            return replace(entry, adapter=await self.open(folder), folder=folder)
        except Exception as error:  # whatever one's files cause, the others are served
            problem = explained(error, f"publish it again, or call DELETE /admin/adapters/{entry.name}")
            log.warning("the stored adapter %s is not served: %s", entry.name, problem)
            return replace(entry, error=problem)

    async def _until(self, holds: Callable[[], bool], needs_storage: bool = True) -> None:
        if holds():
            return
        try:
            async with asyncio.timeout(self._wait_seconds):
                while not holds():
                    if needs_storage and self.problem:
                        raise ApiError.unavailable(self.problem)
                    await self._changed.wait()
        except TimeoutError:
            raise ApiError.unavailable("the adapters are still being loaded") from None


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise NoStorage(f"cannot write the adapter to the storage: {error.strerror or error}") from None


async def _to_its_end[T](change: Awaitable[T]) -> T:
    """Cancelled half way, a change would be on the disk but not served, or lose its draft."""
    task = asyncio.ensure_future(change)
    try:
        return await asyncio.shield(task)
    finally:
        await asyncio.wait([task])
