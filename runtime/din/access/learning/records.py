"""Learning's files, which only their owner may read. All of this blocks."""

import shutil
from contextlib import suppress
from pathlib import Path

from din.access.errors import ApiError
from din.errors import DinError
from din.state.durable import write_file
from din.state.versioned import Versioned


class Record(Versioned, frozen=True):
    def write(self, path: Path) -> None:
        make_folder(path.parent)
        write_file(path, self.model_dump_json(by_alias=True, exclude_none=True).encode())


def make_folder(folder: Path) -> None:
    for each in reversed([each for each in (folder, *folder.parents) if not each.exists()]):
        each.mkdir(0o700, exist_ok=True)


def entries(folder: Path) -> list[Path]:
    """Unlike `glob`, this does not take a folder that cannot be read for an empty one."""
    try:
        return list(folder.iterdir())
    except FileNotFoundError:
        return []


def remove(path: Path) -> None:
    with suppress(FileNotFoundError):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def explain(error: Exception) -> str:
    """Another error's message may quote a prompt."""
    if isinstance(error, OSError):
        return f"the storage fails: {error.strerror}"
    return str(error if isinstance(error, DinError) else ApiError.unexpected(error))
