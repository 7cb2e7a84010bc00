"""Writes that a crash leaves either whole or not begun."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile

UNFINISHED = ".unfinished-"  # begins the name of what a crash may leave behind


def write_file(path: Path, data: bytes) -> None:
    with NamedTemporaryFile(dir=path.parent, prefix=UNFINISHED, delete_on_close=False) as draft:
        draft.write(data)
        draft.close()
        put_in_place(Path(draft.name), path)


def unfinished_in(folder: Path) -> Path:
    """A new name, for what is being made or deleted."""
    return folder / f"{UNFINISHED}{secrets.token_hex(8)}"


def new_draft(folder: Path) -> Path:
    """An empty folder in this one, and no more open to others than it."""
    (draft := unfinished_in(folder)).mkdir(folder.stat().st_mode)
    return draft


@contextmanager
def drafting(folder: Path) -> Iterator[Path]:
    """A draft that is discarded, unless it is put in place."""
    draft = new_draft(folder)
    try:
        yield draft
    finally:
        discard(draft)


def discard(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)


def discard_drafts(folder: Path) -> None:
    """Only while none is being written."""
    for draft in folder.glob(f"{UNFINISHED}*"):
        discard(draft)


def remove_whole(folder: Path) -> None:
    """A crash leaves all of it, or only a draft."""
    folder.rename(aside := unfinished_in(folder.parent))
    _sync(folder.parent)
    discard(aside)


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
