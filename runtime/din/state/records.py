"""A record is a small value that changes. It is written only by one who has read its latest version."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from din.state.blocks import StoreError


class Record(NamedTuple):
    value: bytes | None = None  # None if it is absent or damaged
    version: bytes = b""  # random, and not a count, which a store that was emptied would give out again


class RecordStore(Protocol):
    """Safe to share between threads. Every call raises `StoreError` rather than outlast `seconds`."""

    def read(self, names: Sequence[str], seconds: float) -> list[Record]: ...

    def swap(self, name: str, version: bytes, value: bytes, seconds: float) -> bool:
        """Writes only if the record is still at `version`. After a `StoreError` it may have, or may yet."""

    def close(self) -> None: ...


def update(store: RecordStore, name: str, change: Callable[[bytes | None], bytes], seconds: float) -> bytes:
    """Applies `change` to the latest value, again if another writer came between, and returns the result."""
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        [record] = store.read([name], left)
        value = change(record.value)
        if value == record.value or store.swap(name, record.version, value, deadline - time.monotonic()):
            return value
    raise StoreError(f"a record could not be written within {seconds:.3g} s")


class EmbeddedRecords:
    def __init__(self) -> None:
        self._records: dict[str, Record] = {}
        self._lock = threading.Lock()

    def read(self, names: Sequence[str], seconds: float) -> list[Record]:
        return [self._records.get(name, Record()) for name in names]

    def swap(self, name: str, version: bytes, value: bytes, seconds: float) -> bool:
        with self._lock:
            if is_latest := self._records.get(name, Record()).version == version:
                self._records[name] = Record(value, os.urandom(12))
            return is_latest

    def close(self) -> None:
        self._records.clear()
