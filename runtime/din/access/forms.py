"""Multipart forms. Their files go straight to the storage, since a pod has little room elsewhere."""

import asyncio
import os
from collections.abc import Mapping
from pathlib import Path

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import Field, File, create_form_parser
from starlette.requests import Request

from din.access.errors import ApiError
from din.access.routes import body_chunks

_LIMITS = {"MAX_MEMORY_FILE_SIZE": 0, "MAX_FIELD_SIZE": 1024, "UPLOAD_DELETE_TMP": False}


def is_form(request: Request) -> bool:
    return request.headers.get("content-type", "").lower().startswith("multipart/form-data")


async def receive_form(
    request: Request, folder: Path, limit: int, parts: Mapping[str, str | None]
) -> dict[str, str]:
    """Each of `parts` must come once: as a file, which gets that name in `folder`, or as text for None.

    Returns each one's text, or the name that the sender gave its file.
    """
    received: dict[str, str] = {}
    example = " ".join(f"-F {name}={'@FILE' if file else 'TEXT'}" for name, file in parts.items())

    def refusal(name: str | None, reason: str) -> ApiError:
        return ApiError(400, f"{name or 'the body'}: {reason}; send a form, as `curl {example}` does", name)

    def note(part: Field | File, text: bytes | None) -> str:
        name = (part.field_name or b"").decode(errors="replace")
        if name not in parts:
            raise refusal(name.partition("[")[0][:100], "this parameter is not supported")
        if name in received or bool(parts[name]) != isinstance(part, File):
            raise refusal(name, f"it must come once, as {'a file' if parts[name] else 'text'}")
        received[name] = (text or b"").decode(errors="replace")
        return name

    def on_field(field: Field) -> None:
        note(field, field.value)

    def on_file(file: File) -> None:
        file.close()
        name = note(file, file.file_name)
        if not file.actual_file_name:
            raise refusal(name, "it is empty")
        path = Path(os.fsdecode(file.actual_file_name)).rename(folder / str(parts[name]))
        path.chmod(folder.stat().st_mode & 0o666)  # the volume's next user may be another

    if not is_form(request):
        raise refusal(None, "it is not multipart/form-data")
    headers = {"Content-Type": request.headers["content-type"].encode("latin-1")}
    try:
        parser = create_form_parser(headers, on_field, on_file, _LIMITS | {"UPLOAD_DIR": str(folder)})
        async for chunk in body_chunks(request, limit):
            await asyncio.to_thread(parser.write, chunk)
    except OSError:  # the parser's FileError is both
        raise
    except FormParserError:
        raise refusal(None, "it is not a valid form") from None
    if lacking := next((name for name in parts if name not in received), None):
        raise refusal(lacking, "the form has none, or ends within it")
    return received
