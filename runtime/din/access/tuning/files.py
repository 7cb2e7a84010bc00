"""Uploaded files, and those that jobs make."""

import asyncio
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import Field, File, create_form_parser
from starlette.requests import Request

from din.access.errors import ApiError
from din.access.messages import Json
from din.access.routes import body_chunks
from din.access.tuning.bodies import MAX_FILE_BYTES
from din.access.tuning.records import Cabinet, Record, new_id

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
            with self.draft() as draft:
                write(draft / _CONTENT)
                size = (draft / _CONTENT).stat().st_size
                self.add(
                    StoredFile(id=name, filename=filename, purpose="fine-tune-results", bytes=size), draft
                )
        return name

    async def receive(self, request: Request) -> StoredFile:
        kind = request.headers.get("content-type", "")
        if not kind.lower().startswith("multipart/form-data"):
            raise ApiError(400, "send the file as multipart/form-data, with the fields file and purpose")
        with self.draft() as draft:
            try:
                form = _Form(kind, draft)
                async for chunk in body_chunks(request, MAX_FILE_BYTES + FORM_BYTES):
                    await asyncio.to_thread(form.parser.write, chunk)
            except FormParserError as error:
                if isinstance(error, OSError):
                    raise
                raise ApiError(400, "the body is not a form with a file and its purpose") from None
            return await asyncio.to_thread(lambda: self.add(form.finish(), draft))


class _Form:
    """Its file goes straight to the storage, since a pod has little room anywhere else."""

    def __init__(self, content_type: str, folder: Path) -> None:
        self._folder = folder
        self._purpose: bytes | None = None
        self._file: File | None = None
        limits = {"MAX_MEMORY_FILE_SIZE": 0, "MAX_FIELDS": 16, "MAX_FIELD_SIZE": 1024}
        self.parser = create_form_parser(
            {"Content-Type": content_type.encode("latin-1")},
            self._on_field,
            self._on_file,
            limits | {"UPLOAD_DIR": str(folder), "UPLOAD_DELETE_TMP": False},
        )

    def finish(self) -> StoredFile:
        if self._file is None:
            raise ApiError(400, "file: the form has none, or ends within it", "file")
        if self._purpose != b"fine-tune":
            raise ApiError(400, "purpose: only fine-tune is supported", "purpose")
        if not (path := self._file.actual_file_name):
            raise ApiError(400, "file: it is empty", "file")
        content = Path(os.fsdecode(path)).rename(self._folder / _CONTENT)
        content.chmod(self._folder.stat().st_mode & 0o666)  # the volume's next user may be another
        filename = (self._file.file_name or b"").decode(errors="replace")[-255:]
        return StoredFile(id=new_id("file"), filename=filename, purpose="fine-tune", bytes=self._file.size)

    def _on_field(self, field: Field) -> None:
        if field.field_name != b"purpose":
            raise _unsupported(field.field_name, "this parameter is not supported")
        self._purpose = field.value

    def _on_file(self, file: File) -> None:
        file.close()
        if file.field_name != b"file" or self._file:
            raise _unsupported(file.field_name, "send one file, in the field named file")
        self._file = file


def _unsupported(field: bytes | None, reason: str) -> ApiError:
    param = (field or b"").decode(errors="replace").partition("[")[0][:100]
    return ApiError(400, f"{param}: {reason}", param)
