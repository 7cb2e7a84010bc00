"""Published adapters on the disk. Nothing here is for the event loop.

    adapters/12-sql/    PEFT's two files and a record

One rename puts a version in place, and a name's highest number counts. So a crash leaves the old or the new.
"""

import json
import os
import re
import secrets
import shutil
import time
from pathlib import Path
from typing import NamedTuple

from din.errors import DinError
from din.state.durable import UNFINISHED, put_in_place
from din.transport.peft import CONFIG_FILE, WEIGHTS_FILE

FOLDER = "adapters"
FILES = (CONFIG_FILE, WEIGHTS_FILE)
RECORD_FILE = "record.json"
FORMAT = 1

_VERSION = re.compile(r"(\d+)-(.+)", re.ASCII)


class Record(NamedTuple):
    source: str
    created: int


def newest(shelf: Path) -> dict[str, Path]:
    """Each name's folder."""
    return {name: folder for _, name, folder in _versions(shelf)}


def read_record(folder: Path) -> Record:
    try:
        record = json.loads((folder / RECORD_FILE).read_bytes())
        if record["format"] > FORMAT:
            raise DinError(f"a newer DIN stored it, in format {record['format']}, and this reads {FORMAT}")
        return Record(str(record["source"]), int(record["created"]))
    except (OSError, ValueError, KeyError, TypeError):
        raise DinError(f"its {RECORD_FILE} is missing or damaged") from None


def new_draft(shelf: Path) -> Path:
    """An empty folder, which `sweep` removes unless it is put in place."""
    (draft := _aside(shelf)).mkdir()
    return draft


def copy_files(source: Path, draft: Path) -> None:
    for file in FILES:
        shutil.copyfile(source / file, draft / file)


def put(draft: Path, name: str, source: str) -> tuple[Path, Record]:
    shelf, record = draft.parent, Record(source, int(time.time()))
    (draft / RECORD_FILE).write_text(json.dumps({"format": FORMAT, **record._asdict()}))
    number = 1 + max((number for number, _, _ in _versions(shelf)), default=0)
    put_in_place(draft, folder := shelf / f"{number}-{name.replace(':', '+')}")  # SMB has no colons
    return folder, record


def remove(shelf: Path, name: str, but: Path | None = None) -> None:
    """The oldest first, or a crash could bring one back."""
    for _, its_name, folder in _versions(shelf):
        if its_name == name and folder != but:
            put_in_place(folder, aside := _aside(shelf))
            discard(aside)


def discard(draft: Path) -> None:
    shutil.rmtree(draft, ignore_errors=True)


def sweep(shelf: Path) -> None:
    """Removes what crashes have left."""
    for draft in shelf.glob(f"{UNFINISHED}*"):
        discard(draft)
    for name, folder in newest(shelf).items():
        remove(shelf, name, but=folder)


def _aside(shelf: Path) -> Path:
    return shelf / f"{UNFINISHED}{secrets.token_hex(8)}"


def _versions(shelf: Path) -> list[tuple[int, str, Path]]:
    try:
        with os.scandir(shelf) as entries:  # `glob` would take a folder that it cannot read for empty
            found = [(_VERSION.fullmatch(each.name), Path(each)) for each in entries if each.is_dir()]
    except FileNotFoundError:
        return []
    return sorted((int(parts[1]), parts[2].replace("+", ":"), folder) for parts, folder in found if parts)
