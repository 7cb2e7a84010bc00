"""The call with which an executor fetches its layers' part of an adapter."""

import os
from collections.abc import AsyncIterator

import grpc

from din.errors import DinError
from din.scheduling.adapters.library import Library
from din.scheduling.service import Context, SchedulerService
from din.transport import din_pb2_grpc
from din.transport.din_pb2 import AdapterPiece, AdapterRequest
from din.transport.tokens import TRUSTED_TOKEN_VARIABLE, proves_trust


class AdapterService(din_pb2_grpc.AdaptersServicer):
    library: Library  # once the scheduler leads

    def __init__(self, scheduler: SchedulerService) -> None:
        self._scheduler = scheduler

    async def FetchAdapter(self, request: AdapterRequest, context: Context) -> AsyncIterator[AdapterPiece]:
        network = await self._scheduler.opened(context)
        if (member := network.registry.get(request.node_id)) is None:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, "call Register first")
        token = os.fsdecode(request.trusted_token)
        if member.site in network.settings.trusted_sites and not proves_trust(token):
            message = f"{TRUSTED_TOKEN_VARIABLE} is not the scheduler's"
            await context.abort(grpc.StatusCode.PERMISSION_DENIED, message)
        try:
            async for piece in self.library.pieces(request.version, member.layers):
                yield piece
        except DinError as error:
            await context.abort(grpc.StatusCode.NOT_FOUND, str(error))
