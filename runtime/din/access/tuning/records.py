"""Things that each have a folder, with a record in it. All of this blocks, so threads do it."""

import logging
import secrets
import time
from pathlib import Path
from typing import Any, Self

from pydantic import Field

from din.state.durable import discard_drafts, put_in_place, remove_whole, write_file
from din.state.versioned import Unreadable, Versioned

_RECORD = "record.json"

log = logging.getLogger(__name__)


def new_id(prefix: str) -> str:
    return f"{prefix}-{secrets.token_hex(12)}"


class Record(Versioned, frozen=True):
    id: str
    created_at: float = Field(default_factory=time.time)

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Cabinet[R: Record]:
    def __init__(self, folder: Path, kind: type[R]) -> None:
        """Reads the records, and removes what a crash has left."""
        self.folder = folder
        self.records: dict[str, R] = {}  # oldest first
        self.unreadable: dict[str, str] = {}  # with the reason
        self.times: dict[str, float] = {}  # of what was removed, since a page may begin after it
        folder.mkdir(folder.parent.stat().st_mode, exist_ok=True)
        discard_drafts(folder)
        found = filter(None, (self._read(path, kind) for path in folder.glob(f"*/{_RECORD}")))
        self.records = {each.id: each for each in sorted(found, key=lambda each: each.created_at)}

    def add(self, record: R, draft: Path) -> R:
        (draft / _RECORD).write_text(record.model_dump_json(), encoding="utf-8")
        put_in_place(draft, self.folder / record.id)
        self.records[record.id] = record
        return record

    def save(self, record: R) -> R:
        write_file(self.folder / record.id / _RECORD, record.model_dump_json().encode())
        self.records[record.id] = record
        return record

    def remove(self, name: str) -> None:
        remove_whole(self.folder / name)
        self.times[name] = self.records.pop(name).created_at

    def set_aside(self, name: str, reason: str) -> None:
        self.records.pop(name, None)
        self.unreadable[name] = f"{name} {reason}"
        log.warning("%s", self.unreadable[name])

    def newest_first(self) -> list[R]:
        return list(self.records.copy().values())[::-1]

    def _read(self, path: Path, kind: type[R]) -> R | None:
        name = path.parent.name
        try:
            return kind.read(path).but(id=name)
        except Unreadable as error:
            reason = error.reason
        except OSError as error:
            reason = f"cannot be read: {error.strerror}"
        self.set_aside(name, reason)
        return None
