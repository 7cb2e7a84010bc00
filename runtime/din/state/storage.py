"""A network's durable folder. Each base model has a part of its own, and one scheduler writes there."""

import asyncio
import fcntl
import os
import secrets
import threading
from contextlib import suppress
from pathlib import Path

from din.errors import DinError

NONE_GIVEN = (
    "this network has no storage, so nothing can be kept: name a PersistentVolumeClaim in spec.storage "
    "(outside a cluster, give --storage)"
)
_LOCK, _DOORS = ".lock", ".writers"


class NoStorage(DinError):
    """Nothing can be stored, and the message says what to do."""


class Storage:
    """Await `opened`, read what `existing` has, and write only within what `folder` or `existing` gave.

    Those paths stop working, with an OSError, once another scheduler has taken over. So never resolve or
    record them. A call takes a few system calls.
    """

    def __init__(self, root: Path | None, takes_over: bool = False) -> None:
        """In a cluster the newest leader takes over. Elsewhere the first to write keeps others out."""
        self.root = root
        self.home: Path | None = None  # the model's part, once that is known; only for reading
        self.problem: str | None = None  # why it could not be written to at the last try
        self._takes_over = takes_over
        self._door: Path | None = None
        self._lock: int | None = None
        self._entering = threading.Lock()
        self._opened = asyncio.Event()

    def choose(self, model: str) -> None:
        """`model` is the same for the same weights, in any dtype or split."""
        self.home = self.root and self.root / model

    def open(self) -> None:
        """Called on the event loop when it is this scheduler's turn to write."""
        self.take()
        self._opened.set()

    def take(self) -> None:
        """The part of `open` that a volume may hold up. For any thread."""
        if self.home and not self._door and (self._takes_over or os.path.isdir(self.home)):  # noqa: PTH112
            with suppress(NoStorage):
                self._enter()

    def is_taken_over(self) -> bool:
        return self._door is not None and os.path.isfile(self._door)  # noqa: PTH113  # never raises

    async def opened(self) -> None:
        """Returns when it is this scheduler's turn, also if there is no storage."""
        await self._opened.wait()

    def existing(self, name: str) -> Path | None:
        """The folder, if it was made earlier and is this scheduler's to write."""
        return self._door / name if self._door and (self._door / name).is_dir() else None

    def folder(self, name: str) -> Path:
        """Made if need be. Raises `NoStorage`."""
        if self.root is None:
            raise NoStorage(NONE_GIVEN)
        if not self._opened.is_set():
            raise NoStorage("this scheduler does not have the network's storage yet; try again")
        door = self._door or self._enter()
        if not door.is_dir():
            raise NoStorage("another scheduler has taken over the network's storage; try again")
        try:
            (door / name).mkdir(self._mode, exist_ok=True)
        except OSError as error:
            raise self._unwritable(error) from None
        return door / name

    def close(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
        self._lock = None

    @property
    def _mode(self) -> int:
        """A volume may be mounted next by another user of the same group."""
        return 0o770 if self._takes_over else 0o700

    def _enter(self) -> Path:
        assert self.root and self.home
        try:
            for folder in (self.root, self.home):
                folder.mkdir(self._mode, parents=True, exist_ok=True)
            with self._entering:
                self._door = self._door or (self._take_over if self._takes_over else self._take_lock)(
                    self.home
                )
        except OSError as error:
            refusal = self._unwritable(error)
            self.problem = str(refusal)
            raise refusal from None
        self.problem = None
        return self._door

    def _take_lock(self, home: Path) -> Path:
        lock = os.open(home / _LOCK, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(lock)
            raise NoStorage(
                f"another server writes to {self.root}: use that one, or give this one its own --storage"
            ) from None
        self._lock = lock
        return home

    def _take_over(self, home: Path) -> Path:
        """A leader that is cut off or frozen would hold a lock for ever, and cannot be asked to stop.

        So each writes through a link of its own, which the next one removes.
        """
        doors = home / _DOORS
        doors.mkdir(self._mode, exist_ok=True)
        for former in doors.iterdir():
            if former.is_symlink():
                former.unlink()
                former.touch()  # or `mkdir(parents=True)` would make the path work again
        door = doors / secrets.token_hex(8)
        door.symlink_to("..")
        return door

    def _unwritable(self, error: OSError) -> NoStorage:
        remedy = "check the volume of spec.storage" if self._takes_over else "give another with --storage"
        return NoStorage(f"cannot write to the storage at {self.root} ({error.strerror}): {remedy}")
