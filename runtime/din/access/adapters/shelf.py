"""Published adapters on the disk. Nothing here is for the event loop.

    adapters/12-sql/    PEFT's two files and a record

One rename puts a version in place, and a name's highest number counts. So a crash leaves the old or the new.
"""

import os
import re
import shutil
import time
from pathlib import Path

from din.errors import DinError
from din.state.durable import discard_drafts, put_in_place, remove_whole
from din.state.versioned import Unreadable, Versioned
from din.transport.peft import CONFIG_FILE, WEIGHTS_FILE

FOLDER = "adapters"
FILES = (CONFIG_FILE, WEIGHTS_FILE)
RECORD_FILE = "record.json"

_VERSION = re.compile(r"(\d+)-(.+)", re.ASCII)


class Record(Versioned, frozen=True):
    source: str
    created: int


def newest(shelf: Path) -> dict[str, Path]:
    """Each name's folder."""
    return {name: folder for _, name, folder in _versions(shelf)}


def read_record(folder: Path) -> Record:
    try:
        return Record.read(folder / RECORD_FILE)
    except Unreadable as error:
        raise DinError(f"its {RECORD_FILE} {error.reason}") from None
    except OSError as error:
        raise DinError(f"its {RECORD_FILE} cannot be read: {error.strerror}") from None


def copy_files(source: Path, draft: Path) -> None:
    for file in FILES:
        shutil.copyfile(source / file, draft / file)


def put(draft: Path, name: str, source: str) -> tuple[Path, Record]:
    shelf, record = draft.parent, Record(source=source, created=int(time.time()))
    (draft / RECORD_FILE).write_text(record.model_dump_json(), encoding="utf-8")
    number = 1 + max((number for number, _, _ in _versions(shelf)), default=0)
    put_in_place(draft, folder := shelf / f"{number}-{name.replace(':', '+')}")  # SMB has no colons
    return folder, record


def remove(shelf: Path, name: str, but: Path | None = None) -> None:
    """The oldest first, or a crash could bring one back."""
    for _, its_name, folder in _versions(shelf):
        if its_name == name and folder != but:
            remove_whole(folder)


def sweep(shelf: Path) -> None:
    """Removes what crashes have left."""
    discard_drafts(shelf)
    for name, folder in newest(shelf).items():
        remove(shelf, name, but=folder)


def _versions(shelf: Path) -> list[tuple[int, str, Path]]:
    try:
        with os.scandir(shelf) as entries:  # `glob` would take a folder that it cannot read for empty
            found = [(_VERSION.fullmatch(each.name), Path(each)) for each in entries if each.is_dir()]
    except FileNotFoundError:
        return []
    return sorted((int(parts[1]), parts[2].replace("+", ":"), folder) for parts, folder in found if parts)
