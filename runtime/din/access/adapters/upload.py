"""A form with PEFT's two files. They go straight to the storage, since a pod has little room elsewhere."""

import asyncio
import os
from pathlib import Path

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import Field, File, create_form_parser
from starlette.requests import Request

from din.access.errors import ApiError
from din.access.routes import body_chunks
from din.state.storage import NoStorage
from din.transport.peft import CONFIG_FILE, WEIGHTS_FILE

FIELDS = {"config": CONFIG_FILE, "weights": WEIGHTS_FILE}
_HOW = (
    "send two files, as `curl " + " ".join(f"-F {name}=@{file}" for name, file in FIELDS.items()) + "` does"
)


async def receive_files(request: Request, folder: Path, limit: int) -> None:
    awaited = {name.encode(): file for name, file in FIELDS.items()}

    def refuse(field: Field | File) -> None:
        name = (field.field_name or b"").decode(errors="replace")[:100]
        raise ApiError(400, f"the form's {name!r} is unexpected, repeated or empty; {_HOW}")

    def keep(file: File) -> None:
        file.close()
        if not (file.actual_file_name and (name := awaited.pop(file.field_name or b"", None))):
            return refuse(file)
        path = Path(os.fsdecode(file.actual_file_name)).rename(folder / name)
        return path.chmod(folder.stat().st_mode & 0o666)

    headers = {"Content-Type": request.headers["content-type"].encode("latin-1")}
    config = {"MAX_MEMORY_FILE_SIZE": 0, "MAX_FIELD_SIZE": 1024, "UPLOAD_DELETE_TMP": False}
    try:
        parser = create_form_parser(headers, refuse, keep, {**config, "UPLOAD_DIR": str(folder)})
        async for chunk in body_chunks(request, limit):
            await asyncio.to_thread(parser.write, chunk)
    except OSError as error:
        raise NoStorage(f"cannot write the adapter to the storage: {error.strerror or error}") from None
    except FormParserError:
        raise ApiError(400, f"the body is not a form of files; {_HOW}") from None
    if awaited:
        raise ApiError(400, f"the form lacks {' and '.join(awaited.values())}; {_HOW}")
