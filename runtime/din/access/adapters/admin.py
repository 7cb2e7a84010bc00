"""The calls under /admin/adapters. None takes a path, so none reads a file of the caller's choosing."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from pydantic import BaseModel, ConfigDict
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse

from din.access.adapters.catalogue import Catalogue
from din.access.adapters.entry import Entry, stamp_of
from din.access.adapters.shelf import FILES
from din.access.errors import ApiError
from din.access.forms import is_form, receive_form
from din.access.messages import Json
from din.access.routes import Route, read_json
from din.spec.model import HubId, Revision
from din.transport.peft import CONFIG_FILE, WEIGHTS_FILE

_FORM = {"config": CONFIG_FILE, "weights": WEIGHTS_FILE}
_ONE = "/admin/adapters/{name}"
_BYTES = "application/octet-stream"
_CHUNK_BYTES = 2**20

# From a Hub id, a revision and a place to download to, to the adapter's folder.
Fetch = Callable[[str, str | None, Path], Awaitable[Path]]


class HubAdapter(BaseModel):
    model_config = ConfigDict(extra="forbid")

    id: HubId
    revision: Revision | None = None


class AdapterCalls:
    def __init__(self, catalogue: Catalogue, fetch: Fetch) -> None:
        self.largest = 0  # in bytes, once the model is open
        self._catalogue, self._fetch = catalogue, fetch
        self.routes = (
            Route("GET", "/admin/adapters", self._list),
            Route("GET", _ONE, self._show),
            Route("PUT", _ONE, self._put, body=HubAdapter, form=tuple(_FORM)),
            Route("DELETE", _ONE, self._delete),
            Route("GET", f"{_ONE}/{{file}}", self._download, answers=(_BYTES,)),
        )

    async def _list(self, request: Request) -> Response:
        await self._catalogue.until_known()
        entries = [*self._catalogue.declared.values(), *self._catalogue.stored.values()]
        cards = [self._card(each) for each in sorted(entries, key=lambda each: each.name)]
        return JSONResponse({"object": "list", "data": cards})

    async def _show(self, request: Request) -> Response:
        entry = await self._named(request)
        return JSONResponse(self._card(self._catalogue.declared.get(entry.name, entry)))

    async def _put(self, request: Request) -> Response:
        catalogue, name = self._catalogue, request.path_params["name"]
        await catalogue.until_known()
        catalogue.check_name(name)
        if is_form(request):
            async with catalogue.draft() as draft:
                await receive_form(request, draft, self.largest, _FORM)
                entry = await catalogue.publish_draft(name, draft, "upload", await catalogue.open(draft))
        else:
            asked = await read_json(request, HubAdapter)
            async with catalogue.draft() as scratch:  # in the Hub's cache, each would stay for ever
                folder = await self._fetch(asked.id, asked.revision, scratch)
                entry = await catalogue.publish(name, folder, f"{asked.id}@{folder.name}")
        return JSONResponse(self._card(entry))

    async def _delete(self, request: Request) -> Response:
        name = (await self._named(request)).name
        if not await self._catalogue.remove(name) and name in self._catalogue.declared:
            raise ApiError(400, f"{name} is in spec.adapters; remove it there")
        return JSONResponse({"name": name, "object": "adapter", "deleted": True})

    async def _download(self, request: Request) -> Response:
        entry, file = await self._named(request), request.path_params["file"]
        if file not in FILES:
            raise ApiError(404, f"an adapter has only the files {' and '.join(FILES)}")
        stream, size = await asyncio.to_thread(_open, entry, file)
        headers = {"content-length": str(size), "content-disposition": f'attachment; filename="{file}"'}
        return StreamingResponse(_chunks(stream), headers=headers, media_type=_BYTES)

    async def _named(self, request: Request) -> Entry:
        await self._catalogue.until_known()
        if entry := self._catalogue.entry(name := request.path_params["name"]):
            return entry
        raise ApiError(404, f"there is no adapter {name!r:.200}", code="adapter_not_found")

    def _card(self, entry: Entry) -> Json:
        serves = entry.adapter is not None and entry is self._catalogue.entry(entry.name)
        return entry.status.model_dump() | {"object": "adapter", "created": entry.created, "served": serves}


def _open(entry: Entry, file: str) -> tuple[BinaryIO, int]:
    """Once it is open, a replacement no longer disturbs it."""
    changed = ApiError(409, f"{entry.name} is loading, has failed or has just been replaced")
    if entry.folder is None:
        raise changed
    try:
        stream = (entry.folder / file).open("rb")
    except OSError:
        raise changed from None
    status = os.fstat(stream.fileno())
    if entry.stamps and stamp_of(status) != entry.stamps.get(file):
        stream.close()
        raise changed
    return stream, status.st_size


def _chunks(stream: BinaryIO) -> Iterator[bytes]:
    with stream:
        while chunk := stream.read(_CHUNK_BYTES):
            yield chunk
