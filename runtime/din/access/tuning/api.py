"""Gives a scheduler its files and jobs, once it leads and has the storage."""

import asyncio
import logging
from contextlib import suppress

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from din.access.adapters.catalogue import Catalogue
from din.access.errors import ApiError
from din.access.routes import Route
from din.access.tokenizer import Tokenizer
from din.access.tuning.calls import routes
from din.access.tuning.office import Office
from din.scheduling.modes import Modes
from din.state.storage import NONE_GIVEN, NoStorage, Storage

FOLDER = "tuning"
WAIT_SECONDS = 10
LOOK_SECONDS = 5

log = logging.getLogger(__name__)


class TuningApi:
    def __init__(self, storage: Storage, catalogue: Catalogue) -> None:
        self.routes = [*routes(self._open), Route("DELETE", "/v1/models/{name:path}", self._delete_model)]
        self._storage, self._catalogue = storage, catalogue
        self._office: Office | None = None
        self._resuming: asyncio.Task[None] | None = None
        self._has_turn, self._opening = asyncio.Event(), asyncio.Lock()

    def start(self, modes: Modes, tokenizer: Tokenizer) -> None:
        self._modes, self._tokenizer = modes, tokenizer
        self._resuming = asyncio.create_task(self._resume())

    async def stop(self) -> None:
        """Open jobs stay as they are, for the next scheduler."""
        if self._resuming:
            self._resuming.cancel()
        if self._office:
            with suppress(TimeoutError):  # a volume may hang
                await asyncio.wait_for(self._office.stop(), WAIT_SECONDS)

    async def _resume(self) -> None:
        await self._storage.opened()
        self._has_turn.set()
        while not self._office:  # for now, the storage may be another server's
            try:
                if await asyncio.to_thread(self._storage.existing, FOLDER):
                    await self._open()
            except (OSError, NoStorage) as error:
                log.warning("the tuning jobs cannot be read: %s", error)
            await asyncio.sleep(LOOK_SECONDS)

    async def _open(self) -> Office:
        if self._storage.root is None:
            raise NoStorage(NONE_GIVEN)
        try:
            await asyncio.wait_for(self._has_turn.wait(), WAIT_SECONDS)
        except TimeoutError:
            raise ApiError.unavailable("this scheduler has yet to open the model and its storage") from None
        async with self._opening:
            if not self._office:
                folder = await asyncio.to_thread(self._storage.folder, FOLDER)
                self._office = await asyncio.to_thread(
                    Office, folder, self._modes, self._tokenizer, self._catalogue
                )
                self._office.resume()
            elif not await asyncio.to_thread(self._storage.existing, FOLDER):
                raise ApiError.unavailable("this scheduler no longer has the network's storage")
        return self._office

    async def _delete_model(self, request: Request) -> Response:
        catalogue, name = self._catalogue, request.path_params["name"]
        if name in catalogue.model_names:
            raise ApiError(400, f"{name} is the model itself; only an adapter can be deleted", "model")
        await catalogue.until_known()
        if name in catalogue.declared:
            raise ApiError(400, f"{name} is in spec.adapters; remove it there", "model")
        if not await catalogue.remove(name):
            raise ApiError(404, f"there is no adapter {name!r:.200}", "model", "model_not_found")
        return JSONResponse({"id": name, "object": "model", "deleted": True})
