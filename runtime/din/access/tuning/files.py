"""Uploaded files, and those that jobs make."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, asynccontextmanager
from pathlib import Path
from typing import Literal

from starlette.requests import Request

from din.access.errors import ApiError
from din.access.forms import receive_form
from din.access.messages import Json
from din.access.tuning.bodies import MAX_FILE_BYTES
from din.access.tuning.records import Cabinet, Record, new_id
from din.state.durable import drafting

FORM_BYTES = 2**16  # beside the file
_CONTENT = "content"


class StoredFile(Record, frozen=True):
    filename: str
    purpose: Literal["fine-tune", "fine-tune-results"]
    bytes: int

    def card(self) -> Json:
        fields = self.model_dump(exclude={"format"})
        return fields | {"object": "file", "created_at": int(self.created_at), "status": "processed"}


class Files(Cabinet[StoredFile]):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder, StoredFile)

    def content(self, name: str) -> Path:
        return self.folder / name / _CONTENT

    def lend(self, name: str, to: Path) -> None:
        """What is lent outlives the file's deletion."""
        try:
            os.link(self.content(name), to)
        except OSError:  # some volumes have no hard links
            shutil.copyfile(self.content(name), to)

    def add_result(self, name: str, filename: str, write: Callable[[Path], object]) -> str:
        """A job that resumes finds it made."""
        if name not in self.records:
            with drafting(self.folder) as draft:
                write(draft / _CONTENT)
                size = (draft / _CONTENT).stat().st_size
                self.add(
                    StoredFile(id=name, filename=filename, purpose="fine-tune-results", bytes=size), draft
                )
        return name

    async def receive(self, request: Request) -> StoredFile:
        async with _in_threads(drafting(self.folder)) as draft:
            parts = {"file": _CONTENT, "purpose": None}
            form = await receive_form(request, draft, MAX_FILE_BYTES + FORM_BYTES, parts)
            if form["purpose"] != "fine-tune":
                raise ApiError(400, "purpose: only fine-tune is supported", "purpose")
            size = await asyncio.to_thread(os.path.getsize, draft / _CONTENT)
            file = StoredFile(
                id=new_id("file"), filename=form["file"][-255:], purpose="fine-tune", bytes=size
            )
            return await asyncio.to_thread(self.add, file, draft)


@asynccontextmanager
async def _in_threads(draft: AbstractContextManager[Path]) -> AsyncIterator[Path]:
    folder = await asyncio.to_thread(draft.__enter__)
    try:
        yield folder
    finally:
        await asyncio.to_thread(draft.__exit__, None, None, None)
