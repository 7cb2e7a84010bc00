"""Writes that a crash leaves either whole or not begun."""

import os
from pathlib import Path
from tempfile import NamedTemporaryFile

UNFINISHED = ".unfinished-"  # begins the name of what a crash may leave behind


def write_file(path: Path, data: bytes) -> None:
    with NamedTemporaryFile(dir=path.parent, prefix=UNFINISHED, delete_on_close=False) as draft:
        draft.write(data)
        draft.close()
        put_in_place(Path(draft.name), path)


def put_in_place(draft: Path, path: Path) -> None:
    """Renames a file, or a folder of files, once it is on the disk. A folder cannot replace another."""
    for each in (*draft.rglob("*"), draft):
        _sync(each)
    draft.replace(path)
    _sync(path.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
