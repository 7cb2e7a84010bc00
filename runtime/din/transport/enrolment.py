"""Trades a token for a certificate of the network.

Enrolment has its own server, with mutual TLS from the authority that the token makes. So each side proves
that it knows the token, and neither sends it.
"""

import asyncio
import socket
from datetime import UTC, datetime
from typing import Any

import grpc
from pydantic import BaseModel

from din.transport.certificates import Authority, Identity, grant, new_key, request_for
from din.transport.channels import listen, new_aio_server, open_aio_channel
from din.transport.din_pb2 import Letter
from din.transport.din_pb2_grpc import MembershipServicer, MembershipStub, add_MembershipServicer_to_server
from din.transport.identity import LIFETIME, enrolment_source

ANSWER_SECONDS = 10.0


class _Application(BaseModel):
    request: bytes


class _Admission(BaseModel):
    trusted: bytes
    certificate: bytes
    scheduler: str  # without its host, if that is the one that was asked


class Registrar(MembershipServicer):
    """Listens from the moment that it is made, which must be on the event loop."""

    def __init__(self, authority: Authority, token: str, host: str, port: int, scheduler: str) -> None:
        self._authority = authority
        self._scheduler = scheduler
        self._server = new_aio_server()
        add_MembershipServicer_to_server(self, self._server)
        self.port = listen(self._server, host, port, enrolment_source(token))

    async def run(self) -> None:
        await self._server.start()
        try:
            await asyncio.Future()
        finally:
            await self._server.stop(grace=None)

    async def Enrol(self, letter: Letter, context: grpc.aio.ServicerContext[Any, Any]) -> Letter:
        try:
            request = _Application.model_validate_json(letter.json).request
            certificate = grant(self._authority, request, datetime.now(UTC), LIFETIME)
        except ValueError:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "the letter has no certificate request")
        admission = _Admission(
            trusted=self._authority.certificate, certificate=certificate, scheduler=self._scheduler
        )
        return Letter(json=admission.model_dump_json())


async def enrol(address: str, token: str) -> tuple[Identity, str]:
    """With the scheduler's address. The key is made here, and stays here."""
    key = new_key()
    application = _Application(request=request_for(key, socket.gethostname() or "machine"))
    async with open_aio_channel(address, enrolment_source(token).current()) as channel:
        letter = await MembershipStub(channel).Enrol(
            Letter(json=application.model_dump_json()), timeout=ANSWER_SECONDS
        )
    admission = _Admission.model_validate_json(letter.json)
    host = address.rpartition(":")[0] if admission.scheduler.startswith(":") else ""
    return Identity(admission.trusted, admission.certificate, key), host + admission.scheduler
