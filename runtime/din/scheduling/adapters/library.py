"""Opens adapters, and hands executors their layers' part of them."""

import asyncio
import gc
import weakref
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import suppress
from pathlib import Path

from din.errors import DinError
from din.scheduling.adapters.adapter import Adapter
from din.scheduling.hooks import Hook
from din.spec.layers import LayerRange
from din.spec.quantity import format_memory
from din.transport.din_pb2 import AdapterPiece

MAX_VERSIONS = 256

# Checks a folder against the model. That takes torch, so the command supplies it.
Read = Callable[[Path], Iterable[AdapterPiece]]


class Library:
    def __init__(self, room: int, read: Read) -> None:
        """`room` is the bytes that all versions may take together, which bounds what an executor holds."""
        self._read = read
        self.on_change = Hook[[]]()
        self._room = room
        self._open = weakref.WeakValueDictionary[str, Adapter]()
        self._loop = asyncio.get_running_loop()

    @property
    def versions(self) -> list[str]:
        return list(self._open)

    async def open(self, folder: Path) -> Adapter:
        """A snapshot of a PEFT folder, which is served for as long as anything refers to it."""
        adapter = await asyncio.to_thread(lambda: Adapter(self._read(Path(folder))))
        if known := self._open.get(adapter.version):
            return known
        if self._why_no_room(adapter):
            gc.collect()  # a version may be left only in the cycles of requests that have ended
        if reason := self._why_no_room(adapter):
            raise DinError(f"{reason}; remove one first. A replaced one counts until its requests end")
        self._open[adapter.version] = adapter
        weakref.finalize(adapter, self._dropped).atexit = False
        self.on_change()
        return adapter

    async def pieces(self, version: str, layers: LayerRange) -> AsyncIterator[AdapterPiece]:
        if (adapter := self._open.get(version)) is None:
            raise DinError(f"no adapter has the version {version!r:.80}")
        for place in adapter.places(layers):
            yield await asyncio.to_thread(adapter.read, place)
        yield AdapterPiece(version=version, ends=True)

    def _why_no_room(self, adapter: Adapter) -> str | None:
        sizes = [each.size for each in self._open.values()]
        if len(sizes) >= MAX_VERSIONS:
            return f"at most {MAX_VERSIONS} adapters can be open"
        if sizes and sum(sizes) + adapter.size > self._room:
            needed, taken, room = map(format_memory, (adapter.size, sum(sizes), self._room))
            return f"the adapter takes {needed}, but others have {taken} of the {room} that all may take"
        return None

    def _dropped(self) -> None:
        """On any thread."""
        with suppress(RuntimeError):  # the loop is closed
            self._loop.call_soon_threadsafe(self.on_change)
