"""What each key has used, in a record that every scheduler of the network adds to.

Beside the total, a record says how much of it is from each recent run of a scheduler. A run adds only what is
missing from its share. So it may repeat a write whose reply was lost, and makes good what the store has lost.
"""

import asyncio
import logging
import secrets
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from pydantic import BaseModel, ValidationError

from din.access.keys import Usage
from din.state.blocks import StoreError
from din.state.records import RecordStore, update

SAVE_AFTER_SECONDS = 2.0
CALL_SECONDS = 2.0
RUNS_REMEMBERED = 64

log = logging.getLogger(__name__)


class Account(BaseModel):
    total: Usage = Usage()
    shares: dict[str, Usage] = {}  # by run; the one that wrote last is last

    def with_share(self, run: str, share: Usage, saved: Usage) -> "Account":
        """`saved` is the last share that the run knows to have been written."""
        counted = self.shares.get(run, saved if len(self.shares) >= RUNS_REMEMBERED else Usage())
        if counted.requests >= share.requests:
            return self
        total = replace(self.total)
        total.add(share)
        total.add(counted, times=-1)
        shares = [*(each for each in self.shares.items() if each[0] != run), (run, share)]
        return Account(total=total, shares=dict(shares[-RUNS_REMEMBERED:]))


class Ledger:
    """For one event loop. By the keys' names."""

    def __init__(self, records: RecordStore) -> None:
        self._records = records
        self._run = secrets.token_hex(8)
        self._shares: dict[str, Usage] = defaultdict(Usage)
        self._saved: dict[str, Usage] = {}
        self._seen: dict[str, Account] = {}  # stands in for a record that is gone, damaged or out of reach
        self._saving: asyncio.Task[None] | None = None

    def add(self, name: str, usage: Usage) -> None:
        self._shares[name].add(usage)
        if self._saving is None or self._saving.done():
            self._saving = asyncio.create_task(self._save_until_done())

    async def totals(self, names: Sequence[str]) -> tuple[list[Usage], bool]:
        """With what is not saved yet, and whether they are stale because the store is out of reach."""
        try:
            records = await asyncio.to_thread(self._records.read, [*map(_record, names)], CALL_SECONDS)
        except StoreError:
            is_stale = True
        else:
            is_stale = False
            for name, record in zip(names, records, strict=True):
                self._seen[name] = self._parse(name, record.value)
        return [self._credit(name, None, self._shares[name]).total for name in names], is_stale

    async def close(self) -> None:
        if self._saving:
            self._saving.cancel()
        try:
            # Those saved already are looked at too, in case the store has lost them since.
            await self._save(list(dict.fromkeys([*self._unsaved(), *self._saved])))
        except StoreError as error:
            if self._unsaved():
                log.warning("the latest usage of %d keys may be lost: %s", len(self._unsaved()), error)

    def _unsaved(self) -> list[str]:
        return [name for name, share in self._shares.items() if share != self._saved.get(name, Usage())]

    async def _save_until_done(self) -> None:
        has_failed = False
        while self._unsaved():
            await asyncio.sleep(SAVE_AFTER_SECONDS)
            try:
                await self._save(self._unsaved())
                has_failed = False
            except StoreError as error:
                if not has_failed:
                    log.warning("usage is kept in memory until it can be saved: %s", error)
                has_failed = True

    async def _save(self, names: list[str]) -> None:
        for name in names:
            share = replace(self._shares[name])
            written = await asyncio.to_thread(self._write, name, share)
            self._saved[name], self._seen[name] = share, self._parse(name, written)

    def _write(self, name: str, share: Usage) -> bytes:
        def change(value: bytes | None) -> bytes:
            return self._credit(name, value, share).model_dump_json().encode()

        return update(self._records, _record(name), change, CALL_SECONDS)

    def _credit(self, name: str, value: bytes | None, share: Usage) -> Account:
        return self._parse(name, value).with_share(self._run, share, self._saved.get(name, Usage()))

    def _parse(self, name: str, value: bytes | None) -> Account:
        if value:
            with suppress(ValidationError):
                return Account.model_validate_json(value)
        return self._seen.get(name) or Account()


def _record(name: str) -> str:
    return f"usage/{name}"
