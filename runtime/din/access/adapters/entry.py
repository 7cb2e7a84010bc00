"""What is known of one name."""

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from din.scheduling.adapters.adapter import Adapter
from din.spec.adapters import AdapterStatus

LONGEST_ERROR = 500

Stamp = tuple[int, int, int]


def stamp_of(status: os.stat_result) -> Stamp:
    """Differs when a file is changed or replaced."""
    return status.st_ino, status.st_size, status.st_mtime_ns


@dataclass(frozen=True)
class Entry:
    name: str
    origin: Literal["spec", "storage"]
    source: str
    created: int = field(default_factory=lambda: int(time.time()))
    adapter: Adapter | None = None  # a former version, while this one loads or has failed
    folder: Path | None = None  # once it is ready
    stamps: Mapping[str, Stamp] = field(default_factory=dict)  # by file, where others may change them
    error: str | None = None

    @property
    def is_loading(self) -> bool:
        return not (self.folder or self.error)

    @property
    def status(self) -> AdapterStatus:
        return AdapterStatus(
            name=self.name,
            origin=self.origin,
            source=self.source,
            state="loading" if self.is_loading else "failed" if self.error else "ready",
            version=self.adapter and self.adapter.version,
            error=self.error,
        )


def explained(error: object, remedy: str) -> str:
    """It may quote a stranger's file, and goes to a status and a terminal."""
    cause = "".join(each if each.isprintable() else " " for each in str(error)[:LONGEST_ERROR])
    return f"{cause}; {remedy}"
